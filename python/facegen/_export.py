"""Exports a PyTorch module to ONNX, and compares facegen's images with the module's."""

import copy
import inspect
import tempfile
import warnings
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ._handles import Exported
from ._library import Error, InputError

CHECKED_IMAGES = 4
MAX_INLINE_BYTES = 1500 << 20  # of weights; an ONNX file ends at 2 GiB


def _copy_for_inference(module: Any) -> Any:
    """In float32 on the CPU, where PyTorch does not round to TF32."""
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"found {type(module).__name__} (expected a torch.nn.Module with its weights loaded)")
    while hasattr(module, "_orig_mod") or isinstance(
        module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel
    ):
        module = getattr(module, "_orig_mod", None) or module.module
    # Spectral and weight norm keep computed tensors, which deepcopy refuses.
    computed = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    return copy.deepcopy(module, computed).cpu().float().eval()


def _example(value: Any) -> Any:
    tensor = torch.as_tensor(value).detach().cpu()
    return tensor.float() if tensor.is_floating_point() else tensor


def _first_line(error: BaseException) -> str:
    """Of the deepest cause, since the exporter wraps it in general advice."""
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def _as_images(output: NDArray[Any], shape: tuple[int, ...]) -> list[NDArray[Any]]:
    """The ways in which a module's output can be read as images of N x H x W x C."""
    count, height, width, channels = shape
    last, first = (count, height, width, channels), (count, channels, height, width)
    flat = output.ndim != 4 and output.size == np.prod(shape)
    readings = [output.reshape(last)] if flat or output.shape == last else []
    return readings + ([output.reshape(first).transpose(0, 2, 3, 1)] if flat or output.shape == first else [])


class Export:
    def __init__(
        self,
        module: Any,
        latent_shape: tuple[int, ...],
        class_count: int,
        one_hot: bool,
        inputs: Mapping[str, Any],
    ) -> None:
        self.module, self.class_count, self.one_hot = _copy_for_inference(module), class_count, one_hot
        self.examples = {name: _example(value) for name, value in inputs.items()}
        self.latents = torch.randn(CHECKED_IMAGES, *latent_shape, generator=torch.Generator().manual_seed(0))
        self.labels = torch.linspace(0, max(class_count - 1, 0), CHECKED_IMAGES).long()

    def _arguments(self, images: slice) -> tuple[Any, ...]:
        latents, labels = self.latents[images], self.labels[images]
        if self.one_hot:
            labels = torch.nn.functional.one_hot(labels, self.class_count).float()
        named = [example.expand(len(latents), *example.shape).clone() for example in self.examples.values()]
        return (latents.clone(), *([labels] if self.class_count else []), *named)

    def _try_forward(self) -> None:
        arguments = self._arguments(slice(1))
        try:
            with torch.no_grad():
                self.module(*arguments)
        except Exception as error:
            given = ", ".join(f"{value.dtype} {tuple(value.shape)}" for value in arguments)
            raise InputError(
                f"forward({given}) fails on the CPU: {_first_line(error)}. Check latent_shape, class_count, "
                "one_hot and inputs, or wrap the module in one that passes its other arguments"
            ) from error

    def _names(self) -> list[str]:
        return ["latent", *(["label"] if self.class_count else []), *self.examples]

    def to_onnx(self) -> Exported:
        is_large = sum(4 * values.numel() for values in self.module.state_dict().values()) > MAX_INLINE_BYTES
        options = {"input_names": self._names(), "verbose": False, "external_data": is_large}
        known = inspect.signature(torch.onnx.export).parameters
        with tempfile.TemporaryDirectory() as folder, torch.random.fork_rng(devices=[]):
            path = Path(folder, Exported.MODEL)
            chosen = {name: value for name, value in options.items() if name in known}
            self._try_forward()
            try:
                torch.onnx.export(self.module, self._arguments(slice(1)), str(path), **chosen)
            except ImportError as error:
                raise Error(f"{error}: exporting needs `pip install onnx onnxscript`") from error
            except Exception as error:
                raise InputError(
                    f"PyTorch cannot export the module: {_first_line(error)}. forward() must work on tensors "
                    "alone: replace an `if` on their values by torch.where, and .item(), NumPy and compiled "
                    "extensions by PyTorch's own operators"
                ) from error
            return Exported({file.name: file.read_bytes() for file in Path(folder).iterdir()})

    def _run_module(self) -> NDArray[Any]:
        with torch.no_grad():
            output = self.module(*self._arguments(slice(None)))
        while not isinstance(output, torch.Tensor):
            output = next(iter(output.values() if isinstance(output, Mapping) else output))
        values: NDArray[Any] = output.numpy()
        return values

    def check(self, generate: Callable[..., Any], used_inputs: Collection[str], tolerance: float) -> None:
        """The images are other ones than the export saw, so that a branch which was recorded shows."""
        inputs = {name: example[None] for name, example in self.examples.items() if name in used_inputs}
        ours = generate(
            self.latents, self.labels if self.class_count else None, inputs=inputs, dtype="float32"
        )
        with torch.random.fork_rng(devices=[]):
            output, again = self._run_module(), self._run_module()
        readings = _as_images(output, ours.shape)
        if not readings:
            raise InputError(f"PyTorch's output has shape {output.shape}, but facegen's has {ours.shape}")
        if not np.array_equal(output, again, equal_nan=True):
            warnings.warn("the module draws random noise, so its images were not compared", stacklevel=3)
            return
        theirs = min(readings, key=lambda reading: float(np.abs(ours - reading).mean()))
        errors = np.abs(ours - theirs)
        limit = tolerance * float(np.abs(theirs).max()) if output.dtype.kind == "f" else 1
        if (errors <= limit).all():
            return
        worst = tuple(int(index) for index in np.unravel_index(np.argmax(errors), errors.shape))
        raise InputError(
            f"facegen differs from PyTorch by more than {limit:.2g} in {np.sum(~(errors <= limit))} of "
            f"{errors.size} values, most at (image, row, column, channel) = {worst}: {ours[worst]:.6g} "
            f"against {theirs[worst]:.6g}. Does forward() branch on values, or mix the images of a batch?"
        )
