"""Values that a shortcut would get wrong: steps after arithmetic, the graph's own types, and edge cases."""

import numpy as np
import pytest

from onnx_models import assert_close, generate, kinds, runtime_output
from onnx_tensors import Expressions


def values_of(program, graph, result, latents, device="cpu", **settings):
    """The program's values of a flat result, with a row for each latent."""
    latents = np.array(latents, np.float32, ndmin=2)
    path = graph.ending_in(result.Flatten()).save(program.folder)
    shape = f"1,{settings.pop('size', latents.shape[1])},1"
    images = generate(program, path, latents, "--image-shape", shape, device=device, **settings)
    return images.reshape(len(latents), -1)


def through_identity(z):
    return z.MatMul(np.eye(3))


STEPS = {
    "ceiling of a quotient": (lambda z: (z / 7).Ceil(), [21, 42, 49], [3, 6, 7]),
    "floor of a quotient": (lambda z: (z / 41).Floor(), [41, 82, 0], [1, 2, 0]),
    "divisor for each value": (lambda z: (z / np.array([41.0, 47, 55])).Floor(), [41, 47, 55], [1, 1, 1]),
    "comparison": (lambda z: (z / 7).Greater(3.0).cast(np.float32), [21, 22, 20], [0, 1, 0]),
    "cast": (lambda z: (z / 41).cast(np.int32).cast(np.float32), [41, -41, 40], [1, -1, 0]),
    "after a product": (lambda z: (through_identity(z) / 7).Ceil(), [21, 42, 49], [3, 6, 7]),
    "through a clip and a copy": (
        lambda z: (z / 7).Clip(0.0, 6.5).part(1, -1, -9, -1).Ceil(),
        [21, 42, 49],
        [7, 6, 3],
    ),
    "sign": (lambda z: (z / 7 - 3).Sign(), [21, 22, 20], [0, 1, -1]),
    "remainder": (lambda z: (z / 41).Mod(1.0, fmod=1), [41, 82, 0], [0, 0, 0]),
    "index": (
        lambda z: z.graph.call("Gather", [5.0, 6.0, 7.0], (z / 41).cast(np.int64)),
        [41, 82, 0],
        [6, 7, 5],
    ),
    "two shifts": (lambda z: (z + 1000 - 1000).Greater(0.0).cast(np.float32), [1e-6, 1, -1], [0, 1, 0]),
    "rounding by a large shift": (lambda z: z + 12582912 - 12582912, [0.3, 1.7, -2.5], [0, 2, -2]),
    "large shift after a product": (
        lambda z: through_identity(z) + 12582912 - 12582912,
        [0.3, 1.7, -2.5],
        [0, 2, -2],
    ),
}
INTEGERS = {
    "power": (lambda z: z.cast(np.int64).Pow(np.float32(0.5)), [5, 9, 15], [2, 3, 3]),
    "negative power": (lambda z: z.cast(np.int64).Pow(np.int64(-1)), [2, 1, -1], [0, 1, -1]),
    "norm": (lambda z: z.cast(np.int64).Unsqueeze([2]).Tile([1, 1, 2]).ReduceL2([2]), [1, 2, 5], [1, 2, 7]),
    "to uint8": (lambda z: z.cast(np.int64).cast(np.uint8), [300, -1, 255], [44, 255, 255]),
    "to int8": (lambda z: z.cast(np.int32).cast(np.int8), [200, -129, -5], [-56, 127, -5]),
    "to uint16": (lambda z: z.cast(np.int8).cast(np.uint16), [-1, 3, 0], [65535, 3, 0]),
    "sum of bytes": (lambda z: z.cast(np.uint8).Add(np.uint8(200)), [100, 55, 56], [44, 255, 0]),
    "difference of bytes": (lambda z: z.cast(np.uint8).Sub(np.uint8(5)), [4, 5, 6], [255, 0, 1]),
    "constant to int32": (
        lambda z: z.cast(np.int32).Add(z.graph.call("Cast", [2**32 + 5, 2**32 - 1, -7], to=6)),
        [0, 0, 0],
        [5, -1, -7],
    ),
}


def empty_choice(z):
    nothing = z.part(1, 0, 0)
    return z.CastLike(nothing.Greater(0.0).Where(nothing, nothing))


def over_nothing(z, operator):
    return (
        getattr(z.Unsqueeze([2]).part(2, 0, 0).Greater(0.0), operator)([2], keepdims=0).cast(np.float32) + z
    )


EDGES = {
    "type of an empty choice": (empty_choice, [0.5, -2, 0], [0.5, -2, 0]),
    "any of nothing": (lambda z: over_nothing(z, "ReduceMax"), [1, 2, 3], [1, 2, 3]),
    "all of nothing": (lambda z: over_nothing(z, "ReduceMin"), [1, 2, 3], [2, 3, 4]),
    "direction of a tiny vector": (lambda z: z.LpNormalization(), [0, 1e-25, 0], [0, 1, 0]),
    "direction of a huge vector": (lambda z: z.LpNormalization(), [0, -1e25, 0], [0, -1, 0]),
    "direction of zeros": (lambda z: z.LpNormalization(), [0, 0, 0], [0, 0, 0]),
    "logarithm of no probability": (
        lambda z: z.Log().Unsqueeze([2]).Tile([1, 1, 2]).ReduceLogSumExp([2]).IsInf(detect_positive=0),
        [0, 1, 0],
        [1, 0, 1],
    ),
}
CASES = STEPS | INTEGERS | EDGES


@pytest.mark.parametrize("name", CASES)
def test_exact_value(program, device, name):
    build, latent, expected = CASES[name]
    graph = Expressions(3)
    found = values_of(program, graph, build(graph.z).cast(np.float32), latent, device)
    assert found.tolist() == [expected]


