"""Blocks of transformers, UNets and Inception, at the sizes where a GPU's kernels take another path."""

import json
from itertools import product

import numpy as np
import pytest

from onnx_models import check, kinds
from test_blocks import LATENT, build, name_of, per_channel, save_blocks
from test_gpu import run_kernel_test, run_sanitizer
from test_onnx_transformers import ROTARY


def linear(x, inputs, outputs):
    return x.MatMul(x.graph.normal(inputs, outputs, terms=inputs)) + x.graph.normal(outputs, terms=9)


def tokens_of(g, tokens, width):
    return linear(g.z.dense(LATENT, tokens, 16), 16, width)


def image_of(x, width):
    return linear(x, width, 8).Unsqueeze([1])


def layer_norm(g, x, width):
    normalised = x.LayerNormalization(g.normal(width, terms=25) + 1, g.normal(width, terms=25))
    return normalised * (g.z.dense(LATENT, 1, width) * 0.2 + 1) + g.z.dense(LATENT, 1, width) * 0.2


def attend(x, source, heads, size, widths, bias=None):
    def split(y, width):
        return linear(y, width, heads * size).Reshape([0, 0, heads, size]).permute(0, 2, 1, 3)

    scores = split(x, widths[0]).MatMul(split(source, widths[1]).permute(0, 1, 3, 2)) * (2 / size**0.5)
    weights = (scores if bias is None else scores + bias).Softmax()
    result = weights.MatMul(split(source, widths[1])).permute(0, 2, 1, 3).Reshape([0, 0, heads * size])
    return linear(result, heads * size, widths[0])


def self_attention(g, tokens, heads, size, masked=False):
    """The mask hides all earlier keys, so the last queries see none in their first tiles."""
    x = tokens_of(g, tokens, 32)
    bias = np.where(np.tri(tokens, k=-1), -np.inf, 0) + g.normal(heads, tokens, tokens) if masked else None
    return image_of(attend(x, x, heads, size, (32, 32), bias), 32)


def rising_scores(g, tokens, size):
    """Later keys score so much higher that their probabilities would overflow against the first maximum."""
    x = tokens_of(g, tokens, 32)
    rise = np.linspace(0, 30 / size**0.5, tokens)[:, None] * np.ones(size)
    query, key, value = (linear(x, 32, size) for _ in range(3))
    scores = (query * 0.2 + 1).MatMul((key + rise).permute(0, 2, 1)) / size**0.5
    return image_of(scores.Softmax().MatMul(value), size)


def cross_attention(g, tokens, keys, heads, size):
    return image_of(attend(tokens_of(g, tokens, 32), tokens_of(g, keys, 48), heads, size, (32, 48)), 32)


ACTIVATIONS = {
    "gelu": lambda x: x.Gelu(),
    "tanh": lambda x: x.Gelu(approximate="tanh"),
    "silu": lambda x: x * x.Sigmoid(),
}


def transformer(g, tokens, heads, size, activation, gated=False):
    width = heads * size
    x = tokens_of(g, tokens, width)
    normalised = layer_norm(g, x, width)
    x = x + attend(normalised, normalised, heads, size, (width, width)) * (g.z.dense(LATENT, 1, width) * 0.3)
    hidden = linear(layer_norm(g, x, width), width, 512 if gated else 256)
    unit = ACTIVATIONS[activation]
    hidden = hidden.part(2, 0, 256) * unit(hidden.part(2, 256)) if gated else unit(hidden)
    return image_of(layer_norm(g, x + linear(hidden, 256, width), width), width)


