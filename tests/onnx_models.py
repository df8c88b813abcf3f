"""Builds small ONNX graphs, and runs them through the program and through ONNX Runtime."""

import json

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

TOLERANCE = 3e-4  # the promise of a GPU's default precision
CPU_TOLERANCE = 2e-5


class Graph:
    """A chain of nodes. `add` feeds the newest value to an operator; arrays as inputs become constants."""

    def __init__(self, *shape, opset=18, seed=0, batch="N", dtype=np.float32):
        self.random = np.random.default_rng(seed)
        self.opset, self.batch, self.dtype = opset, batch, dtype
        self.nodes, self.constants, self.inputs = [], [], []
        self.latent_shape = shape
        self.last = self.input("z", dtype, *shape)

    def input(self, name, dtype, *shape):
        kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(onnx.helper.make_tensor_value_info(name, kind, [self.batch, *shape]))
        return name

    def name_of(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(self.dtype)
        self.constants.append(onnx.numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, operator, *inputs, **attributes):
        """A node beside the chain. Returns the name of its output."""
        output = f"v{len(self.nodes)}"
        names = [self.name_of(value) for value in inputs]
        self.nodes.append(onnx.helper.make_node(operator, names, [output], **attributes))
        return output

    def add(self, operator, *inputs, **attributes):
        self.last = self.node(operator, self.last, *inputs, **attributes)
        return self

    def normal(self, *shape, terms=1):
        return self.random.normal(size=shape) / np.sqrt(terms)

    def dense(self, inputs, *shape):
        """A dense layer, reshaped unless `shape` has one side."""
        size = int(np.prod(shape))
        self.add("Gemm", self.normal(size, inputs, terms=inputs), self.normal(size, terms=9), transB=1)
        batch = -1 if self.batch == "N" else self.batch
        return self.add("Reshape", [batch, *shape]) if len(shape) > 1 else self

    def conv(self, inputs, outputs, kernel=(3, 3), group=1, **attributes):
        weights = self.normal(outputs, inputs // group, *kernel, terms=inputs // group * np.prod(kernel))
        return self.add("Conv", weights, self.normal(outputs, terms=9), group=group, **attributes)

    def tconv(self, inputs, outputs, kernel=(4, 4), group=1, **attributes):
        weights = self.normal(inputs, outputs // group, *kernel, terms=inputs // group * np.prod(kernel) / 2)
        return self.add("ConvTranspose", weights, self.normal(outputs, terms=9), group=group, **attributes)

    def batch_norm(self, channels, **attributes):
        scale, shift, mean = (self.normal(channels, terms=terms) for terms in (1, 9, 9))
        variance = self.random.uniform(0.5, 2, channels)
        return self.add("BatchNormalization", scale, shift, mean, variance, **attributes)

    def model(self):
        output = onnx.helper.make_empty_tensor_value_info(self.last)
        graph = onnx.helper.make_graph(self.nodes, "generator", self.inputs, [output], self.constants)
        domains = {node.domain: 1 for node in self.nodes} | {"": self.opset}
        opsets = [onnx.helper.make_opsetid(*entry) for entry in domains.items()]
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def save(self, folder, **settings):
        onnx.save(self.model(), folder / "model.onnx", **settings)
        return folder / "model.onnx"

    def latents(self, count=3):
        count = count if self.batch == "N" else self.batch
        return self.random.normal(size=(count, *self.latent_shape)).astype(self.dtype)


def runtime_output(model, **inputs):
    """ONNX Runtime's answer, with the graph as it is written. `model` is a path or bytes."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return session.run(None, inputs)[0]


def generate(program, path, latents, *options, device="cpu", labels=None):
    """The program's float32 images."""
    np.save(program.folder / "latents.npy", latents.reshape(len(latents), -1).astype(np.float32))
    if labels is not None:
        np.save(program.folder / "labels.npy", np.asarray(labels, np.int64).ravel())
        options += ("--labels", "labels.npy")
    settings = ["--latents", "latents.npy", "--devices", device, "--dtype", "float32", "-o", "images.npy"]
    program("generate", "--model", path, *settings, *options)
    return np.load(program.folder / "images.npy")


def inspect(program, path, *options, device="cpu"):
    return json.loads(program("inspect", path, "--devices", device, "--json", *options).stdout)


def kinds(program, path, *options):
    return [layer["kind"] for layer in inspect(program, path, *options)["layers"]]


def assert_close(images, expected, channels_first=True, tolerance=TOLERANCE):
    """Absolute for images within [-1, 1], and relative to the largest value for others."""
    expected = expected.transpose(0, 2, 3, 1) if channels_first else expected
    assert images.shape == expected.shape
    assert np.abs(images - expected).max() <= tolerance * max(1, np.abs(expected).max())


def check(program, graph, device="cpu", channels_first=True):
    """Holds the program to ONNX Runtime on this graph. Returns the file."""
    path = graph.save(program.folder)
    latents = graph.latents()
    images = generate(program, path, latents, device=device)
    tolerance = CPU_TOLERANCE if device == "cpu" else TOLERANCE
    assert_close(images, runtime_output(path, z=latents), channels_first, tolerance)
    return path