def test_float_remainder_with_the_sign_of_the_divisor(program, device):
    graph = Expressions(3)
    divisors = np.array([0.7, np.inf, -2], np.float32)
    found = values_of(program, graph, graph.z.Mod(divisors), [1e7, 3, 3], device)
    assert np.array_equal(found[0], np.mod(np.float32([1e7, 3, 3]), divisors))


def test_cast_to_bytes_leaves_the_layers_before_it_fused(program):
    graph = Expressions(6)
    x = graph.z.dense(6, 8, 4, 4)
    small = x.conv(8, 3, 1).Clip(-256.0, 256.0).Resize("", [1.0, 1.0, 2.0, 2.0], mode="linear")
    large = (x.Resize("", [1.0, 1.0, 2.0, 2.0]).conv(8, 8) * 0.3).Relu().conv(8, 3, 1)
    image = ((large + small) * 127.5 + 128).Clip(0.0, 255.0).cast(np.uint8)
    layers = kinds(program, graph.ending_in(image).save(program.folder))
    assert sorted(layers[:5]) == ["conv", "conv", "dense", "resize", "tconv"]
    assert layers[5:] == ["elementwise"]


@pytest.mark.parametrize(("dtype", "factor", "label"), [(np.float32, 0.7, 10), (np.float64, 0.29, 100)])
def test_label_is_computed_in_the_graphs_type(program, dtype, factor, label):
    graph = Expressions(2)
    number = graph.further("label", np.int64)
    scaled = number.cast(dtype).Mul(graph.exactly(dtype(factor))).cast(np.int64).cast(np.float32)
    result = graph.z + graph.call("Gather", np.zeros((101, 2)), number) + scaled.Unsqueeze([1])
    assert values_of(program, graph, result, [0, 0], labels=[label])[0, 0] == int(
        dtype(label) * dtype(factor)
    )


@pytest.mark.parametrize(("through", "expected"), [(np.float64, 28), (np.float32, 29)])
def test_constants_are_computed_in_their_own_type(program, through, expected):
    graph = Expressions(2)
    product = graph.call("Mul", graph.exactly(np.float64(100)), graph.exactly(np.float64(0.29)))
    result = graph.z + product.cast(through).cast(np.int64).cast(np.float32)
    assert values_of(program, graph, result, [0, 0]).tolist() == [[expected] * 2]


def test_filter_whose_taps_cancel_at_the_edge(program, device):
    graph = Expressions(1, 4, 5)
    x = graph.z.Pad([0, 0, 0, 1, 0, 0, 0, 0], mode="edge").Conv(np.array([[[[-1.0, 1.0]]]]))
    path, latents = graph.ending_in(x).save(program.folder), graph.latents()
    images = generate(program, path, latents, device=device)
    assert not images[:, :, 0].any()
    assert_close(images, runtime_output(path, z=latents), tolerance=1e-6)


@pytest.mark.parametrize("counts_padding", [0, 1])
@pytest.mark.parametrize("kernel", [3, 7])
def test_mean_of_whole_numbers_falls_on_its_step(program, device, kernel, counts_padding):
    graph = Expressions(2, 9, 8)
    pooled = graph.z.AveragePool(kernel_shape=[kernel] * 2, pads=[1] * 4, count_include_pad=counts_padding)
    path = graph.ending_in(pooled.Floor().Concat(pooled.Ceil(), axis=1)).save(program.folder)
    latents = np.arange(60, dtype=np.float32)[:, None, None, None] * np.ones((2, 9, 8), np.float32)
    assert_close(
        generate(program, path, latents, device=device), runtime_output(path, z=latents), tolerance=0
    )


def test_old_prelu_has_a_slope_for_each_channel(program):
    graph = Expressions(3, 5, 3, opset=6)
    slopes = np.array([0.1, 0.5, 2.0])
    path, latents = graph.ending_in(graph.z.PRelu(slopes)).save(program.folder), graph.latents()
    expected = np.where(latents < 0, latents * slopes[:, None, None], latents)
    found = generate(program, path, latents)
    assert np.abs(found.transpose(0, 3, 1, 2) - expected).max() < 1e-6


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("side", "aligned"), [(28, 0), (22, 0), (15, 1)])
def test_nearest_grid_sample_at_ties(program, side, aligned, padding):
    graph = Expressions(1, side, side, batch=1)
    ties = np.arange(0.5, side - 1, 2)
    units = ties * 2 / (side - 1) - 1 if aligned else (2 * ties + 1) / side - 1
    grid = np.stack(np.meshgrid(units, units), axis=-1)[None]
    x = graph.z.GridSample(grid, mode="nearest", padding_mode=padding, align_corners=aligned)
    path, latents = graph.ending_in(x).save(program.folder), graph.latents()
    assert_close(generate(program, path, latents), runtime_output(path, z=latents), tolerance=0)


@pytest.mark.parametrize("index", [3, -4])
def test_element_outside_its_axis_is_no_other_element(program, index):
    graph = Expressions(3, batch=1)
    path = graph.ending_in(graph.z.GatherElements([[0, index]], axis=1)).save(program.folder)
    assert f"index {index} is outside" in program.fails("inspect", path)
    path = graph.ending_in(graph.z.GatherElements(graph.z.cast(np.int64), axis=1)).save(program.folder)
    np.save(program.folder / "z.npy", np.float32([[0, 1, index]]))
    settings = ["--latents", "z.npy", "--image-shape", "1,3,1", "--dtype", "float32", "-o", "a.npy"]
    program.fails("generate", "--model", path, *settings)