def class_token(g, tokens, width, *indices):
    """Only some tokens of the last block are read."""
    x = tokens_of(g, tokens, width)
    x = x + attend(x, x, width // 32, 32, (width, width))
    x = x + linear(linear(layer_norm(g, x, width), width, 256).Gelu(), 256, width)
    x = x + g.normal(tokens, width)
    x = layer_norm(g, x, width)
    first, *others = (x.Gather(np.int64(index), axis=1) for index in indices)
    return sum(others, first).Reshape([-1, 1, width // 8, 8])


def outliers(g, tokens, width):
    """A few channels of the residual stream are 10,000 times as large as the rest."""
    sizes = np.where(np.arange(width) % 50 == 7, 1e4, 1)
    x = tokens_of(g, tokens, width) * sizes
    for _ in range(2):
        normalised = x.RMSNormalization(1e3 / sizes)
        x = x + attend(normalised, normalised, width // 32, 32, (width, width))
    return image_of(x.RMSNormalization(1e3 / sizes), width)


def norm(g, tokens, width, rms=False):
    x = tokens_of(g, tokens, width) + 3
    return image_of(x.RMSNormalization(g.normal(width) + 2) if rms else layer_norm(g, x, width), width)


def group_norm(g, x, channels, groups=32):
    x = x.GroupNormalization(
        g.normal(channels, terms=25) + 1, g.normal(channels, terms=25), num_groups=groups
    )
    return x * x.Sigmoid()


def unet(g, wide, skipped, height, width):
    """The second concatenation cannot have the skipped map in place too, and copies it."""
    first = g.z.dense(LATENT, 8, height, width).conv(8, skipped)
    x = group_norm(g, first, skipped).conv(skipped, wide, 1) + per_channel(g, wide)
    for _ in range(2):
        both = x.Concat(first, axis=1)
        x = group_norm(g, both, wide + skipped).conv(wide + skipped, wide, 1) + both.conv(
            wide + skipped, wide, 1
        )
    return group_norm(g, x, wide, 4).conv(wide, 3)


def timed(g, blocks, scales_too=False):
    """Each block adds its own projection of one embedding. With `scales_too`, the first also scales by it."""
    embedding = g.z.dense(LATENT, 64).Tanh()
    x, channels = g.z.dense(LATENT, 8, 6, 6), 8
    for block in range(blocks):
        shift = embedding.dense(64, 32 + 8 * block).Unsqueeze([2, 3])
        x, channels = (x.conv(channels, 32 + 8 * block) + shift).Relu(), 32 + 8 * block
        x = x * shift if scales_too and block == 0 else x
    return x.conv(channels, 3)


def large_maps(g, channels, height, width):
    """The convolutions before these group norms leave them their moments."""
    x = group_norm(g, g.z.dense(LATENT, 8, height, width).conv(8, channels), channels)
    x = x.conv(channels, channels)
    x = x + group_norm(g, x, channels).conv(channels, channels)
    x = group_norm(g, x.conv(channels, channels, 1), channels).conv(channels, channels)
    x = x.Resize("", [1.0, 1.0, 2.0, 2.0], mode="nearest").conv(channels, 128)
    return group_norm(g, x, 128, 8).conv(128, 3)


def inception(g, side):
    x = g.z.dense(LATENT, 32, side, side).Relu()
    halved = {"strides": [2, 2], "pads": [0] * 4}
    averaged = x.AveragePool(kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
    x = g.call(
        "Concat", x.conv(32, 64, 1).Relu(), x.conv(32, 96).Relu(), averaged.conv(32, 32, 1).Relu(), axis=1
    )
    x = x.conv(192, 64, **halved).Relu().Concat(x.MaxPool(kernel_shape=[3, 3], strides=[2, 2]), axis=1)
    return x.conv(256, 4, 1)


def pooled_branches(g, side, counts_padding):
    """One pooling moves after its convolution and writes into a concatenation. The other reads from it."""
    x = g.z.dense(LATENT, 8, side, side).conv(8, 96).Relu()
    window = {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": counts_padding}
    part = x.conv(96, 32, 1).Relu()
    narrowed = x.AveragePool(**window).conv(96, 64, 1).Relu()
    return g.call("Concat", part, narrowed, part.AveragePool(**window), axis=1).conv(128, 4, 1)


def patches(g, channels, side, kernel, stride):
    """An image in PyTorch's order, whose patches are gathered for a product."""
    image = g.z.dense(LATENT, channels * side * side).Sin().Reshape([-1, channels, side, side])
    return image.conv(channels, 96, kernel, strides=[stride] * 2, pads=[0] * 4).Relu().conv(96, 3, 1)


def chain(g, channels, side):
    """Chains between products read two maps, a number of each image, and tables by channel and by pixel."""
    first = g.z.dense(LATENT, 8, side, side)
    x, y = first.conv(8, channels), first.conv(8, channels, 1)
    gate = (x * y).Tanh()
    x = gate * gate.Abs().Max(y) + (x / 3).Cos() * g.z.dense(LATENT, 1, 1, 1)
    x = x.conv(channels, channels)
    return ((x.Softplus() * g.normal(channels, 1, 1)).Sin() * g.normal(side, side) - x).conv(channels, 3)


def rotary(g, tokens, heads, size, turn, normalises=False):
    """The queries and keys are read from one product, and written for attention, by one chain each."""
    x = linear(tokens_of(g, tokens, 32), 32, 3 * heads * size).Reshape([0, 0, 3, heads, size])
    q, k, v = (x.permute(2, 0, 3, 1, 4).Gather(np.int64(index)) for index in range(3))
    if normalises:
        q, k = (part.RMSNormalization(g.normal(size, terms=25) + 1) for part in (q, k))
    angles = 3 * g.normal(tokens, size // 2)
    result = ROTARY[turn](q, angles).Attention(ROTARY[turn](k, angles), v)
    return image_of(result.permute(0, 2, 1, 3).Reshape([0, 0, heads * size]), heads * size)


def wide_layer(g, inputs, outputs, height, width, kernel, stride=1, dilation=1):
    """Its sizes and pads differ between the axes, and its scales between the images."""
    x = g.z.dense(LATENT, 8, height, width).conv(8, inputs).Relu()
    window = {"strides": [stride, 1 + stride // 3], "dilations": [1, dilation]}
    weights = g.normal(outputs, inputs, kernel, kernel // 2 + 1, terms=inputs * kernel * (kernel // 2 + 1))
    y = x.Conv(weights, pads=[kernel // 2, 0, 0, kernel // 2], **window) + per_channel(g, outputs)
    y = y.LeakyRelu(alpha=0.2)
    return (y + y.conv(outputs, outputs, 1)).conv(outputs, 4, 1)


def feed_forward(g, tokens, width, hidden, gate_is_first):
    x = tokens_of(g, tokens, width)
    both = linear(x, width, 2 * hidden)
    first, second = both.part(2, 0, hidden), both.part(2, hidden)
    gated = first * first.Sigmoid() * second if gate_is_first else first * second.Gelu()
    return image_of(x + linear(gated, hidden, width), width)


def scaled_units(g, activation, size):
    """The hidden values lie outside the range of float16, and the last tile has 224 columns."""
    hidden = ACTIVATIONS[activation](linear(tokens_of(g, 40, 768), 768, 480) * size)
    return image_of(hidden / size, 480)


def conditioned(g, tokens, width, inputs, first_shift):
    """As in DiT, one layer makes a norm's scales and shifts. The two may overlap."""
    both = g.z.dense(LATENT, inputs).Tanh().dense(inputs, 2 * width).Unsqueeze([1])
    x = tokens_of(g, tokens, width).LayerNormalization(np.ones(width))
    return image_of(x * (both.part(2, 0, width) + 1) + both.part(2, first_shift, first_shift + width), width)


BLOCKS = [
    (conditioned, 5, 104, 768, 104),
    (chain, 64, 9),
    (chain, 21, 7),
    (rotary, 70, 2, 64, "halves"),
    (rotary, 40, 4, 32, "halves", True),
    (rotary, 33, 4, 24, "neighbours"),
    (wide_layer, 64, 128, 9, 13, 3, 2),
    (wide_layer, 96, 160, 4, 5, 3),
    (wide_layer, 72, 200, 20, 11, 5, 3, 2),
    (wide_layer, 288, 512, 17, 17, 1),
    (feed_forward, 257, 320, 480, False),
    (feed_forward, 9, 256, 512, True),
    (scaled_units, "gelu", 1e5),
    (scaled_units, "silu", 1e-6),
    (patches, 3, 21, 3, 2),
    (patches, 4, 16, 2, 2),
    (patches, 1, 28, 7, 7),
    (self_attention, 70, 4, 40),
    (self_attention, 257, 2, 64),
    (self_attention, 300, 4, 72),
    (self_attention, 64, 3, 8),
    (self_attention, 65, 1, 40),
    (self_attention, 130, 2, 128),
    (self_attention, 129, 1, 160),
    (self_attention, 70, 1, 256),
    (self_attention, 140, 1, 512),
    (self_attention, 150, 2, 32, True),
    (self_attention, 70, 1, 192, True),
    (self_attention, 33, 2, 6, True),
    (rising_scores, 200, 64),
    (cross_attention, 270, 77, 2, 80),
    (cross_attention, 2, 5, 2, 16),
    (transformer, 128, 4, 32, "gelu"),
    (transformer, 50, 4, 72, "tanh"),
    (transformer, 17, 2, 48, "silu"),
    (transformer, 64, 12, 64, "gelu"),
    (transformer, 21, 13, 64, "tanh"),
    (transformer, 9, 12, 72, "silu"),
    (transformer, 40, 2, 32, "gelu", True),
    (transformer, 128, 2, 32, "silu", True),
    (class_token, 17, 768, 0),
    (class_token, 40, 64, 11, 7),
    (class_token, 9, 32, 8),
    (outliers, 20, 128),
    (norm, 37, 8),
    (norm, 37, 72, True),
    (norm, 33, 1152),
    (norm, 3, 1800),
    (norm, 3, 3072, True),
    (norm, 5, 21),
    (unet, 64, 32, 4, 4),
    (unet, 256, 128, 8, 9),
    (unet, 64, 64, 32, 32),
    (unet, 32, 64, 45, 47),
    (timed, 4),
    (large_maps, 128, 48, 24),
    (large_maps, 256, 24, 48),
    (inception, 17),
    (pooled_branches, 35, 1),
    (pooled_branches, 8, 0),
]


@pytest.mark.parametrize("case", BLOCKS, ids=name_of)
def test_block_meets_onnx_runtime(program, case):
    check(program, build(*case))


@pytest.mark.parametrize(
    ("outputs", "kernel", "stride", "order"),
    [
        (4, 1, 1, ["conv", "resize"]),
        (16, 1, 1, ["resize", "conv"]),
        (4, 3, 1, ["resize", "conv"]),
        (4, 1, 2, ["resize", "conv"]),
    ],
)
def test_pooling_follows_only_a_1x1_convolution_that_narrows_its_map(program, outputs, kernel, stride, order):
    def block(g):
        x = g.z.dense(LATENT, 16, 6, 7)
        x = x.AveragePool(kernel_shape=[3, 3], pads=[1] * 4, strides=[stride] * 2, count_include_pad=1)
        return (x.conv(16, outputs, kernel) * per_channel(g, outputs)).Relu().conv(outputs, 3)

    assert kinds(program, check(program, build(block)))[-3:-1] == order


@pytest.mark.parametrize(("scales_too", "projections"), [(False, 1), (True, 2)])
def test_projections_that_only_shift_are_one_layer(program, scales_too, projections):
    assert kinds(program, check(program, build(timed, 4, scales_too))).count("dense") == 2 + projections


@pytest.mark.parametrize(("first_shift", "sums"), [(32, 0), (31, 1), (0, 1)])
def test_a_term_joins_the_biases_only_of_outputs_that_nothing_else_reads(program, first_shift, sums):
    assert (
        kinds(program, check(program, build(conditioned, 5, 32, 16, first_shift))).count("elementwise")
        == sums
    )


def test_fast_keeps_images_whose_embedding_is_larger_than_the_probes(program, gpu):
    def block(g):
        hidden = g.z.dense(LATENT, 256)
        return (hidden * hidden.Sigmoid()).dense(256, 32, 16, 16).conv(32, 32).conv(32, 3)

    path = build(block).save(program.folder)
    np.save(program.folder / "wide.npy", 12 * np.random.default_rng(0).standard_normal((200, LATENT), "f"))
    words = ["--model", path, "--latents", "wide.npy", "--precision", "fast", "--devices", gpu]
    summary = program("generate", *words, "--discard", "--json")
    assert json.loads(summary.stdout)["images_remade"] == 0


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("family", "precision"), [*product(["sm90", "cublas", "mma"], ["exact", "fast"]), ("split", "exact")]
)
def test_each_node_meets_the_reference(tmp_path, family, precision):
    text = run_kernel_test(family, precision, "--models", *save_blocks(tmp_path, BLOCKS))
    own = {"mma": ["attention_mma"], "cublas": ["cublas"]}.get(family, ["attention_sm90", "conv_gemm_sm90"])
    kernels = [*own, "layer_norm", "group_norm", "elementwise", "strided", "fused"]
    assert [name for name in kernels if name not in text] == []
    # Falling back would hide a broken kernel. On mma.sync, the probe does give the outliers to float32.
    fell_back = [line for line in text.splitlines() if "fell back" in line]
    assert [line for line in fell_back if family == "sm90" or "/outliers-" not in line] == []


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize(("tool", "precision"), list(product(["memcheck", "racecheck"], ["exact", "fast"])))
def test_the_sanitizer_finds_nothing_in_the_gemm(tmp_path, tool, precision):
    paths = save_blocks(tmp_path, [(feed_forward, 9, 256, 768, True)])
    text = run_sanitizer(tool, "sm90", precision, "--models", *paths, only="conv_gemm")
    assert "conv_gemm_sm90" in text
    assert "0 errors" in text
