"""Small denoisers in ONNX, and a sampler's noise and labels in NumPy, written from docs/diffusion.md."""

import math

import numpy as np
import pytest

from seeded_latents import normal, philox, seeded_latents, uniform


def words_of(seed, indices, stream, block_count):
    images, blocks = np.meshgrid(np.uint64(indices), np.arange(block_count, dtype=np.uint64), indexing="ij")
    streams = np.full_like(blocks, stream)
    words = philox(seed, (blocks, streams, images & np.uint64(0xFFFFFFFF), images >> np.uint64(32)))
    return words.reshape(len(indices), -1)


def start_noise(seed, indices, shape):
    return seeded_latents(seed, indices, math.prod(shape), "normal").reshape(-1, *shape)


def step_noise(seed, indices, step, shape):
    """`step` counts from 0."""
    size = math.prod(shape)
    return normal(uniform(words_of(seed, indices, 1 + step, -(-size // 4))[:, :size])).reshape(-1, *shape)


def random_labels(seed, indices, classes):
    return (words_of(seed, indices, 2**32 - 1, 1)[:, 0] * np.uint64(classes) >> np.uint64(32)).astype(
        np.int64
    )


def generate(program, model, *arguments, count=2, device="cpu", **settings):
    words = ["--count", count, "--dtype", "float32", "--devices", device, "-o", "samples.npy"]
    program("generate", "--model", model, *arguments, *words, **settings)
    return np.load(program.folder / "samples.npy")


class Denoiser:
    """A network of one layer, both as ONNX and in NumPy. Every input changes its output."""

    def __init__(self, shape=(4, 4, 6), outputs=None, rows=0, one_hot=False, frequency=1.0, seed=0):
        random, outputs = np.random.default_rng(seed), outputs or shape[0]
        self.shape, self.rows, self.one_hot = shape, rows, one_hot
        self.weights = np.float32(random.normal(size=(outputs, shape[0], 1, 1)) / shape[0])
        self.frequencies = np.float32(frequency * random.normal(size=(1, outputs)))
        self.table = np.float32(random.normal(size=(rows, outputs)))

    def __call__(self, x, time, labels=None):
        shift = np.sin(time * self.frequencies.astype(float))
        if self.rows:
            shift = shift + np.vstack([self.table, 0 * self.table[:1]])[labels]
        return np.tanh(np.einsum("oc,nchw->nohw", self.weights[:, :, 0, 0], x) + shift[:, :, None, None])

    def save(self, path, time="t", time_type=np.float32, named_input=None):
        """`named_input` names an input that is added to the output."""
        onnx = pytest.importorskip("onnx")
        node, float_type = onnx.helper.make_node, onnx.TensorProto.FLOAT
        inputs = {"x": (np.float32, self.shape), time: (time_type, [])}
        constants = {
            "weights": self.weights,
            "frequencies": self.frequencies,
            "last": np.int64([1]),
            "pixels": np.int64([2, 3]),
        }
        nodes = [
            node("Cast", [time], ["real"], to=float_type),
            node("Unsqueeze", ["real", "last"], ["column"]),
            node("Mul", ["column", "frequencies"], ["angles"]),
            node("Sin", ["angles"], ["waves"]),
        ]
        if self.rows:
            inputs["class_labels"] = (np.float32, [self.rows]) if self.one_hot else (np.int64, [])
            constants["table"] = self.table
            lookup = (
                ("MatMul", ["class_labels", "table"])
                if self.one_hot
                else ("Gather", ["table", "class_labels"])
            )
            nodes += [node(*lookup, ["row"]), node("Add", ["waves", "row"], ["labelled"])]
        nodes += [
            node("Unsqueeze", [nodes[-1].output[0], "pixels"], ["shift"]),
            node("Conv", ["x", "weights"], ["mixed"]),
            node("Add", ["mixed", "shift"], ["sum"]),
            node("Tanh", ["sum"], ["bounded"]),
        ]
        if named_input:
            inputs[named_input] = (np.float32, [1, 1, 1])
            nodes.append(node("Add", ["bounded", named_input], ["moved"]))
        return save_graph(path, nodes, inputs, constants)


def save_graph(path, nodes, inputs, constants):
    onnx = pytest.importorskip("onnx")
    helper = onnx.helper
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), ["n", *sides])
        for name, (kind, sides) in inputs.items()
    ]
    output = helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)
    initializers = [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "small", declared, [output], initializers)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def save_decoder(path, channels=4, seed=1):
    """Mixes the channels into three, for latents of any sides. Returns that function."""
    weights = np.float32(np.random.default_rng(seed).normal(size=(3, channels, 1, 1)) / 20)
    nodes = [pytest.importorskip("onnx").helper.make_node("Conv", ["z", "weights"], ["image"])]
    save_graph(path, nodes, {"z": (np.float32, [channels, "height", "width"])}, {"weights": weights})
    return lambda z: np.einsum("oc,nchw->nohw", weights[:, :, 0, 0], z)


def assert_close(found, expected, tolerance=1e-4):
    """`expected` has its channels first. An untrained network's samples are large, so they set the scale."""
    expected = np.asarray(expected).transpose(0, 2, 3, 1)
    assert found.shape == expected.shape
    assert expected.std() > 0.01
    error = np.abs(found - expected).max() / max(1, np.abs(expected).max())
    assert error <= tolerance, f"off by {error:.1e} of the largest value"
