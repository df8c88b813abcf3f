"""A graph's labels, named inputs, outputs, functions and noise, and the range of its bytes."""

import numpy as np
import pytest

from onnx_models import assert_close, check, generate, inspect, onnx, runtime_output
from onnx_tensors import Expressions, check_results
from seeded_latents import normal, philox, uniform

LABELS = np.array([4, 0, 2, 2, 1, 3])


def small_map(graph):
    return graph.z.dense(6, 3, 5, 7)


def image_bytes(program, path, *options):
    """Of the latents that `generate` left. Returns what was printed too."""
    result = program("generate", "--model", path, "--latents", "latents.npy", "-o", "bytes.npy", *options)
    return np.load(program.folder / "bytes.npy"), result.stderr


@pytest.mark.parametrize("batch", ["N", 6])
def test_label_that_is_used_in_many_places(program, device, batch):
    graph = Expressions(6, batch=batch)
    label = graph.further("y", np.int64)
    embedded = graph.call("Gather", graph.normal(5, 4), label)
    condition = embedded.Concat(graph.z.part(1, 0, 3), axis=1)
    x = graph.z.dense(6, 8, 5, 7)
    for _ in range(2):
        gain, shift = graph.call("Gather", graph.normal(5, 16, 1, 1), label).split(2, axis=1, num_outputs=2)
        inner = (x * gain + shift).Relu().conv(8, 8)
        x = x + (inner * (1 + condition.dense(7, 8, 1, 1)) + embedded.dense(4, 8, 1, 1)).Tanh()
    planes = label.OneHot(np.int64(5), [0.0, 1.0]).Unsqueeze([2, 3]).Expand([1, 1, 5, 7])
    path = graph.ending_in(x.Concat(planes, axis=1).conv(13, 3)).save(program.folder)
    latents = graph.latents(len(LABELS))
    images = generate(program, path, latents, device=device, labels=LABELS)
    assert_close(images, runtime_output(path, z=latents, y=LABELS))
    assert inspect(program, path)["classes"] == 5


def test_one_hot_label_that_is_turned_back_into_a_number(program):
    graph = Expressions(6)
    row = graph.call(
        "Gather", graph.normal(5, 3, 1, 1), graph.further("y", np.float32, 5).ArgMax(axis=1, keepdims=0)
    )
    path, latents = graph.ending_in(small_map(graph) * row).save(program.folder), graph.latents(len(LABELS))
    expected = runtime_output(path, z=latents, y=np.eye(5, dtype=np.float32)[LABELS])
    assert_close(generate(program, path, latents, labels=LABELS), expected)


def test_named_inputs_of_any_shape(program, device):
    graph = Expressions(6)
    attributes, mask = graph.further("attrs", np.float32, 5), graph.further("mask", np.float32, 1, 5, 7)
    tint = graph.further("tint", np.float32)
    graph.inputs[-1].type.tensor_type.shape.dim[0].dim_value = 3  # it has no batch
    x = graph.z.Concat(attributes, axis=1).dense(11, 3, 5, 7) * mask + tint.Reshape([3, 1, 1])
    path, latents = graph.ending_in(x).save(program.folder), graph.latents(4)
    given = {"attrs": graph.normal(4, 5), "mask": graph.normal(4, 1, 5, 7), "tint": graph.normal(3)}
    given = {name: values.astype(np.float32) for name, values in given.items()}
    for name, values in given.items():
        np.save(program.folder / f"{name}.npy", np.atleast_2d(values))
    images = generate(
        program, path, latents, *(f"--input={name}={name}.npy" for name in given), device=device
    )
    assert_close(images, runtime_output(path, z=latents, **given))


