"""Owns a model of the C library and the engines that have been opened on it."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_char_p, c_int, c_void_p, pointer
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _arguments, _sampling
from ._library import (
    ALL_STREAMS,
    MAX_AXES,
    EngineOptions,
    InputError,
    ModelOptions,
    ProgressOfCall,
    Request,
    check,
    library,
)
from ._progress import Progress, call_in_thread

CALL_SECONDS = 0.25  # Python handles a signal only between two calls of the library.
MAX_GROWTH = 16
PER_THREAD_STREAM = 2  # CUDA's number for the calling thread's own stream


class Exported(dict[str, bytes]):
    """The files of an ONNX export, in place of a path. A large one has its weights in a second file."""

    MODEL = "exported.onnx"


def load_model(
    source: Path | str | Exported | None,
    latent_shape: Sequence[int],
    output: str | None,
    inputs: Sequence[str],
    class_count: int,
    sampling: Mapping[str, Any],
) -> c_void_p:
    """`source` is a path, a hub name, an export, or None for the bundled network."""
    if isinstance(source, Exported):
        with tempfile.TemporaryDirectory() as folder:
            for name, content in source.items():
                Path(folder, name).write_bytes(content)
            return load_model(Path(folder, source.MODEL), latent_shape, output, inputs, class_count, sampling)
    if len(latent_shape) > MAX_AXES:
        raise InputError(f"latent_shape: found {len(latent_shape)} axes (expected at most {MAX_AXES})")
    options = ModelOptions(
        output_name=output.encode() if output else None,
        latent_rank=len(latent_shape),
        latent_shape=tuple(_arguments.whole(side, 2**31, "latent_shape") for side in latent_shape),
        input_count=len(inputs),
        input_names=(c_char_p * len(inputs))(*(name.encode() for name in inputs)),
        class_count=_arguments.whole(class_count, 2**31, "class_count"),
        sampling=pointer(_sampling.to_struct(sampling)),
    )
    model = c_void_p()
    check(library.facegen_model_load_with(os.fsencode(source) if source else None, options, model))
    return model


@dataclass
class _Engine:
    handle: c_void_p
    call_size: int = 1  # images that it makes in about CALL_SECONDS, as far as is known
    sampler_batch: int = 0  # a sampler is slow for one image too, so each call fills the devices

    def _call(self, request: Request, start: int, count: int, progress: Progress) -> None:
        if not self.sampler_batch:
            check(library.facegen_run(self.handle, request))
            return
        stop, part = c_int(), ProgressOfCall()
        request.stop, request.progress = pointer(stop), pointer(part)
        request.stream = ALL_STREAMS if request.stream == PER_THREAD_STREAM else request.stream
        call_in_thread(
            lambda: library.facegen_run(self.handle, request),
            stop,
            lambda: progress.update(start + part.done, count),
        )

    def run(self, count: int, request: Callable[[int, int], Request], progress: Progress) -> None:
        start = 0
        while start < count:
            size, began = min(self.call_size, count - start), time.perf_counter()
            self._call(request(start, start + size), start, count, progress)
            fitting = int(size * min(MAX_GROWTH, CALL_SECONDS / (time.perf_counter() - began)))
            if size == self.call_size or fitting > self.call_size:
                self.call_size = max(1, self.sampler_batch, fitting)
            start += size
            progress.update(start, count)


class Engines:
    """One for each type of pixels and list of devices, opened at first use and again after a fork."""

    def __init__(self, model: c_void_p, precision: int, batch: int, threads: int) -> None:
        self._model = model
        self._options = {"precision": precision, "batch": batch, "threads": threads}
        self._open: dict[tuple[int, str], _Engine] = {}
        self._process, self._lock = os.getpid(), threading.RLock()

    def _locked(self) -> threading.RLock:
        if self._process != os.getpid():
            self._process, self._lock = os.getpid(), threading.RLock()
            self.close()
        return self._lock

    def run(self, pixel_type: int, devices: str, count: int, request: Callable[[int, int], Request]) -> None:
        """Makes `count` images in short calls. `request` describes those from a start up to an end."""
        with self._locked():
            engine = self._open.setdefault((pixel_type, devices), _Engine(c_void_p()))
            if not engine.handle:
                options = EngineOptions(devices=devices.encode(), pixel_type=pixel_type, **self._options)
                check(library.facegen_engine_open_with(self._model, options, engine.handle))
                if library.facegen_model_sampling(self._model):
                    engine.call_size = engine.sampler_batch = library.facegen_engine_batch(engine.handle)
            check(library.facegen_check(engine.handle, request(0, count)))
            with Progress() as progress:
                engine.run(count, request, progress)

    def close(self) -> None:
        with self._locked():
            while self._open:
                library.facegen_engine_close(self._open.popitem()[1].handle)

    def free(self) -> None:
        """Also frees the model."""
        with self._locked():
            self.close()
            library.facegen_model_free(self._model)
            self._model.value = None
