"""Generators as arrays: a dense layer, then stride-2 transposed convolutions; ReLU between, tanh last."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

SIDE = 4  # of the dense layer's map
PAD = 1  # input i adds to output 2 i + k - PAD, and the output is twice the input
LATENT_SIZE = 100


@dataclass(frozen=True)
class Layer:
    """Batch norm is folded in. Weights are [latent][y][x][out] if dense, else [ky][kx][in][out]."""

    weights: NDArray[np.float64]
    bias: NDArray[np.float64]


def load_course(path: Path | str) -> list[Layer]:
    values = np.fromfile(path, "<f4").astype(np.float64)

    def take(*shape: int) -> NDArray[np.float64]:
        nonlocal values
        part, values = np.split(values, [int(np.prod(shape))])
        return part.reshape(shape)

    def normalised(weights: NDArray[np.float64], bias: NDArray[np.float64]) -> Layer:
        beta, gamma, mean, variance = take(4, weights.shape[-1])
        scale = gamma / np.sqrt(variance + 1e-5)
        return Layer(weights * scale, (bias - mean) * scale + beta)

    layers = [normalised(take(LATENT_SIZE, SIDE, SIDE, 512), take(SIDE, SIDE, 512))]
    for inputs, outputs in pairwise([512, 256, 128, 64]):
        layers.append(normalised(take(5, 5, outputs, inputs).swapaxes(2, 3), take(outputs)))
    return [*layers, Layer(take(5, 5, 3, 64).swapaxes(2, 3), take(3))]


def random_network(channels: list[int], kernel: int) -> list[Layer]:
    """Seeded weights, scaled so that every map stays near 1 and tanh is not saturated."""
    generator = np.random.default_rng(0)

    def draw(deviation: float, *shape: int) -> NDArray[np.float64]:
        return generator.normal(0, deviation, shape).astype(np.float32).astype(np.float64)

    map_shape = (SIDE, SIDE, channels[0])
    layers = [Layer(draw(LATENT_SIZE**-0.5, LATENT_SIZE, *map_shape), draw(0.1, *map_shape))]
    for inputs, outputs in pairwise(channels):
        gain = 0.5 if outputs == channels[-1] else 2
        deviation = (gain / (inputs * kernel**2 / 4)) ** 0.5
        layers.append(Layer(draw(deviation, kernel, kernel, inputs, outputs), draw(0.1, outputs)))
    return layers


def parameter(values: NDArray[np.float64]) -> Any:
    return torch.nn.Parameter(torch.tensor(np.ascontiguousarray(values)), requires_grad=False)


class Plain(torch.nn.Module):
    """As users write it. Takes [N][latent] and gives [N][channel][y][x]."""

    def __init__(self, layers: list[Layer]) -> None:
        super().__init__()
        self.dense = parameter(layers[0].weights.reshape(LATENT_SIZE, -1).T)
        self.dense_bias = parameter(layers[0].bias.reshape(-1))
        self.channels = layers[0].weights.shape[-1]
        self.weights = torch.nn.ParameterList(parameter(self.arrange(layer)) for layer in layers[1:])
        self.biases = torch.nn.ParameterList(parameter(self.arrange_bias(layer)) for layer in layers[1:])

    def arrange(self, layer: Layer) -> NDArray[np.float64]:
        return layer.weights.transpose(2, 3, 0, 1)

    def arrange_bias(self, layer: Layer) -> NDArray[np.float64]:
        return layer.bias

    def first_map(self, latents: Any) -> Any:
        values = torch.nn.functional.linear(latents, self.dense, self.dense_bias).relu()
        return values.view(-1, SIDE, SIDE, self.channels).permute(0, 3, 1, 2)

    def forward(self, latents: Any) -> Any:
        x = self.first_map(latents)
        for index, (weights, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = torch.nn.functional.conv_transpose2d(x, weights, bias, stride=2, padding=PAD)
            if weights.shape[-1] == 5:
                x = x[:, :, :-1, :-1]
            x = x.tanh() if index == len(self.weights) - 1 else x.relu()
        return x


def torch_module(layers: list[Layer]) -> Any:
    """The network in float32, ready to run or to export."""
    return Plain(layers).float().eval()
