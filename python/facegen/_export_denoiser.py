"""Exports a denoiser from PyTorch, and compares one evaluation of it with facegen's."""

import math
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from ._export import CHECKED_IMAGES, Export
from ._library import InputError


class DenoiserExport(Export):
    """The module takes a sample, a time, and then what a generator takes after its latent."""

    def __init__(self, *arguments: Any, preset: str | None) -> None:
        super().__init__(*arguments)
        if self.latents.ndim != 4:
            raise InputError(
                f"latent_shape: found {tuple(self.latents.shape[1:])} (expected a denoiser's C, H, W)"
            )
        # Powers of 2, by which the check can divide the sample without rounding it.
        self.time = 512.0 if preset in (None, "dit") else 0.5

    def _names(self) -> list[str]:
        return ["sample", "time", *super()._names()[1:]]

    def _arguments(self, images: slice) -> tuple[Any, ...]:
        sample, *others = super()._arguments(images)
        return (sample, torch.full([len(sample)], self.time), *others)

    def _run_module(self) -> Any:
        """The prediction without a variance, with its channels one below the other."""
        channels, _, width = self.latents.shape[1:]
        return super()._run_module()[:, :channels].reshape(CHECKED_IMAGES, 1, -1, width)

    def check_evaluation(
        self, load: Callable[..., Any], options: Mapping[str, Any], tolerance: float
    ) -> None:
        """One Euler step of EDM gives the network's output as it is. A decoder that only stacks the channels
        lets that output have any number of them."""
        shape = tuple(self.latents.shape[1:])
        with tempfile.TemporaryDirectory() as folder:
            decoder = Path(folder, "stack.onnx")
            _save_stacking_decoder(decoder, shape)
            reading = {name: options[name] for name in ("inputs", "latent_shape", "class_count")}
            once = {"preset": "edm", "sampler": "euler", "timesteps": self.time, "latent_scale": 1}
            generator = load(devices="cpu", decoder=decoder, **reading, **once)

        def evaluate(latents: Any, *arguments: Any, **settings: Any) -> Any:
            return generator(latents / self.time, *arguments, **settings)

        self.check(evaluate, generator.inputs, tolerance)


def _save_stacking_decoder(path: Path, shape: tuple[int, ...]) -> None:
    import onnx
    from onnx import TensorProto, helper

    stacked = [1, 1, math.prod(shape[:2]), shape[2]]
    graph = helper.make_graph(
        [helper.make_node("Reshape", ["latent", "shape"], ["image"])],
        "stack",
        [helper.make_tensor_value_info("latent", TensorProto.FLOAT, [1, *shape])],
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, stacked)],
        [helper.make_tensor("shape", TensorProto.INT64, [4], stacked)],
    )
    onnx.save(helper.make_model(graph), path)