@pytest.mark.parametrize("sides", [(3, 5), (8, 4)])
def test_decoder_with_symbolic_sides_and_two_outputs(program, sides):
    graph = Expressions(4, "height", "width")
    x = graph.z.conv(4, 6)
    tokens = x.Reshape([0, 6, -1])
    x = x + tokens.MatMul(tokens.permute(0, 2, 1).MatMul(tokens).Softmax(axis=1)).Reshape(x.Shape())
    doubled = x.Resize("", "", x.Shape(start=2).Mul([2]), axes=[2, 3])
    outputs = doubled.conv(6, 3), doubled.conv(6, 1)
    model = graph.ending_in(outputs[0]).model()
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(outputs[1].name))
    onnx.save(model, program.folder / "two.onnx")
    latents = graph.random.normal(size=(2, 4, *sides)).astype(np.float32)
    shape = ("--latent-shape", "4,{},{}".format(*sides))
    for output, choice in zip(outputs, [(), ("--model-output", outputs[1].name)], strict=True):
        assert_close(
            generate(program, "two.onnx", latents, *shape, *choice), graph.evaluate(output, z=latents)
        )
    assert "[N, 4, height, width]" in program.fails("inspect", "two.onnx")
    line = program.fails("inspect", "two.onnx", *shape, "--model-output", "depth")
    assert all(f"'{output.name}'" in line for output in outputs)


def test_bytes_with_an_alpha_channel_are_the_models_own(program, device):
    graph = Expressions(6)
    levels = ((small_map(graph) + 1) * 127.5).Clip(0.0, 255.0).permute(0, 2, 3, 1)
    alpha = graph.call("ConstantOfShape", levels.part(3, 0, 1).Shape(), value=graph.tensor([255]))
    path = graph.ending_in(levels.Concat(alpha, axis=3).cast(np.uint8)).save(program.folder)
    latents = graph.latents(20)
    np.save(program.folder / "latents.npy", latents)
    found, printed = image_bytes(program, path, "--devices", device)
    exact = graph.evaluate(levels, z=latents)
    beside_a_step = (np.abs(exact - exact.round()) < 0.04) & (exact % 255 > 0)
    assert np.array_equal(found[..., :3][~beside_a_step], exact.astype(np.uint8)[~beside_a_step])
    assert np.abs(found - runtime_output(path, z=latents).astype(int)).max() <= 1
    assert "warning" not in printed


def test_input_of_an_unsupported_type_is_named_with_it(program):
    graph = Expressions(6, dtype=np.complex64)
    assert "complex64" in program.fails("inspect", graph.ending_in(graph.z.Neg()).save(program.folder))


FUNCTIONS = """
<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
main (float[n, 2, 5, 6] z) => (float[n, 2, 5, 6] image) {
    first, second = local.Block<slope = 0.3>(z)
    third, unused = local.Block(second)
    image = Add(first, third)
}
<domain: "local", opset_import: ["" : 18, "local" : 1]>
Block <slope: float = 0.1> (x) => (sum, product) {
    inner = local.Activation<leak: float = @slope>(x)
    sum = Add(x, inner)
    product = Mul(x, inner)
}
<domain: "local", opset_import: ["" : 18]>
Activation <leak> (x) => (y) {
    inner = Sin(x)
    rank = Size(x)
    none = Constant<value_int = 0>()
    filled = Greater(rank, none)
    y = If(filled) <
        then_branch = yes () => (float[n, 2, 5, 6] a) { a = LeakyRelu<alpha: float = @leak>(inner) },
        else_branch = no () => (float[n, 2, 5, 6] b) { b = Neg(inner) }>
}"""


def test_local_functions_with_attributes_and_a_branch(program):
    path = program.folder / "functions.onnx"
    onnx.save(onnx.parser.parse_model(FUNCTIONS), path)
    latents = np.random.default_rng(0).normal(size=(3, 2, 5, 6)).astype(np.float32)

    def block(x, slope):
        inner = np.maximum(np.sin(x), slope * np.sin(x))
        return x + inner, x * inner

    first, second = block(latents, 0.3)
    assert_close(generate(program, path, latents), first + block(second, 0.1)[0], tolerance=1e-6)


