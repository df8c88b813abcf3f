"""facegen.score: FID and its relatives, of a generator, an array or files."""

import contextlib
import ctypes
import json
import math
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from . import features as networks
from ._library import PRECISIONS, ImagesToWrite, InputError, ProgressOfCall, ScoreOptions, check, library
from ._progress import Progress, call_in_thread
from .generator import Generator

PathLike = str | os.PathLike[str]
CHUNK_BYTES = 64 << 20  # of the images that are held at once
MAX_CHANNELS = 4
SAMPLES, REFERENCE = 0, 1
SCORED = "images scored"


def score(
    samples: Any,
    reference: Any = None,
    *,
    features: PathLike | None = None,
    metrics: str | Iterable[str] | None = None,
    count: int | None = None,
    seed: int = 0,
    crop: int | None = None,
    save_stats: PathLike | None = None,
    save_features: PathLike | None = None,
    devices: Any = None,
    precision: str = "exact",
    batch: int | None = None,
    threads: int | None = None,
) -> dict[str, Any]:
    """The result of `facegen score --json`, whose options these are.

    `samples` and `reference` are each a path, or an array or tensor of uint8 images. `samples` may also be a
    Generator, which then makes the first `count` images of `seed`, and keeps none. A convention's network
    that is not in the cache yet is downloaded and made.
    """
    is_generator = isinstance(samples, Generator)
    if is_generator != (count is not None) or (seed and not is_generator):
        raise InputError("a Generator needs a count, and nothing else takes a count or a seed")
    if precision not in PRECISIONS:
        raise InputError(f"precision: found {precision!r} (expected one of {', '.join(PRECISIONS)})")
    devices = devices if devices is not None else samples.devices if is_generator else "auto"
    given = {
        side: _as_images(source)
        for side, source in ((REFERENCE, reference), (SAMPLES, None if is_generator else samples))
        if source is not None and not isinstance(source, str | os.PathLike)
    }
    options = ScoreOptions(
        samples=_encoded(samples),
        reference=_encoded(reference),
        reference_is_added=REFERENCE in given,
        features=_encoded(_network(features)),
        metrics=_encoded(metrics if metrics is None or isinstance(metrics, str) else ",".join(metrics)),
        save_stats=_encoded(save_stats),
        save_features=_encoded(save_features),
        crop=crop or 0,
        devices=_encoded(",".join(map(str, devices)) if isinstance(devices, list | tuple) else str(devices)),
        precision=PRECISIONS[precision],
        batch=batch or 0,
        threads=threads or 0,
    )
    with contextlib.closing(_Scorer()) as scorer:
        scorer.open(options)
        for side, images in given.items():
            scorer.add(side, len(images), images.shape[1:], images.__getitem__)
        if count is not None:

            def generated(part: slice) -> Any:
                return _as_images(samples.sample(part.stop - part.start, seed, part.start, dtype="uint8"))

            scorer.add(SAMPLES, count, samples.image_shape, generated)
        return scorer.finish()


class _Scorer:
    """The library's, with calls that show progress and end on Ctrl-C."""

    def __init__(self) -> None:
        self._handle, self._stop, self._call = ctypes.c_void_p(), ctypes.c_int(), ProgressOfCall()

    def open(self, options: ScoreOptions) -> None:
        """The sets that have a path are read one after the other, and each gets a line."""
        options.stop, options.progress = ctypes.pointer(self._stop), ctypes.pointer(self._call)
        with contextlib.ExitStack() as shown:
            line, last = shown.enter_context(Progress(SCORED)), 0.0

            def update() -> None:
                nonlocal line, last
                done, total = self._call.done, self._call.total
                if done < last:
                    shown.close()
                    line = shown.enter_context(Progress(SCORED))
                line.update(min(last := done, total), total)

            call_in_thread(lambda: library.facegen_scorer_open(options, self._handle), self._stop, update)

    def add(self, side: int, count: int, shape: tuple[int, ...], images: Callable[[slice], Any]) -> None:
        """`images` gives a slice of them."""
        step = max(1, CHUNK_BYTES // math.prod(shape))
        with Progress(SCORED) as line:
            for first in range(0, count, step):
                self._add_chunk(side, images(slice(first, min(first + step, count))), first, count, line)

    def _add_chunk(self, side: int, images: Any, first: int, total: int, line: Progress) -> None:
        pixels = np.ascontiguousarray(images)
        count, height, width, channels = pixels.shape
        described = ImagesToWrite(
            pixels=pixels.ctypes.data, count=count, height=height, width=width, channels=channels
        )
        self._call.done = 0
        call_in_thread(
            lambda: library.facegen_scorer_add(self._handle, side, described),
            self._stop,
            lambda: line.update(first + self._call.done, total),
        )
        line.update(first + count, total)

    def finish(self) -> dict[str, Any]:
        result = ctypes.c_char_p()
        check(library.facegen_scorer_finish(self._handle, result))
        return dict(json.loads(result.value or b""))

    def close(self) -> None:
        library.facegen_scorer_close(self._handle)


def _encoded(text: object) -> bytes | None:
    return os.fsencode(text) if isinstance(text, str | os.PathLike) else None


def _network(name: PathLike | None) -> PathLike | None:
    if isinstance(name, str) and name in networks.CONVENTIONS and not Path(name).is_file():
        return networks.cache_path(name) if networks.cache_path(name).exists() else networks.make(name)
    return name


def _as_images(source: Any) -> Any:
    """As N x H x W x C, without a copy of what is in the host's memory."""
    images = np.asarray(source.cpu() if hasattr(source, "cpu") else source)
    if images.dtype != np.uint8:
        raise InputError(f"found images of {images.dtype}, whose range is not known (expected uint8)")
    shape = images.shape
    if images.ndim == 3 and shape[2] > MAX_CHANNELS:
        images = images[..., None]
    elif images.ndim == 4 and shape[3] > MAX_CHANNELS:
        images = images.transpose(0, 2, 3, 1)
    if images.ndim != 4 or images.shape[3] > MAX_CHANNELS or images.size == 0:
        raise InputError(f"found shape {shape} (expected N, H, W, C or N, C, H, W or N, H, W)")
    return images
