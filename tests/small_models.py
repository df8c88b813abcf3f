"""One-layer generators in ONNX, for tests that need many images quickly, and readers for their outputs."""

import io
import tarfile

import numpy as np
import pytest
from PIL import Image


def save_model(path, shape=(6, 10, 3), latent_size=8, classes=0, seed=0):
    """Writes tanh(z W) as an image of (height, width, channels). Returns the arguments that choose it."""
    onnx = pytest.importorskip("onnx")
    helper, random = onnx.helper, np.random.default_rng(seed)
    height, width, channels = shape
    inputs = [helper.make_tensor_value_info("z", onnx.TensorProto.FLOAT, ["n", latent_size])]
    joined = latent_size + (2 if classes else 0)
    constants = {
        "weights": np.float32(random.normal(size=(joined, height * width * channels)) / joined**0.5),
        "shape": np.int64([-1, channels, height, width]),
    }
    nodes = []
    if classes:
        inputs.append(helper.make_tensor_value_info("label", onnx.TensorProto.INT64, ["n"]))
        constants["table"] = np.float32(random.normal(size=(classes, 2)))
        nodes.append(helper.make_node("Gather", ["table", "label"], ["row"]))
        nodes.append(helper.make_node("Concat", ["z", "row"], ["joined"], axis=1))
    nodes.append(helper.make_node("MatMul", ["joined" if classes else "z", "weights"], ["sums"]))
    nodes.append(helper.make_node("Tanh", ["sums"], ["flat"]))
    nodes.append(helper.make_node("Reshape", ["flat", "shape"], ["image"]))
    output = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["n", channels, height, width])
    initializers = [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "small", inputs, [output], initializers)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return ["generate", "--devices", "cpu", "--model", path]


def read_picture(file):
    """As (height, width, channels)."""
    with Image.open(file) as picture:
        return np.atleast_3d(np.asarray(picture))


def read_tar(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def decode_pngs(contents):
    return np.stack([read_picture(io.BytesIO(content)) for content in contents])


def visible(tree):
    return {name: content for name, content in tree.items() if "/." not in f"/{name}"}


def read_tree(folder):
    """Every file under the folder, hidden ones too, and None for each folder."""
    return {
        str(path.relative_to(folder)): None if path.is_dir() else path.read_bytes()
        for path in folder.rglob("*")
    }
