"""The forms that exporters write: each must give the right images, from as few layers as it can."""

import numpy as np
import pytest

import course_network
from conftest import ROOT
from onnx_models import Graph, assert_close, check, generate, inspect, kinds, onnx, runtime_output

UP = {"strides": [2, 2], "pads": [1, 1, 1, 1]}
TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]


def dcgan(graph, inputs=6):
    return graph.dense(inputs, 32, 3, 4).batch_norm(32).add("Relu").tconv(32, 3, **UP).add("Tanh")


def keras_same_padding(graph):
    graph.add("MatMul", graph.normal(6, 3 * 4 * 32, terms=6)).add("Relu").add("Reshape", [0, 3, 4, 32])
    graph.add("Transpose", perm=TO_NCHW).tconv(32, 3, (5, 5), strides=[2, 2])
    graph.add("Slice", [1], [-2], [2]).add("Slice", [1], [-2], [3]).add("Transpose", perm=TO_NHWC)
    for name in ("Add", "Sub", "Mul", "Add"):
        graph.add(name, graph.normal(1, 1, 1, 3))
    return graph.add("Tanh").add("Transpose", perm=TO_NCHW)


def upsampled_by_expand(graph):
    graph.dense(6, 3, 4, 8).add("Relu")
    graph.add("Unsqueeze", [2]).add("Expand", [1, 1, 2, 1, 1]).add("Reshape", [-1, 6, 4, 8])
    graph.add("Unsqueeze", [3]).add("Tile", [1, 1, 1, 2, 1]).add("Reshape", [-1, 6, 8, 8])
    return graph.add("Transpose", perm=TO_NCHW).conv(8, 1, pads=[1] * 4).add("Sigmoid")


def computed_shape(graph):
    batch = graph.node("Unsqueeze", graph.node("Gather", graph.node("Shape", "z"), np.int64(0)), [0])
    sides = graph.node(
        "Cast", graph.node("Floor", graph.node("Sqrt", [26.0, 37.0])), to=onnx.TensorProto.INT64
    )
    channels = graph.node("Div", [60], graph.node("ReduceProd", sides))
    return graph.dense(6, 60).add("Reshape", graph.node("Concat", batch, channels, sides, axis=0))


def normalised_weights(graph):
    """What weight normalisation and spectral normalisation leave in a graph."""
    weights = graph.name_of(graph.normal(50, 6))
    unit = graph.node("Div", weights, graph.node("ReduceL2", weights, [1]))
    sigma = graph.node("MatMul", graph.normal(50), graph.node("MatMul", unit, graph.normal(6)))
    return graph.add("Gemm", graph.node("Div", unit, sigma), transB=1).add("Reshape", [-1, 2, 5, 5])


def group_norm(graph):
    graph.dense(6, 4, 6, 5).add("Reshape", [0, 2, -1]).add("InstanceNormalization", np.ones(2), np.zeros(2))
    return graph.add("Reshape", [-1, 4, 6, 5]).add("Mul", graph.normal(4, 1, 1))


