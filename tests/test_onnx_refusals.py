"""What cannot be run is refused before any work, in one line that says where and why."""

import numpy as np
import pytest

from onnx_models import Graph, onnx
from onnx_tensors import END, Expressions


def feature_map():
    return Graph(6).dense(6, 4, 5, 5)


def huge_constant():
    graph = feature_map()
    return graph.add("Add", graph.node("ConstantOfShape", [1 << 14, 1 << 14]))


def large_weights_with_infinity():
    weights = np.zeros((300, 300))
    weights[299, 298] = np.inf
    return Graph(300).add("MatMul", weights).add("Reshape", [-1, 3, 10, 10])


def filter_of_many_channels():
    graph = Graph(6).dense(6, 1, 1, 1).add("Expand", [1, 1 << 26, 1, 1])
    return graph.add("Reshape", [-1, 1, 1, 1]).add("Conv", np.ones((1, 1, 4, 4)), pads=[2, 2, 1, 1])


REFUSALS = {
    "unknown operator": (lambda: feature_map().add("Hardmax"), ["node 2", "Hardmax", "docs/your-model.md"]),
    "other domain": (lambda: feature_map().add("Relu", domain="com.example"), ["node 2", "com.example"]),
    "unknown attribute": (lambda: feature_map().add("Relu", ceiling=6), ["node 2", "Relu", "ceiling"]),
    "training": (
        lambda: feature_map().batch_norm(4, training_mode=1),
        ["BatchNormalization", "training_mode"],
    ),
    "dropout": (lambda: feature_map().add("Dropout", 0.5, True), ["Dropout", "training_mode"]),
    "resize mode": (
        lambda: feature_map().add("Resize", "", "", [1, 4, 9, 9], mode="lanczos"),
        ["Resize", "mode", "lanczos"],
    ),
    "channels": (lambda: feature_map().conv(5, 3), ["Conv", "[3, 5, 3, 3]", "[1, 4, 5, 5]"]),
    "stride": (lambda: feature_map().conv(4, 3, strides=[0, 1]), ["Conv", "strides", "[0, 1]"]),
    "no output left": (lambda: feature_map().conv(4, 3, (7, 7)), ["Conv", "0x0x3"]),
    "no slice left": (
        lambda: Graph(6).dense(6, 1, 2, 5, 5).add("Conv", np.ones((1, 1, 3, 1, 1))),
        ["Conv", "0x1x1"],
    ),
    "sampling mode": (
        lambda: Graph(6, batch=1).dense(6, 4, 5, 5).add("GridSample", np.zeros((1, 2, 2, 2)), mode="lanczos"),
        ["GridSample", "mode", "lanczos"],
    ),
    "too many batch_dims": (
        lambda: feature_map().add("GatherND", [[0]], batch_dims=2),
        ["GatherND", "batch_dims is 2"],
    ),
    "unlike batch_dims": (
        lambda: feature_map().add("GatherND", [[[0], [1]]], batch_dims=2),
        ["GatherND", "[1, 4, 5, 5]", "[1, 2, 1]"],
    ),
    "patches": (
        lambda: Graph(6, opset=18).dense(6, 4, 5).add("Col2Im", [4, 4], [2, 2]),
        ["Col2Im", "[1, 4, 5]"],
    ),
    "block of many sides": (
        lambda: Graph(6, opset=18).dense(6, 4, 5).add("Col2Im", [4, 4], [1] * 12),
        ["Col2Im", "two sides"],
    ),
    "reshape": (lambda: feature_map().add("Reshape", [-1, 7, 7]), ["Reshape", "100 values"]),
    "nan": (lambda: feature_map().add("Mul", [np.nan]), ["Mul", "nan", "finite"]),
    "infinity in large weights": (large_weights_with_infinity, ["weights"]),
    "overflow": (lambda: feature_map().add("Mul", [1e30]).add("Mul", [1e30]), ["overflow"]),
    "cast": (lambda: feature_map().add("Cast", to=onnx.TensorProto.STRING), ["Cast", "string"]),
    "many channels": (lambda: Graph(6).dense(6, 5, 5, 5), ["1 to 4 channels"]),
    "symbolic latent": (lambda: Graph("Z").add("Relu"), ["input 'z'", "[N, Z]", "fixed sizes"]),
    "old opset": (lambda: Graph(6, opset=5).add("Relu"), ["opset 5"]),
    "huge map": (lambda: feature_map().add("Resize", "", "", [1, 4, 40000, 40000]), ["Resize", "limit"]),
    "filter of many channels": (filter_of_many_channels, ["Conv", "limit"]),
    "huge constant": (huge_constant, ["ConstantOfShape", "limit"]),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_graph_is_refused(program, tmp_path, name):
    build, words = REFUSALS[name]
    line = program.fails("generate", "--model", build().save(tmp_path), "--count", 1, "-o", "a.npy")
    assert all(word in line for word in ["model.onnx", *words]), line
    assert not (tmp_path / "a.npy").exists()


def test_every_unsupported_operator_is_listed_at_once(program, tmp_path):
    graph = feature_map().add("Hardmax").add("LRN", size=3).add("Hardmax").add("Blur", domain="com.example")
    graph.node("NonZero", "z")  # the image does not depend on it
    line = program.fails("inspect", graph.save(tmp_path))
    assert "Hardmax (node 2 and 1 more), LRN (node 3), com.example.Blur (node 5);" in line


MIXING = {
    "ReduceMean": lambda x: x - x.ReduceMean([0]),
    "ReduceMax": lambda x: x / x.ReduceMax(),
    "Softmax": lambda x: x.Softmax(axis=0),
    "CumSum": lambda x: x.CumSum(np.int64(0)),
    "Slice": lambda x: x.part(0, -1, -END, -1),
    "Gather": lambda x: x.Gather([1, 0]),
    "MatMul": lambda x: x.Flatten().MatMul(x.Flatten().permute(1, 0)).MatMul(x.Flatten()),
    "Einsum": lambda x: x.Einsum(x, equation="achw,bchw->achw"),
    "Add": lambda x: x + x.permute(1, 0, 2, 3).Reshape(x.Shape()),
    "MaxPool": lambda x: x.permute(2, 1, 0, 3).MaxPool(kernel_shape=[2, 1], pads=[1, 0, 0, 0]),
    "GridSample": lambda x: x.permute(1, 0, 2, 3).GridSample(np.zeros((3, 1, 1, 2))),
    "LayerNormalization": lambda x: x.LayerNormalization(np.ones(5), axis=0),
}


@pytest.mark.parametrize("batch", ["N", 2])
@pytest.mark.parametrize("operator", MIXING)
def test_graph_that_mixes_its_images_is_refused(program, tmp_path, operator, batch):
    graph = Expressions(6, batch=batch)
    path = graph.ending_in(MIXING[operator](graph.z.dense(6, 3, 5, 5))).save(tmp_path)
    line = program.fails("inspect", path)
    assert "mixes the images" in line
    assert f"({operator})" in line or (operator == "Add" and "(Reshape)" in line)


@pytest.mark.parametrize("indices", [[[1, 0], [0, 0]], [[0, 0], [1, 2]]], ids=["swapped", "unlike"])
def test_assignment_that_differs_between_images_is_refused(program, tmp_path, indices):
    graph = Expressions(6, batch=2)
    x = graph.z.dense(6, 3, 5, 5)
    path = graph.ending_in(x.ScatterND(indices, x.ReduceMax([1], keepdims=0))).save(tmp_path)
    assert "(ScatterND): it mixes the images" in program.fails("inspect", path)


def test_computed_indices_that_float32_would_round_are_refused(program, tmp_path):
    graph = Expressions(2, batch=1)
    picked = graph.z.part(1, 0, 1).Expand([4097, 4097]).GatherND(graph.z.cast(np.int64))
    assert "16785409 rows" in program.fails("inspect", graph.ending_in(picked).save(tmp_path))


def test_truncated_file(program, tmp_path):
    path = feature_map().save(tmp_path)
    whole = path.read_bytes()
    for size in (5, 40, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        assert "truncated" in program.fails("inspect", path)


def test_tensor_that_claims_more_than_it_holds(program, tmp_path):
    graph = feature_map()
    graph.constants[0].dims[0] = 1 << 26
    assert "holds 2400 bytes" in program.fails("inspect", graph.save(tmp_path))


@pytest.fixture
def external(tmp_path):
    """A model in a folder of its own, with its weights beside it."""
    (tmp_path / "folder").mkdir()
    path = feature_map().save(tmp_path / "folder", save_as_external_data=True, location="model.onnx.data")
    return path, path.with_name("model.onnx.data")


def test_external_data_left_behind_or_cut_short(program, external):
    path, data = external
    program("inspect", path)
    data.write_bytes(data.read_bytes()[:-1])
    assert "model.onnx.data has 2399 bytes" in program.fails("inspect", path)
    data.unlink()
    assert "model.onnx.data: No such file" in program.fails("inspect", path)


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_outside_the_folder(program, tmp_path, external, way):
    path, data = external
    outside = data.rename(tmp_path / "weights")
    data.symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    locations = {"parent": "../weights", "absolute": str(outside), "link": data.name}
    model.graph.initializer[0].external_data[0].value = locations[way]
    path.write_bytes(model.SerializeToString())
    assert "within the model's folder" in program.fails("inspect", path)


def test_model_and_data_may_both_be_links_into_a_download_cache(program, tmp_path, external):
    (tmp_path / "blobs").mkdir()
    for number, file in enumerate(external):
        file.symlink_to(file.rename(tmp_path / "blobs" / str(number)))
    assert "dense" in program("inspect", external[0]).stdout