def philox_noise(seed, indices, stream, shape):
    """Uniform in [-1, 1], in the order of the file's tensor."""
    size = np.prod(shape)
    images, blocks = np.meshgrid(np.uint64(indices), np.arange(-(-size // 4), dtype=np.uint64), indexing="ij")
    counter = blocks, np.full_like(blocks, 1 + stream), images % np.uint64(2**32), images >> np.uint64(32)
    return uniform(philox(seed, counter).reshape(len(indices), -1)[:, :size]).reshape(-1, *shape)


@pytest.mark.parametrize(("batch", "first"), [("N", 2**32 - 2), (1, 0), (2, 7)])
def test_random_noise_has_known_answers(program, device, batch, first):
    graph = Expressions(6, batch=batch, opset=18)
    x = graph.z.dense(6, 3, 5, 7).conv(3, 3)
    constant = graph.call("ConstantOfShape", x.part(1, 0, 1).Shape())
    noisy = x + constant.RandomNormalLike(mean=1.0, scale=0.5) + x.RandomUniformLike(low=-1.0, high=3.0)
    noisy = noisy + graph.call("RandomNormal", shape=[3, 5, 7], seed=5.0)
    seed, indices = 2**40 + 3, range(first, first + 6)
    settings = ["--seed", seed, "--first", first, "--count", 6, "--truncate", 0, "--dtype", "float32"]
    path = graph.ending_in(noisy).save(program.folder)
    program("generate", "--model", path, *settings, "--devices", device, "--batch", 4, "-o", "a.npy")
    expected = graph.evaluate(x, z=0 * graph.latents())[:1]
    expected = expected + 1 + 0.5 * normal(philox_noise(seed, indices, 0, (1, 5, 7)))
    expected += 1 + 2 * philox_noise(seed, indices, 1, (3, 5, 7))
    expected += normal(philox_noise(seed, indices, 2, (3, 5, 7)))
    assert_close(np.load(program.folder / "a.npy"), expected, tolerance=1e-5)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_noise_like_a_constant_is_not_taken_for_the_batch(program, channels):
    graph = Expressions(6, opset=18)
    x = graph.z.dense(6, channels, 5, 7)
    for_batch = graph.call("ConstantOfShape", x.Shape()).RandomUniformLike(low=-1.0, high=1.0)
    for_one = graph.call("RandomUniformLike", np.zeros((channels, 5, 7)), low=-1.0, high=1.0)
    path = graph.ending_in(x + for_batch + for_one).save(program.folder)
    settings = ["--seed", 1, "--count", 2, "--truncate", 0, "--dtype", "float32", "--devices", "cpu"]
    program("generate", "--model", path, *settings, "-o", "a.npy")
    noise = sum(philox_noise(1, range(2), stream, (channels, 5, 7)) for stream in (0, 1))
    expected = graph.evaluate(x, z=0 * graph.latents())[:1] + noise
    assert_close(np.load(program.folder / "a.npy"), expected, tolerance=1e-5)


def test_wide_clip_keeps_small_values(program, device):
    graph = Expressions(6)
    small = (graph.z.dense(6, 8, 5, 7) * 1e-3).conv(8, 8).Clip(-256.0, 256.0)
    tiny = (small_map(graph) * 1e-3).Clip(-256.0, 256.0)
    check_results(program, graph, {"after a convolution": small, "magnified": tiny * 1e3}, device, 1e-5)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, 255), (-1, 1), (-0.75, 0.5)])
def test_final_clip_gives_the_range(program, low, high):
    graph = Expressions(6)
    graph.ending_in((small_map(graph) * (high - low)).Clip(float(low), float(high)))
    path = check(program, graph)
    levels = (np.load(program.folder / "images.npy") - low) / (high - low) * 255
    found, printed = image_bytes(program, path)
    assert np.abs(found - levels).max() <= 0.501 and (found.min(), found.max()) == (0, 255)
    assert "warning" not in printed


@pytest.mark.parametrize(("mean", "variance", "warns"), [(0, 1, True), (0.1, 1, False), (0, 0.9, False)])
def test_untrained_batch_norm_gets_a_warning(program, mean, variance, warns):
    graph = Expressions(6)
    statistics = np.array([0.0, mean, 0]), np.array([1.0, 1, variance])
    graph.ending_in(small_map(graph).BatchNormalization(graph.normal(3), graph.normal(3), *statistics).Tanh())
    printed = image_bytes(program, check(program, graph))[1]
    assert ("warning" in printed and "untrained" in printed) == warns


@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest_pixel_at_ties(program, coordinates, rounding):
    graph = Expressions(30)
    settings = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding, "axes": [3]}
    rows = {size: graph.z.part(1, 0, size).Unsqueeze([1, 2]) for size in (2, 6, 14, 22, 30)}
    pairs = [(size, target) for size in rows for target in (3, 7, 11, 19, 21, 41)]
    results = {pair: rows[pair[0]].Resize("", "", [pair[1]], **settings) for pair in pairs}
    check_results(program, graph, results, tolerance=0)
