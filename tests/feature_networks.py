"""Small feature networks in ONNX, and each score from its definition."""

import json

import numpy as np
import pytest

ALL_METRICS = "fid,sfid,is,kid,precision,recall"


def save_features(path, size=24, seed=0, side="free", external=False, further_outputs=True):
    """tanh of a dense layer over the image at 4 x 4, with outputs named spatial and logits."""
    onnx = pytest.importorskip("onnx")
    helper, random = onnx.helper, np.random.default_rng(seed)
    constants = {"sizes": np.int64([4, 4]), "middle": np.float32(128)}
    nodes = [
        helper.make_node("Sub", ["x", "middle"], ["centred"]),
        helper.make_node("Resize", ["centred", "", "", "sizes"], ["small"], mode="linear", axes=[2, 3]),
        helper.make_node("Flatten", ["small"], ["flat"]),
    ]
    outputs = {"pool": size} | ({"spatial": 5, "logits": 7} if further_outputs else {})
    for name, width in outputs.items():
        constants[f"{name}_weights"] = np.float32(random.normal(size=(48, width)) / 200)
        nodes.append(helper.make_node("MatMul", ["flat", f"{name}_weights"], [f"{name}_sums"]))
        nodes.append(helper.make_node("Identity" if name == "logits" else "Tanh", [f"{name}_sums"], [name]))
    shapes = {name: ["n", width] for name, width in outputs.items()}
    return save_graph(path, nodes, constants, side, shapes, save_as_external_data=external, size_threshold=99)


def save_identity(path):
    """The features are the image's bytes, with the channels last."""
    helper = pytest.importorskip("onnx").helper
    nodes = [
        helper.make_node("Transpose", ["x"], ["pixels"], perm=[0, 2, 3, 1]),
        helper.make_node("Flatten", ["pixels"], ["bytes"]),
    ]
    return save_graph(path, nodes, {}, "free", {"bytes": ["n", "size"]})


def save_graph(path, nodes, constants, side, outputs, **saving):
    onnx = pytest.importorskip("onnx")
    declare = onnx.helper.make_tensor_value_info
    sides = ["h", "w"] if side == "free" else [side, side]
    graph = onnx.helper.make_graph(
        nodes,
        "features",
        [declare("x", onnx.TensorProto.FLOAT, ["n", 3, *sides])],
        [declare(name, onnx.TensorProto.FLOAT, shape) for name, shape in outputs.items()],
        [onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=9)
    onnx.save(model, path, location="weights.data", **saving)
    return path


def run_network(path, images):
    """Every output by ONNX Runtime, in float64."""
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    outputs = session.run(None, {session.get_inputs()[0].name: np.float32(images).transpose(0, 3, 1, 2)})
    return [np.float64(output) for output in outputs]


def random_images(count, seed=0, shape=(8, 8, 3), top=256):
    return np.random.default_rng(seed).integers(0, top, (count, *shape), np.uint8)


def resized(picture, size, kind):
    """The width first, as in the Pillow of the papers. Pillow 13 takes the height first for some shapes."""
    return picture.resize((size[0], picture.height), kind).resize(size, kind)


def scores_of(program, *words):
    result = json.loads(program(*words, "--json", "--quiet").stdout)
    return result.get("scores", result)


def numbers(scores):
    return {name: scores[name] for name in ALL_METRICS.split(",") if name in scores}


def to_nine_digits(scores):
    return pytest.approx(numbers(scores), rel=1e-10, abs=0)


def fid(a, b):
    """The trace of the root is the nuclear norm of the centred rows' products, so no covariance is formed."""
    x, y = ((rows - rows.mean(0)) / np.sqrt(len(rows) - 1) for rows in (a, b))
    root = np.linalg.norm(np.linalg.qr(x, "r") @ np.linalg.qr(y, "r").T, "nuc")
    return np.sum((a.mean(0) - b.mean(0)) ** 2) + np.sum(x * x) + np.sum(y * y) - 2 * root


def inception_score(logits):
    p = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    return np.exp(np.mean(np.sum(p * np.log(p / p.mean(0)), 1)))


def kid(a, b):
    xx, yy, xy = ((u @ v.T / a.shape[1] + 1) ** 3 for u, v in ((a, a), (b, b), (a, b)))
    return sum((k.sum() - k.trace()) / (k.size - len(k)) for k in (xx, yy)) - 2 * xy.mean()


def share_inside(queries, members):
    radii = np.array([np.sort(((members - row) ** 2).sum(1))[3] for row in members])
    return np.mean([np.any(((members - row) ** 2).sum(1) <= radii) for row in queries])
