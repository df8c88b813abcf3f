"""Blocks of StyleGAN2, BigGAN and attention, at the sizes where a GPU's kernels take another path."""

import numpy as np
import pytest

from onnx_models import check, onnx
from onnx_operator_cases import BLUR
from onnx_tensors import Expressions
from test_gpu import run_kernel_test, run_sanitizer

LATENT = 8


def per_channel(g, channels):
    return (g.z.dense(LATENT, channels) * 0.2 + 1).Unsqueeze([2, 3])


def blurred(x, channels):
    return x.Conv(np.tile(2 * BLUR, (channels, 1, 1, 1)), group=channels, pads=[1] * 4)


def styled(g, wide, narrow, height, width, colours=3):
    def finish(x, channels, scale):
        x = x + g.normal(1, scale * height, scale * width, terms=9) + g.normal(channels, 1, 1, terms=9)
        return (x.LeakyRelu(alpha=0.2) * 2**0.5).Clip(-2.5, 2.5)

    def convolve(x, channels, scale):
        x = (x * per_channel(g, channels)).Conv(
            g.normal(channels, channels, 3, 3, terms=9 * channels), pads=[1] * 4
        )
        x = finish(x * per_channel(g, channels), channels, scale)
        return x, (x * per_channel(g, channels)).conv(channels, colours, 1)

    x, small = convolve(g.z.dense(LATENT, wide, height, width), wide, 1)
    x = (x * per_channel(g, wide)).ConvTranspose(g.normal(wide, narrow, 3, 3, terms=4 * wide), strides=[2, 2])
    _, large = convolve(finish(blurred(x * per_channel(g, narrow), narrow), narrow, 2), narrow, 2)
    return large + small.Resize("", [1.0, 1.0, 2.0, 2.0], mode="linear")


def residual(g, wide, narrow, height, width, colours=3):
    def normalised(x, channels):
        return (x * per_channel(g, channels) + (per_channel(g, channels) - 1)).Relu()

    def enlarged(x):
        return x.Resize("", [1.0, 1.0, 2.0, 2.0], mode="nearest")

    x = g.z.dense(LATENT, wide, height, width)
    inner = normalised(enlarged(normalised(x, wide)).conv(wide, narrow), narrow)
    x = inner.conv(narrow, narrow) + enlarged(x).conv(wide, narrow, 1)
    x = normalised(x, narrow).conv(narrow, narrow) + x
    return x.Relu().conv(narrow, colours).Tanh()


