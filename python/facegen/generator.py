"""The generator: a model, and the devices that it runs on."""

import functools
import itertools
import json
import math
import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import c_float, c_int
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arguments, _sampling
from ._handles import Engines, Exported, load_model
from ._library import (
    ALL_STREAMS,
    DISTRIBUTIONS,
    MAX_AXES,
    PIXEL_TYPES,
    PRECISIONS,
    Input,
    InputError,
    Request,
    check,
    library,
)
from ._memory import Memory
from .images import with_labels

BUNDLED_NETWORK = Path(__file__).parent / "data" / "network.bin"


class Generator:
    """Makes images, as N x H x W x C arrays, from an ONNX file, a folder of diffusers or its name on the hub,
    a course network or the bundled network.

    The options mean what those of `facegen generate` mean. `inputs` lists the model's named inputs, so that
    none of them is taken for a label, and `class_count` is `--classes`. `sampling` takes the options of a
    sampler, as in `sampler="ddim", steps=50, guidance_interval=(0, 0.7)`.

    Devices start when they are first used. Threads may share a generator, and it can be pickled.
    """

    latent_shape: tuple[int, ...]
    image_shape: tuple[int, int, int]  # height, width, channels
    class_count: int  # 0: the model takes no labels
    class_names: tuple[str, ...]  # of a pipeline that names its classes; otherwise empty
    inputs: dict[str, int]  # each named input, with its number of values for one image
    value_range: tuple[float, float]  # the values that become the bytes 0 and 255
    notes: list[str]  # what the reader of the model had to guess
    sampling: dict[str, Any]  # the settings of its sampler; empty if it has none
    devices: str  # "auto", "cpu", or GPU numbers as in "0,1"

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        devices: str | int | Sequence[int] = "auto",
        precision: str = "exact",
        batch: int = 0,
        threads: int = 0,
        latent_shape: Sequence[int] = (),
        model_output: str | None = None,
        inputs: Sequence[str] = (),
        class_count: int = 0,
        image_shape: Sequence[int] | None = None,
        value_range: tuple[float, float] | None = None,
        **sampling: Any,
    ) -> None:
        sampling = _sampling.settle(sampling)
        self._source = model if model is None or isinstance(model, Exported) else _sampling.locate(model)
        names = [inputs] if isinstance(inputs, str) else list(inputs)
        self._reading = tuple(latent_shape), model_output, names, class_count, sampling
        self._options: dict[str, Any] = {
            "latent_shape": latent_shape, "model_output": model_output, "inputs": names,
            "devices": devices, "precision": precision, "batch": batch, "threads": threads,
            "image_shape": image_shape, "value_range": value_range, "class_count": class_count, **sampling,
        }  # fmt: skip
        self.devices = ",".join(map(str, devices)) if isinstance(devices, list | tuple) else str(devices)
        engine_options = (
            _arguments.choice(precision, PRECISIONS, "precision"),
            _arguments.whole(batch, 2**31, "batch"),
            _arguments.whole(threads, 2**31, "threads"),
        )
        self._model = load_model(self._source, *self._reading)
        self._engines = Engines(self._model, *engine_options)
        # At exit, a daemon thread may still be using the engines.
        weakref.finalize(self, self._engines.free).atexit = False
        if image_shape is not None:
            height, width, channels = (_arguments.whole(side, 2**31, "image_shape") for side in image_shape)
            check(library.facegen_model_set_image_shape(self._model, height, width, channels))
        if value_range is not None:
            check(library.facegen_model_set_range(self._model, *value_range))
        self._describe()

    def _listed(self, function: Callable[..., bytes | None]) -> Iterator[tuple[str, int]]:
        for number in itertools.count():
            value = c_int()
            if (text := function(self._model, number, value)) is None:
                return
            yield text.decode(errors="replace"), value.value

    def _describe(self) -> None:
        model, sides, low, high = self._model, (c_int * MAX_AXES)(), c_float(), c_float()
        rank = library.facegen_model_latent_shape(model, sides)
        self.latent_shape = tuple(sides[:rank])
        self.image_shape = (
            library.facegen_model_height(model),
            library.facegen_model_width(model),
            library.facegen_model_channels(model),
        )
        self.class_count = library.facegen_model_class_count(model)
        names = (library.facegen_model_class_name(model, label) for label in itertools.count())
        self.class_names = tuple(name.decode() for name in itertools.takewhile(bool, names))
        self.inputs = dict(self._listed(library.facegen_model_input))
        check(library.facegen_model_range(model, low, high, c_int()))
        self.value_range = low.value, high.value
        self.sampling = json.loads(library.facegen_model_sampling(model) or "{}")
        self.notes = []
        for text, is_warning in self._listed(library.facegen_model_note):
            self.notes.append(text)
            if is_warning:
                warnings.warn(text, stacklevel=3)

    @classmethod
    def from_torch(
        cls,
        module: Any,
        latent_shape: Sequence[int],
        *,
        class_count: int = 0,
        one_hot: bool = False,
        inputs: Mapping[str, Any] | None = None,
        tolerance: float = 1e-3,
        **options: Any,
    ) -> "Generator":
        """Exports a PyTorch module in evaluation mode, and checks the result against it.

        The module is called with latents, then labels if it has classes (as int64, or `one_hot`), then the
        named `inputs`, each of which is given with an example for one image. It is left as it was. A
        difference beyond `tolerance`, relative to the largest value, raises InputError.

        With a `preset` or a `scheduler` the module is a denoiser, and gets float32 times after its samples.
        """
        from ._export import Export
        from ._export_denoiser import DenoiserExport

        arguments = module, tuple(latent_shape), class_count, one_hot, inputs or {}
        denoises = options.get("preset") or options.get("scheduler")
        export = DenoiserExport(*arguments, preset=options.get("preset")) if denoises else Export(*arguments)
        source: Any = export.to_onnx()
        options = {"inputs": list(export.examples), "latent_shape": latent_shape} | options
        options["class_count"] = class_count
        if isinstance(export, DenoiserExport):
            export.check_evaluation(functools.partial(cls, source), options, tolerance)
            return cls(source, **options)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the model's warnings come once, below
            on_cpu: dict[str, Any] = options | {"devices": "cpu"}
            checked = cls(source, **on_cpu)
        export.check(checked, checked.inputs, tolerance)
        return cls(source, **options)

    def __call__(
        self,
        latents: Any,
        labels: Any = None,
        *,
        inputs: Mapping[str, Any] | None = None,
        seed: int = 0,
        first: int = 0,
        truncate: float = 1,
        dtype: Any = None,
        out: Any = None,
    ) -> Any:
        """An image for each latent, as the NumPy array `Images`, or in `out`, which is then returned.

        Arrays may be of any library, type and layout, on the CPU or a GPU. `labels` is one class, or one for
        each image; by default those of `labels()`, where indices count from `first`. Each of the
        `inputs` is a number, a row, or a row for each image. `seed` draws the noise of a model that has some.
        `dtype` is uint8, or float32 for the model's own values; by default that of `out`, else uint8.
        """
        memory, count = _arguments.latents(latents, self.latent_shape)
        request = self._request(seed, first, None, truncate)
        return self._run(request, count, memory, None, labels, inputs or {}, dtype, out)

    def sample(
        self,
        count: int | None = None,
        seed: int = 0,
        first: int = 0,
        *,
        seeds: Any = None,
        labels: Any = None,
        inputs: Mapping[str, Any] | None = None,
        distribution: str | None = None,
        truncate: float = 1,
        dtype: Any = None,
        out: Any = None,
    ) -> Any:
        """The images of `facegen generate`: `count` of a seed from `first` on, or one for each of `seeds`.

        The other arguments are those of calling the generator.
        """
        count, listed = _count_or_seeds(count, seeds, first, distribution)
        request = self._request(seed, first, distribution, truncate)
        return self._run(request, count, None, listed, labels, inputs or {}, dtype, out)

    def latents(
        self,
        count: int | None = None,
        seed: int = 0,
        first: int = 0,
        *,
        seeds: Any = None,
        distribution: str | None = None,
    ) -> NDArray[np.float32]:
        """The latents that `sample` uses with these arguments."""
        count, listed = _count_or_seeds(count, seeds, first, distribution)
        request = self._request(seed, first, distribution, 1)
        request.count, request.seeds = count, None if listed is None else listed.ctypes.data
        values = np.empty((count, *self.latent_shape), np.float32)
        check(library.facegen_latents(self._model, request, values.ctypes.data))
        return values

    def labels(
        self, count: int | None = None, seed: int = 0, first: int = 0, *, seeds: Any = None
    ) -> NDArray[np.int64]:
        """The labels that `sample` uses unless it is given some: each image's index modulo the classes or,
        with a random `label_order`, drawn from the seed and the index."""
        count, listed = _count_or_seeds(count, seeds, first, None)
        return self._default_labels(self._request(seed, first, None, 1), count, listed)

    def _default_labels(
        self, request: Request, count: int, seeds: NDArray[np.uint32] | None
    ) -> NDArray[np.int64]:
        request.count, request.seeds = count, None if seeds is None else seeds.ctypes.data
        values = np.empty(count, np.int32)
        check(library.facegen_labels(self._model, request, values.ctypes.data))
        return values.astype(np.int64)

    def _request(self, seed: int, first: int, distribution: str | None, truncate: float) -> Request:
        return Request(
            seed=_arguments.whole(seed, 2**64, "seed"),
            first=_arguments.whole(first, 2**63, "first"),
            distribution=_arguments.choice(distribution, DISTRIBUTIONS, "distribution"),
            truncate=truncate,
        )

    def _input_rows(self, given: Mapping[str, Any], count: int) -> dict[bytes, NDArray[np.float32]]:
        if set(given) != set(self.inputs):
            raise InputError(
                f"inputs: found {sorted(given)} (expected {sorted(self.inputs)}; an input that was taken for "
                "a label must be named in Generator(inputs=...))"
            )
        return {
            name.encode(): _arguments.input_rows(values, count, self.inputs[name], f"input '{name}'")
            for name, values in given.items()
        }

    def _labels(
        self, given: NDArray[np.uint32] | None, seeds: NDArray[np.uint32] | None, request: Request, count: int
    ) -> NDArray[np.int64] | None:
        if self.class_count == 0:
            return None
        return self._default_labels(request, count, seeds) if given is None else given.astype(np.int64)

    def _run(
        self,
        request: Request,
        count: int,
        latents: Memory | None,
        seeds: NDArray[np.uint32] | None,
        labels: Any,
        inputs: Mapping[str, Any],
        dtype: Any,
        out: Any,
    ) -> Any:
        classes = None if labels is None else _arguments.labels(labels, count, self.class_count)
        rows = self._input_rows(inputs, count)
        wanted = None if dtype is None else _arguments.dtype_name(dtype)
        _arguments.choice(wanted or "uint8", PIXEL_TYPES, "dtype")
        if out is None:
            made = self._labels(classes, seeds, request, count)
            pixels = np.empty((count, *self.image_shape), wanted or "uint8")
            out = with_labels(pixels, made, self.class_count, self.class_names)
        images = _arguments.out(out, (count, *self.image_shape), wanted)
        image_bytes = math.prod(self.image_shape) * images.dtype.itemsize
        streams = {memory.stream for memory in (latents, images) if memory and memory.on_gpu}
        request.stream = streams.pop() if len(streams) == 1 else ALL_STREAMS
        request.latents_on_gpu, request.images_on_gpu = bool(latents and latents.on_gpu), images.on_gpu
        request.input_count, first = len(rows), request.first

        def part(start: int, end: int) -> Request:
            request.count, request.first = end - start, first + start
            request.images, request.images_bytes = (
                images.address + start * image_bytes,
                (end - start) * image_bytes,
            )
            request.latents = latents and latents.address + start * 4 * math.prod(self.latent_shape)
            request.seeds = None if seeds is None else seeds[start:].ctypes.data
            request.labels = None if classes is None else classes[start:].ctypes.data
            cut = {name: values if len(values) == 1 else values[start:end] for name, values in rows.items()}
            request.inputs = (Input * len(cut))(
                *(Input(name, values.ctypes.data, len(values)) for name, values in cut.items())
            )
            return request

        devices = str(images.gpu) if self.devices == "auto" and images.gpu is not None else self.devices
        self._engines.run(PIXEL_TYPES[str(images.dtype)], devices, count, part)
        return out

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as one file, for `facegen generate --model`. Options are not part of it."""
        target = Path(path)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".facegen-") as folder:
            copy = Path(folder, target.name)
            if isinstance(self._source, Exported) and len(self._source) == 1:
                copy.write_bytes(self._source[Exported.MODEL])
            elif isinstance(self._source, Exported):
                raise InputError("the model is too large for one file: export it with torch.onnx.export")
            elif isinstance(self._source, str) or (self._source and self._source.is_dir()):
                raise InputError(f"{self._source}: is a folder, which `--model` takes as it is")
            else:
                shutil.copyfile(self._source or BUNDLED_NETWORK, copy)
                try:
                    library.facegen_model_free(load_model(copy, *self._reading))
                except InputError as error:
                    raise InputError(f"{self._source}: is not whole without the files beside it") from error
            copy.replace(target)

    def close(self) -> None:
        """Frees the devices' memory and threads now. They start again if the generator is used again."""
        self._engines.close()

    def __enter__(self) -> "Generator":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), **self._options), (self._source,)

    def __repr__(self) -> str:
        return (
            f"<facegen.Generator: latent_shape={self.latent_shape}, image_shape={self.image_shape}, "
            f"class_count={self.class_count}, inputs={self.inputs}>"
        )


def _count_or_seeds(
    count: int | None, seeds: Any, first: int, distribution: str | None
) -> tuple[int, NDArray[np.uint32] | None]:
    if seeds is None and count is not None:
        return _arguments.whole(count, 2**40 + 1, "count"), None
    if seeds is None or count is not None or first or distribution:
        raise InputError("expected either a count, or seeds without first and distribution")
    listed = _arguments.whole_numbers(seeds, 2**32, "seeds").reshape(-1)
    return len(listed), listed
