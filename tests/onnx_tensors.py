"""Writes ONNX graphs with branches as expressions, and checks many results of one graph in one run."""

import numpy as np

from onnx_models import CPU_TOLERANCE, Graph, generate, onnx, runtime_output

END = 1 << 62  # of a slice


class Tensor:
    """A value of a graph. `x.Softmax(axis=1)` adds a node, and so does `x * 2`."""

    __array_ufunc__ = None  # so that NumPy leaves `array * x` to this class

    def __init__(self, graph, name):
        self.graph, self.name = graph, name

    def __getattr__(self, operator):
        if not operator[0].isupper():
            raise AttributeError(operator)
        return lambda *inputs, **attributes: self.graph.call(operator, self, *inputs, **attributes)

    def arithmetic(self, operator, *operands):
        numbers = [float(value) if isinstance(value, int) else value for value in operands]
        return self.graph.call(operator, *numbers)

    def __add__(self, other):
        return self.arithmetic("Add", self, other)

    def __sub__(self, other):
        return self.arithmetic("Sub", self, other)

    def __mul__(self, other):
        return self.arithmetic("Mul", self, other)

    def __truediv__(self, other):
        return self.arithmetic("Div", self, other)

    def __radd__(self, other):
        return self.arithmetic("Add", other, self)

    def __rsub__(self, other):
        return self.arithmetic("Sub", other, self)

    def __rmul__(self, other):
        return self.arithmetic("Mul", other, self)

    def __rtruediv__(self, other):
        return self.arithmetic("Div", other, self)

    def part(self, axis, start, end=END, step=1):
        return self.Slice([start], [end], [axis], [step])

    def permute(self, *order):
        return self.Transpose(perm=order)

    def cast(self, dtype):
        return self.Cast(to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def split(self, count, *inputs, **attributes):
        first = self.Split(*inputs, **attributes)
        others = [f"{first.name}.{index}" for index in range(1, count)]
        self.graph.nodes[-1].output.extend(others)
        return [first, *(Tensor(self.graph, name) for name in others)]

    def dense(self, inputs, *shape):
        size = int(np.prod(shape))
        graph = self.graph
        flat = self.Gemm(graph.normal(size, inputs, terms=inputs), graph.normal(size, terms=9), transB=1)
        return flat.Reshape([graph.images, *shape]) if len(shape) > 1 else flat

    def conv(self, inputs, outputs, kernel=3, **attributes):
        """Keeps the sides, unless the attributes say otherwise."""
        weights = self.graph.normal(outputs, inputs, kernel, kernel, terms=inputs * kernel**2)
        attributes = {"pads": [kernel // 2] * 4} | attributes
        return self.Conv(weights, self.graph.normal(outputs, terms=9), **attributes)


class Expressions(Graph):
    """`z` is the latent, and `images` stands for the batch in a Reshape."""

    def __init__(self, *shape, opset=23, **settings):
        super().__init__(*shape, opset=opset, **settings)
        self.z = Tensor(self, "z")
        self.images = -1 if self.batch == "N" else self.batch

    def call(self, operator, *inputs, **attributes):
        names = [value.name if isinstance(value, Tensor) else value for value in inputs]
        return Tensor(self, self.node(operator, *names, **attributes))

    def tensor(self, values):
        return onnx.numpy_helper.from_array(np.asarray(values, self.dtype))

    def exactly(self, values):
        """A constant that keeps its own type."""
        return self.call("Constant", value=onnx.numpy_helper.from_array(np.asarray(values)))

    def further(self, name, dtype, *shape):
        return Tensor(self, self.input(name, dtype, *shape))

    def ending_in(self, tensor):
        self.last = tensor.name
        return self

    def evaluate(self, tensor, **inputs):
        return runtime_output(self.ending_in(tensor).model().SerializeToString(), **inputs)


def check_results(program, graph, results, device="cpu", tolerance=CPU_TOLERANCE, options=()):
    """Holds each of the named tensors, whose first axis is the batch, to ONNX Runtime.

    They are joined into an image of one row. The tolerance is relative to a tensor's largest value.
    """
    latents = graph.latents()
    rows = [tensor.Flatten() for tensor in results.values()]
    expected = [graph.evaluate(row, z=latents) for row in rows]
    path = graph.ending_in(graph.call("Concat", *rows, axis=1)).save(program.folder)
    ends = np.cumsum([row.shape[1] for row in expected])
    images = generate(program, path, latents, "--image-shape", f"1,{ends[-1]},1", *options, device=device)
    found = np.split(images.reshape(len(latents), -1), ends[:-1], axis=1)
    errors = {
        name: float(np.abs(ours - theirs).max() / max(1, np.abs(theirs).max()))
        for name, ours, theirs in zip(results, found, expected, strict=True)
    }
    failed = {name: error for name, error in errors.items() if not error <= tolerance}
    assert not failed, failed
    return path