FORMS = {
    "batch norm after the reshape": (dcgan, ["dense", "tconv"]),
    "keras same padding": (keras_same_padding, ["dense", "tconv"]),
    "upsampling by expand and tile": (upsampled_by_expand, ["dense", "tconv"]),
    "computed shape": (computed_shape, ["dense"]),
    "normalised weights": (normalised_weights, ["dense"]),
    "group norm": (group_norm, ["dense", "group_norm", "elementwise", "gather"]),
    "transposed convolution of one pixel": (
        lambda g: g.add("Reshape", [-1, 6, 1, 1]).tconv(6, 8).batch_norm(8).add("Relu").tconv(8, 1, **UP),
        ["dense", "tconv"],
    ),
    "batch norm between an activation and a dense layer": (
        lambda g: g.dense(6, 9).add("LeakyRelu").batch_norm(9).add("Dropout").dense(9, 1, 5, 6),
        ["dense", "dense"],
    ),
    "batch norm between an activation and a convolution": (
        lambda g: g.dense(6, 8, 3, 3).add("Relu").batch_norm(8).tconv(8, 3, **UP),
        ["dense", "affine", "tconv"],
    ),
    "dense layer on a slice": (
        lambda g: g.dense(6, 20).add("Relu").add("Slice", [3], [8], [1]).dense(5, 1, 5, 6),
        ["dense", "gather", "dense"],
    ),
    "gemm with factors": (
        lambda g: g.add("Gemm", g.normal(6, 25), [0.5], alpha=0.3, beta=2.0).add("Reshape", [-1, 1, 5, 5]),
        ["dense"],
    ),
    "dense layer on each pixel": (
        lambda g: (
            g.dense(6, 5, 6, 7).add("Relu").add("MatMul", g.normal(7, 3)).add("Transpose", perm=TO_NCHW)
        ),
        ["dense", "conv"],
    ),
    "clip, prelu and a mirror": (
        lambda g: (
            g.dense(6, 1, 5, 5)
            .add("PRelu", [0.3])
            .add("Neg")
            .add("Clip", -0.5, 0.25)
            .add("Slice", [-1], [-9], [3], [-1])
        ),
        ["dense", "resize"],
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_form(program, device, name):
    build, layers = FORMS[name]
    assert kinds(program, check(program, build(Graph(6)), device)) == layers


@pytest.mark.parametrize("opset", [9, 10, 11, 13, 20])
def test_operators_whose_attributes_became_inputs(program, opset):
    graph = Graph(6, opset=opset).dense(6, 5, 7)
    graph.add("Unsqueeze", axes=[1]) if opset < 13 else graph.add("Unsqueeze", [1])
    if opset == 9:
        graph.add("Slice", starts=[1], ends=[99], axes=[3]).add(
            "Upsample", [1.0, 1.0, 2.0, 1.5], mode="linear"
        )
    else:
        unused = [] if opset == 10 else [np.zeros(0)]
        graph.add("Slice", [1], [99], [3]).add("Resize", *unused, [1.0, 1.0, 2.0, 1.5], mode="linear")
    check(program, graph)


@pytest.mark.parametrize("layer", ["conv", "tconv"])
def test_attributes_that_pytorch_wrote_for_one_axis_hold_for_both(program, layer):
    def network(axes, pads=(1, 1)):
        figures = {"pads": pads * axes, "strides": [2] * axes, "dilations": [2] * axes}
        figures |= {"output_padding": [1] * axes} if layer == "tconv" else {}
        return getattr(Graph(6).dense(6, 4, 9, 8), layer)(4, 3, **figures)

    latents = network(2).latents()
    expected = runtime_output(network(2).save(program.folder), z=latents)
    assert_close(generate(program, network(1).save(program.folder), latents), expected)
    assert "attribute pads is" in program.fails("inspect", network(1, (1, 0)).save(program.folder))


@pytest.mark.parametrize("batch", [1, 128])
def test_fixed_batch_runs_at_any_batch(program, batch):
    graph = dcgan(Graph(6, batch=batch)).add("Resize", "", "", [batch, 3, 7, 9])
    path = graph.save(program.folder)
    latents = np.concatenate([graph.latents() for _ in range(3)])
    expected = np.concatenate([runtime_output(path, z=part) for part in np.split(latents, 3)])
    assert_close(generate(program, path, latents[1:]), expected[1:])


def test_float16_weights_are_computed_in_float32(program):
    half = dcgan(Graph(6, dtype=np.float16))
    latents = half.latents()
    widened = dcgan(Graph(6)).model()
    for wide, narrow in zip(widened.graph.initializer, half.constants, strict=True):
        values = onnx.numpy_helper.to_array(narrow)
        if values.dtype == np.float16:
            wide.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float32), wide.name))
    expected = runtime_output(widened.SerializeToString(), z=latents.astype(np.float32))
    assert_close(generate(program, half.save(program.folder), latents), expected, tolerance=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_every_way_of_storing_weights_gives_the_same_bytes(program, tmp_path, dtype):
    graph = dcgan(Graph(6, dtype=dtype))
    latents = graph.latents()
    expected = generate(program, graph.save(tmp_path), latents)
    folder = tmp_path / "elsewhere"
    folder.mkdir()
    for one_file in (True, False):
        path = graph.save(
            folder, save_as_external_data=True, all_tensors_to_one_file=one_file, size_threshold=64
        )
        assert path.stat().st_size < 2000
        assert np.array_equal(generate(program, path, latents), expected)
    for tensor in graph.constants:
        values = onnx.numpy_helper.to_array(tensor)
        tensor.CopyFrom(onnx.helper.make_tensor(tensor.name, tensor.data_type, values.shape, values.ravel()))
    assert np.array_equal(generate(program, graph.save(tmp_path), latents), expected)


def embedded(graph):
    graph.add("Concat", graph.node("Gather", graph.normal(5, 4), graph.input("y", np.int64)), axis=-1)
    return dcgan(graph, 10)


def one_hot_before_the_latent(graph):
    vector = graph.node("OneHot", graph.input("y", np.int64), np.int64(5), [0.0, 1.0])
    graph.last = graph.node("Concat", vector, "z", axis=1)
    return dcgan(graph, 11)


def one_hot_vector_as_first_input(graph):
    graph.add("Concat", graph.input("y", np.float32, 5), axis=1).inputs.reverse()
    return dcgan(graph, 11)


def label_through_its_own_layers(graph):
    number = graph.node("Cast", graph.input("y", np.float32, 1), to=onnx.TensorProto.INT64)
    wrapped = graph.node("Where", graph.node("Less", number, [0]), graph.node("Add", number, [5]), number)
    row = graph.node("Flatten", graph.node("Gather", graph.normal(5, 4), wrapped))
    graph.add("Concat", graph.node("Tanh", graph.node("MatMul", row, graph.normal(4, 3))), axis=1)
    return dcgan(graph, 9)


def label_as_a_channel(graph):
    row = graph.node("Gather", graph.normal(5, 4), graph.input("y", np.int64))
    plane = graph.node("Reshape", graph.node("MatMul", row, graph.normal(4, 12)), [-1, 1, 3, 4])
    graph.dense(6, 8, 3, 4).add("LeakyRelu", alpha=0.2).add("Concat", plane, axis=1)
    return graph.tconv(9, 1, **UP).add("Tanh")


def label_times_the_latent(graph):
    return dcgan(graph.add("Mul", graph.node("Gather", graph.normal(5, 6), graph.input("y", np.int64))))


def part_of_a_label_times_the_latent(graph):
    row = graph.node("Gather", graph.normal(5, 4), graph.input("y", np.int64))
    part = graph.node("Slice", graph.node("MatMul", row, graph.normal(4, 9)), [7], [1], [1], [-1])
    graph.last = graph.node("Mul", part, "z")
    return dcgan(graph)


LABELS = np.array([4, 0, 2, 2, 1, 3])


@pytest.mark.parametrize(
    ("build", "label_input"),
    [
        (embedded, LABELS),
        (one_hot_before_the_latent, LABELS),
        (one_hot_vector_as_first_input, np.eye(5, dtype=np.float32)[LABELS]),
        (label_through_its_own_layers, LABELS.astype(np.float32)[:, None]),
        (label_as_a_channel, LABELS),
        (label_times_the_latent, LABELS),
        (part_of_a_label_times_the_latent, LABELS),
    ],
)
def test_label(program, device, build, label_input):
    graph = build(Graph(6))
    path = graph.save(program.folder)
    latents = graph.latents(len(LABELS))
    images = generate(program, path, latents, device=device, labels=LABELS)
    assert_close(images, runtime_output(path, z=latents, y=label_input))
    found = inspect(program, path)
    layers = 4 if build is label_as_a_channel else 2
    assert (found["latent_size"], found["classes"], len(found["layers"])) == (6, 5, layers)


@pytest.mark.parametrize("shape", [(5, 6, 3), (3, 5, 6), (9, 10, 1)])
def test_flat_output_takes_the_stated_shape(program, device, shape):
    graph = Graph(6).dense(6, 90).add("Tanh")
    path, latents = graph.save(program.folder), graph.latents()
    option = ("--image-shape", ",".join(map(str, shape)))
    images = generate(program, path, latents, *option, device=device)
    assert_close(images, runtime_output(path, z=latents).reshape(-1, *shape), channels_first=shape[0] == 3)
    assert kinds(program, path, *option) == ["dense"]


@pytest.mark.parametrize("shapes", [("5,6,3", "3,5,6"), ("3,5,6", "5,6,3")])
def test_resuming_refuses_the_other_order_of_a_flat_output(program, tmp_path, shapes):
    path = Graph(6).dense(6, 90).add("Tanh").save(tmp_path)
    run = ["generate", "--model", path, "--shard-size", 2, "--resume", "-o", "%d.npy", "--image-shape"]
    program(*run, shapes[0], "--count", 2)
    assert "flat-output" in program.fails(*run, shapes[1], "--count", 4)
    (tmp_path / "npy.manifest.json").unlink()
    assert "other settings" in program.fails(*run, shapes[1], "--count", 4)


def test_flat_output_needs_a_shape_that_fits(program):
    path = Graph(6).dense(6, 150).save(program.folder)
    assert "--image-shape" in program.fails("generate", "--model", path, "--count", 1, "-o", "a.npy")
    assert "1,1,150" in program.fails("inspect", path, "--image-shape", "5,5,3")
    assert "1 to 4 channels" in program.fails("inspect", path, "--image-shape", "5,5,6")


@pytest.mark.parametrize(
    ("ending", "options", "low", "high"),
    [
        (lambda g: g.add("Tanh"), (), -1, 1),
        (lambda g: g.add("Sigmoid"), (), 0, 1),
        (lambda g: g.add("Tanh").add("Add", 1.0).add("Mul", 127.5), (), 0, 255),
        (lambda g: g, ("--range", "-2,3"), -2, 3),
    ],
)
def test_bytes_span_the_range_and_floats_are_the_models_own(program, ending, options, low, high):
    graph = ending(Graph(6).dense(6, 1, 9, 9))
    path, latents = graph.save(program.folder), graph.latents()
    values = generate(program, path, latents)
    assert_close(values, runtime_output(path, z=latents))
    program("generate", "--model", path, "--latents", "latents.npy", "-o", "bytes.npy", *options)
    levels = np.clip((values - low) / (high - low) * 255, 0, 255)
    assert np.abs(np.load(program.folder / "bytes.npy") - levels).max() <= 0.501


def test_bundled_network_as_onnx_has_the_course_files_layers_and_images(program, device):
    course = ROOT / "data/network.bin"
    arrays = course_network.read(course)
    graph = Graph(100).add("Gemm", arrays["weights0"], arrays["bias0"]).add("Reshape", [-1, 4, 4, 512])
    graph.add("Transpose", perm=TO_NCHW)
    for layer in range(4):
        graph.add(
            "BatchNormalization",
            *(arrays[f"{name}{layer}"] for name in ("gamma", "beta", "mean", "variance")),
        )
        weights = arrays[f"weights{layer + 1}"].transpose(3, 2, 0, 1)
        graph.add("Relu").add("ConvTranspose", weights, arrays[f"bias{layer + 1}"], **UP)
        graph.add("Slice", [0, 0], [-1, -1], [2, 3])
    path = graph.add("Tanh").save(program.folder)
    # The reason for a kernel quotes the probe, whose latents follow each model's own distribution.
    from_onnx, from_course = (
        [layer | {"reason": ""} for layer in inspect(program, model, device=device)["layers"]]
        for model in (path, course)
    )
    assert from_onnx == from_course
    latents = np.clip(graph.latents(), -1, 1)
    images = [generate(program, model, latents, device=device) for model in (path, course)]
    assert_close(*images, channels_first=False)
