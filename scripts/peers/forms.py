"""Each peer's best forms of a network on the GPU."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from peers.networks import LATENT_SIZE, PAD, SIDE, Layer, Plain


@dataclass(frozen=True)
class Form:
    name: str
    kind: str  # float32, TF32 or float16
    run: Callable[[Any], Any]  # starts a batch
    upload: Callable[[NDArray[np.float32]], Any]
    download: Callable[[Any], NDArray[np.float64]]  # as [N][y][x][channel]
    finish: Callable[[Any], object]  # waits for a batch


class SubPixel(Plain):
    """Each layer as an ordinary convolution to four times the channels, then depth to space.

    A kernel of 5 becomes 3x3. A kernel of 4 becomes 2x2, whose output has a border of one pixel to drop."""

    def __init__(self, layers: list[Layer], fused_relu: bool) -> None:
        super().__init__(layers)
        self.fused_relu = fused_relu
        self.image_channels = len(layers[-1].bias)

    def arrange(self, layer: Layer) -> NDArray[np.float64]:
        kernel, _, inputs, outputs = layer.weights.shape
        taps = (kernel + 1) // 2
        border = 1 - kernel % 2
        arranged = np.zeros((2, 2, -(-outputs // 4) * 4, inputs, taps, taps))
        for parity_y, parity_x, tap_y, tap_x in product(range(2), range(2), range(taps), range(taps)):
            ky, kx = (p + PAD - border - 2 * (tap - 1) for p, tap in ((parity_y, tap_y), (parity_x, tap_x)))
            if 0 <= ky < kernel and 0 <= kx < kernel:
                arranged[parity_y, parity_x, :outputs, :, tap_y, tap_x] = layer.weights[ky, kx].T
        return arranged.reshape(-1, inputs, taps, taps)

    def arrange_bias(self, layer: Layer) -> NDArray[np.float64]:
        return np.tile(np.pad(layer.bias, (0, -len(layer.bias) % 4)), 4)

    def forward(self, latents: Any) -> Any:
        x = self.first_map(latents)
        for index, (weights, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            last = index == len(self.weights) - 1
            if self.fused_relu and not last:
                x = torch.cudnn_convolution_relu(x, weights, bias, (1, 1), (1, 1), (1, 1), 1)
            else:
                x = torch.nn.functional.conv2d(x, weights, bias, padding=1)
                x = x if last else x.relu()
            count, channels, height, width = x.shape
            x = x.permute(0, 2, 3, 1).reshape(count, height, width, 2, 2, channels // 4).transpose(2, 3)
            x = x.reshape(count, 2 * height, 2 * width, channels // 4).permute(0, 3, 1, 2)
            if weights.shape[-1] == 2:
                x = x[:, :, 1:-1, 1:-1]
        return x[:, : self.image_channels].tanh()


def torch_form(name: str, kind: str, module: Any, compiled: bool = False) -> Form:
    dtype = {"float16": torch.float16, "float64": torch.float64}.get(kind, torch.float32)
    module = module.to("cuda", dtype, memory_format=torch.channels_last)
    function = torch.compile(module, dynamic=False) if compiled else module

    def run(latents: Any) -> Any:
        torch.backends.cudnn.benchmark = kind != "float64"
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = kind == "TF32"
        with torch.inference_mode():
            return function(latents)

    return Form(
        name,
        kind,
        run,
        upload=lambda latents: torch.tensor(latents).to("cuda", dtype),
        download=lambda images: images.permute(0, 2, 3, 1).double().cpu().numpy(),
        finish=lambda _: torch.cuda.synchronize(),
    )


def jax_form(layers: list[Layer]) -> Form:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    arrays = [
        (jax.device_put(np.float32(layer.weights)), jax.device_put(np.float32(layer.bias)))
        for layer in layers
    ]

    def generate(arrays: Any, latents: Any) -> Any:
        weights, bias = arrays[0]
        x = jax.numpy.dot(latents, weights.reshape(LATENT_SIZE, -1), precision="highest")
        x = x.reshape(len(latents), SIDE, SIDE, -1) + bias
        for weights, bias in arrays[1:]:
            padding = [(len(weights) - 1 - PAD, 1 + PAD)] * 2
            x = jax.lax.conv_transpose(
                jax.nn.relu(x), weights[::-1, ::-1], (2, 2), padding, precision="highest"
            )
            x += bias
        return jax.numpy.tanh(x)

    compiled = jax.jit(generate)
    return Form(
        "JAX float32",
        "float32",
        lambda latents: compiled(arrays, latents),
        upload=jax.device_put,
        download=lambda images: np.asarray(images, np.float64),
        finish=jax.block_until_ready,
    )


def eager_forms(layers: list[Layer], kind: str) -> list[Form]:
    return [
        torch_form(f"PyTorch {kind}", kind, Plain(layers)),
        torch_form(f"PyTorch {kind}, sub-pixel", kind, SubPixel(layers, fused_relu=kind != "float32")),
    ]


def all_forms(layers: list[Layer]) -> Iterator[Form]:
    yield jax_form(layers)
    for kind in ("float32", "TF32", "float16"):
        yield from eager_forms(layers, kind)
    yield torch_form("`torch.compile` float16", "float16", Plain(layers), compiled=True)
    yield torch_form("`torch.compile` float16, sub-pixel", "float16", SubPixel(layers, False), compiled=True)
