"""DINOv2 (Oquab et al. 2023) as FD-DINOv2 uses it, from Meta's or transformers' checkpoint."""

import math
import re

import numpy as np

from ._graph import Array, Graph, Weights

URL = "https://dl.fbaipublicfiles.com/dinov2/dinov2_vitl14/dinov2_vitl14_pretrain.pth"
SIDE = 224
HEAD_SIZE = 64
EPSILON = 1e-6
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
META_NAMES = {
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.": "",
    r"^layernorm": "norm",
    r"^encoder\.layer": "blocks",
    r"attention\.attention": "attn",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}


def _use_one_set_of_names(weights: Weights) -> None:
    """They are Meta's, with the query, the key and the value apart."""
    for name in list(weights.arrays):
        array, renamed = weights.arrays.pop(name), name
        for pattern, replacement in META_NAMES.items():
            renamed = re.sub(pattern, replacement, renamed)
        if ".qkv." in name:
            for part, third in zip(("query", "key", "value"), np.split(array, 3), strict=True):
                weights.arrays[renamed.replace("qkv", part)] = third
        else:
            weights.arrays[renamed] = array


def _bicubic_weights(graph: Graph, axis: int) -> str:
    """Pillow's weights for an axis, [inputs, SIDE], in units of 2^-22. The image's shape decides them."""

    def real(value: object) -> str:
        return graph.constant(value, np.float64)

    def polynomial(x: str, *coefficients: float) -> str:
        result = real(coefficients[0])
        for coefficient in coefficients[1:]:
            result = graph("Add", graph("Mul", result, x), real(coefficient))
        return result

    size = graph("Gather", graph("Shape", graph.images), axis)
    scale = graph("Div", graph.cast(size, np.float64), real(SIDE))
    inputs = graph("Unsqueeze", graph.cast(graph("Range", 0, size, 1), np.float64), [1])
    centres = graph("Mul", real(np.arange(SIDE) + 0.5), scale)
    offsets = graph("Add", graph("Sub", inputs, centres), real(0.5))
    distance = graph("Abs", graph("Div", offsets, graph("Max", scale, real(1))))
    outer = polynomial(graph("Min", distance, real(2)), -0.5, 2.5, -4, 2)
    weights = graph("Where", graph("Less", distance, real(1)), polynomial(distance, 1.5, -2.5, 0, 1), outer)
    weights = graph("Div", weights, graph("ReduceSum", weights, [0]))
    return graph.cast(graph("Round", graph("Mul", weights, real(2**22))), np.float32)


def _resize_rows(graph: Graph, x: str, axis: int) -> str:
    """Along the last axis, to Pillow's very bytes. Its sums need 30 bits, so they are made in two halves,
    each of which float32 holds exactly."""
    half = 2.0**11
    weights = _bicubic_weights(graph, axis)
    high = graph("Round", graph("Div", weights, half))
    low = graph("Sub", weights, graph("Mul", high, half))
    carry = graph("Floor", graph("Mul", graph("MatMul", x, low), 1 / half))
    total = graph("Add", graph("Add", graph("MatMul", x, high), half / 2), carry)
    return graph("Clip", graph("Floor", graph("Mul", total, 1 / half)), 0.0, 255.0)


def resize(graph: Graph) -> str:
    x = graph.images
    for axis in (3, 2):
        x = graph("Transpose", _resize_rows(graph, x, axis), perm=[0, 1, 3, 2])
    return x


def _resample_positions(table: Array, side: int) -> Array:
    """Meta's code asks PyTorch's bicubic filter for a scale that is larger by a tenth of a patch."""
    stored = math.isqrt(len(table))
    if stored == side:
        return table
    centres = (np.arange(side) + 0.5) * stored / (side + 0.1) - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d, a = np.abs(taps - centres[:, None]), -0.75
    weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    grid = table.reshape(stored, stored, -1)
    for _ in range(2):
        grid = (grid[taps.clip(0, stored - 1)] * weights[:, :, None, None]).sum(1).swapaxes(0, 1)
    return grid.reshape(side * side, -1)


def _linear(graph: Graph, x: str, name: str, gain: Array | None = None) -> str:
    weight, bias = graph.weights.take(f"{name}.weight").T, graph.weights.take(f"{name}.bias")
    if gain is not None:
        weight, bias = weight * gain, bias * gain
    return graph("Add", graph("MatMul", x, weight), bias)


def _norm(graph: Graph, x: str, name: str) -> str:
    take = graph.weights.take
    return graph("LayerNormalization", x, take(f"{name}.weight"), take(f"{name}.bias"), epsilon=EPSILON)


def _block(graph: Graph, x: str, name: str) -> str:
    def heads(part: str, order: list[int]) -> str:
        split = graph("Reshape", _linear(graph, normed, f"{name}.attn.{part}"), [0, 0, -1, HEAD_SIZE])
        return graph("Transpose", split, perm=order)

    take = graph.weights.take
    normed = _norm(graph, x, f"{name}.norm1")
    scores = graph("MatMul", heads("query", [0, 2, 1, 3]), heads("key", [0, 2, 3, 1]))
    shares = graph("Softmax", graph("Mul", scores, HEAD_SIZE**-0.5))
    mixed = graph("Transpose", graph("MatMul", shares, heads("value", [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    mixed = graph("Reshape", mixed, [0, 0, -1])
    x = graph("Add", x, _linear(graph, mixed, f"{name}.attn.proj", take(f"{name}.ls1.gamma")))
    hidden = graph("Gelu", _linear(graph, _norm(graph, x, f"{name}.norm2"), f"{name}.mlp.fc1"))
    return graph("Add", x, _linear(graph, hidden, f"{name}.mlp.fc2", take(f"{name}.ls2.gamma")))


def build(graph: Graph) -> None:
    weights = graph.weights
    _use_one_set_of_names(weights)
    x = resize(graph)
    x = graph("Div", graph("Sub", x, 255 * MEAN[:, None, None]), 255 * DEVIATION[:, None, None])

    kernel = weights.take("patch_embed.proj.weight")
    width, patch = len(kernel), kernel.shape[-1]
    x = graph("Conv", x, kernel, weights.take("patch_embed.proj.bias"), strides=[patch, patch])
    x = graph("Transpose", graph("Reshape", x, [0, 0, -1]), perm=[0, 2, 1])
    positions = weights.take("pos_embed")[0]
    token = weights.take("cls_token")[0] + positions[:1]
    x = graph("Pad", x, [0, 1, 0, 0, 0, 0])  # the class token's place
    x = graph("Add", x, np.concatenate([token, _resample_positions(positions[1:], SIDE // patch)]))

    for number in range(sum(name.endswith("norm1.weight") for name in weights.arrays)):
        x = _block(graph, x, f"blocks.{number}")
    graph.output("features", _norm(graph, graph("Gather", x, 0, axis=1), "norm"), width)
    weights.check_all_taken("mask_token")