def decoder(g, channels, height, width, colours=3, kernel=3):
    """The last layer reads a convolution's own output, and in `residual` its second."""
    x = g.z.dense(LATENT, 8, height, width).conv(8, channels).Relu()
    pads = [(kernel - 1) // 2] * 2 + [kernel // 2] * 2
    return (x.conv(channels, channels, kernel, pads=pads) + x).Relu().conv(channels, colours)


def staged(g, channels, height, width):
    """In `fast`, TMA brings the residuals, and stores whole maps, parts of a joined map, and phases."""
    x = g.z.dense(LATENT, 8, height, width).conv(8, channels)
    x = x + x.conv(channels, channels).Relu().conv(channels, channels)
    x = x.Concat(x + x.conv(channels, channels), axis=1)
    x = x.Resize("", [1.0, 1.0, 2.0, 2.0], mode="nearest").conv(2 * channels, 128) * per_channel(g, 128)
    return x.Relu().conv(128, 8, 1).Relu().conv(8, 3) / 8


def reshaped(g, channels, height, width):
    """The last layer reads the same values as a map of other sides."""
    x = g.z.dense(LATENT, 8, height, width).conv(8, channels).Relu()
    return x.Reshape([0, channels, height // 2, width * 2]).conv(channels, 3)


def pooled(g, channels, height, width):
    """The second pooling has a scaling to make, so it cannot join the convolution before it."""
    x = g.z.dense(LATENT, 32, height, width)
    first, second = (x.conv(32, channels, 1).MaxPool(kernel_shape=[2, 2], strides=[2, 2]) for _ in range(2))
    return (first.conv(channels, 4, 1) + (second * per_channel(g, channels)).conv(channels, 4, 1)).Tanh()


def attention(g, heads, queries, keys, depth, columns, rise=0):
    """With `rise`, the scores of later keys are so much larger that their weights would overflow."""
    sides = [(queries, depth), (keys, depth), (keys, columns)]
    query, key, value = (g.z.dense(LATENT, heads, *side) for side in sides)
    if rise:
        query, key = query * 0.2 + 1, key + np.linspace(0, rise / depth**0.5, keys, dtype=np.float32)[:, None]
    weights = (query.MatMul(key.permute(0, 1, 3, 2)) / depth**0.5).Softmax()
    result = weights.MatMul(value)
    return (result.permute(0, 3, 1, 2).conv(columns, 6, 1) if columns > 5 else result).Reshape(
        [0, 1, heads * queries, -1]
    )


def self_attention(g, channels, height, width, depth, columns, pools, rectified=False):
    """BigGAN's, whose keys and values come from one convolution after the passes, unless `rectified`."""
    x = g.z.dense(LATENT, channels, height, width)

    def projected(size, is_pooled):
        y = x.conv(channels, size, 1)
        y = y.Relu() if rectified and size == columns else y
        return (y.MaxPool(kernel_shape=[2, 2], strides=[2, 2]) if is_pooled else y).Reshape([0, size, -1])

    scores = projected(depth, False).permute(0, 2, 1).MatMul(projected(depth, pools)) / depth**0.5
    result = projected(columns, pools).MatMul(scores.Softmax().permute(0, 2, 1))
    return (result.Reshape([0, columns, height, width]).conv(columns, channels, 1) + x).conv(channels, 4, 1)


BLOCKS = [
    (styled, 64, 32, 17, 20),
    (styled, 160, 64, 8, 16),
    (styled, 32, 64, 32, 24),
    (styled, 96, 128, 19, 3, 1),
    (styled, 24, 8, 4, 4, 2),
    (styled, 128, 192, 15, 16),
    (residual, 64, 32, 17, 31, 1),
    (residual, 32, 64, 8, 16, 4),
    (residual, 64, 96, 4, 4),
    (residual, 32, 32, 16, 8),
    (residual, 40, 160, 9, 33),
    (residual, 512, 128, 4, 4),
    (residual, 192, 128, 8, 8, 1),
    (residual, 128, 256, 7, 11, 4),
    (residual, 32, 192, 4, 16, 2),
    (decoder, 64, 31, 23),
    (decoder, 96, 16, 15, 1),
    (decoder, 192, 32, 7),
    (decoder, 128, 16, 8, 3, 2),
    (decoder, 160, 30, 8, 4),
    (staged, 128, 4, 4),
    (staged, 128, 8, 8),
    (staged, 192, 15, 7),
    (staged, 256, 7, 31),
    (staged, 320, 32, 16),
    (reshaped, 64, 32, 16),
    (pooled, 24, 16, 16),
    (pooled, 160, 47, 23),
    (attention, 1, 70, 200, 16, 32, 24),
    (attention, 1, 200, 330, 24, 96),
    (attention, 3, 5, 7, 3, 5),
    (attention, 2, 129, 64, 64, 130),
    (attention, 1, 64, 65, 40, 64),
    (attention, 1, 40, 70, 80, 33),
    (self_attention, 64, 16, 16, 24, 96, True),
    (self_attention, 48, 15, 8, 8, 32, True),
    (self_attention, 32, 7, 9, 5, 18, False),
    (self_attention, 32, 4, 6, 8, 16, True, True),
]


def build(block, *sizes):
    graph = Expressions(LATENT)
    return graph.ending_in(block(graph, *sizes))


def name_of(case):
    return "-".join(map(str, [case[0].__name__, *case[1:]]))


def save_blocks(folder, cases):
    paths = [folder / f"{name_of(case)}.onnx" for case in cases]
    for case, path in zip(cases, paths, strict=True):
        onnx.save(build(*case).model(), path)
    return paths


@pytest.mark.parametrize("case", BLOCKS, ids=name_of)
def test_block_meets_onnx_runtime(program, case):
    check(program, build(*case))


@pytest.mark.parametrize("case", [case for case in BLOCKS if case[0] is self_attention], ids=name_of)
def test_projections_of_one_map_share_a_convolution(program, case):
    depth, columns, pools, *rectified = case[4:]
    onnx.save(build(*case).model(), program.folder / "model.onnx")
    graph = program("inspect", "--graph", "--model", "model.onnx").stdout
    channels = depth + columns + (0 if pools else depth)  # queries are never pooled
    assert graph.count(f"x{channels} conv 1x1") == (0 if rectified else 1)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize(
    ("family", "kernels"),
    [("sm90", ["conv_patch_sm90", "attention_sm90", "output_sums"]), ("mma", ["conv_mma"])],
)
def test_each_node_meets_the_reference(tmp_path, family, kernels, precision):
    text = run_kernel_test(family, precision, "--models", *save_blocks(tmp_path, BLOCKS))
    assert [name for name in [*kernels, "attention_mma", "output_3x3", "fir"] if name not in text] == []
    assert "conv_fp32" not in text
    assert ("conv_winograd_sm90" in text) == (family == "sm90")
    # Either would hide a broken kernel.
    assert [line for line in text.splitlines() if "fell back" in line or "kept split" in line] == []
    assert precision == "fast" or all(" paired" in line for line in text.splitlines() if "/residual-" in line)


@pytest.mark.gpu
def test_attention_in_float32_meets_the_reference(tmp_path):
    paths = save_blocks(tmp_path, [case for case in BLOCKS if case[0] in (attention, self_attention)])
    assert run_kernel_test("fp32", "fp32", "--models", *paths).count("attention_fp32") == len(paths)


NARROW, WIDE, STAGED = (decoder, 128, 16, 8, 3, 2), (residual, 128, 256, 7, 11, 4), (staged, 128, 8, 8)
# The cause is not known. It happens with 128 output channels, whatever the taps, the map and the epilogue.
ABORTS = pytest.mark.xfail(reason="racecheck 2025.3 ends with an internal error", strict=True)


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "precision", "case"),
    [
        ("memcheck", "exact", NARROW),
        ("memcheck", "fast", NARROW),
        ("memcheck", "fast", STAGED),
        ("synccheck", "exact", NARROW),
        ("racecheck", "fast", NARROW),
        ("racecheck", "fast", STAGED),
        ("racecheck", "exact", WIDE),
        pytest.param("racecheck", "exact", NARROW, marks=ABORTS),
    ],
)
def test_the_sanitizer_finds_nothing_in_the_winograd_kernel(tmp_path, tool, precision, case):
    text = run_sanitizer(tool, "sm90", precision, "--models", *save_blocks(tmp_path, [case]), only="winograd")
    assert "conv_winograd_sm90" in text
    assert "0 errors" in text
