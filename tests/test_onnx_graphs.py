"""Every operator and pattern, and seeded random graphs with branches, against ONNX Runtime."""

import os

import numpy as np
import pytest

from onnx_models import TOLERANCE
from onnx_operator_cases import FAMILIES, MAP, modulated
from onnx_tensors import END, Expressions, check_results
from test_gpu import compute_capability

GRAPHS = int(os.environ.get("FACEGEN_GRAPHS", "60"))
GPU_GRAPHS = 16
ACTIVATIONS = ["Relu", "LeakyRelu", "Tanh", "Sigmoid", "Gelu", "Mish", "Sin", "Abs", "Neg", "Clip", "silu"]


def check_family(program, family, batch, device="cpu", **settings):
    graph = Expressions(8, batch=batch)
    x, y = graph.z.dense(8, *MAP), graph.z.dense(8, *MAP).conv(6, 6)
    check_results(program, graph, family(graph, x, y), device, **settings)


@pytest.mark.parametrize("family", FAMILIES)
def test_operators(program, device, family):
    """A GPU's default keeps only the promise, which would let a slightly wrong formula pass."""
    batch = 2 if family is modulated else "N"
    if device == "cpu":
        check_family(program, family, batch)
        return
    check_family(program, family, batch, device, tolerance=TOLERANCE)
    closest = ["--kernels", "split" if compute_capability() == 9 else "fp32"]
    check_family(program, family, batch, device, options=closest)


@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize("family", FAMILIES)
def test_operators_at_a_fixed_batch(program, family, batch):
    check_family(program, family, batch)


def test_global_norm_pool(program):
    graph = Expressions(8, opset=18)  # ONNX Runtime lacks the later form
    check_results(program, graph, {"norm": graph.z.dense(8, *MAP).GlobalLpPool(p=3)})


class RandomGraph(Expressions):
    """Each step makes a map of N x C x H x W from earlier ones. No step magnifies an error much."""

    def __init__(self, seed):
        super().__init__(7, seed=seed, batch=["N", 1, 2][seed % 3])
        self.shapes, self.used = {}, set()
        self.probe = self.latents()
        for _ in range(2):
            self.keep(self.z.dense(7, self.channels(), self.number(1, 7), self.number(1, 7)))

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def channels(self):
        return self.pick(1, 2, 3, 5, 6, 8, 16, 32, 33)

    def keep(self, tensor):
        values = self.evaluate(tensor, z=self.probe)
        if values[0].size <= 6000:
            self.shapes[tensor.Tanh() if np.abs(values).max() > 8 else tensor] = values.shape[1:]

    def earlier(self, among=0):
        tensor = self.pick(*list(self.shapes)[-among:])
        self.used.add(tensor)
        return tensor, self.shapes[tensor]

    def fitted(self, shape):
        """An earlier map, brought to this shape."""
        x, own = self.earlier()
        if own[0] != shape[0]:
            sliced = own[0] > shape[0] and self.pick(True, False)
            x = x.part(1, -shape[0]) if sliced else x.conv(own[0], shape[0], self.pick(1, 3))
        for axis in (2, 3):
            has, wants = own[axis - 1], shape[axis - 1]
            if has != wants and self.pick(True, False):
                x = x.Resize("", "", [wants], axes=[axis], mode=self.pick("nearest", "linear"))
            elif has > wants:
                x = x.ReduceMean([axis]) if wants == 1 else x.part(axis, 0, wants)
            elif has < wants:
                x = x.Pad([wants - has, 0], "", [axis], mode=self.pick("constant", "edge"))
        return x

    def combine(self, x, shape):
        narrow = [self.pick(side, 1) for side in shape]
        other = self.fitted(self.pick(shape, shape, (shape[0], 1, 1), narrow))
        a, b = self.pick((x, other), (other, x))
        name = self.pick("Add", "Add", "Mul", "Mul", "Sub", "Min", "Max", "Div", "Where")
        if name == "Where":
            return self.call(name, self.normal(*narrow) > 0, a, b)
        return self.call(name, a, b.Abs() + 1 if name == "Div" else b)

    def with_constant(self, x, shape):
        constant = self.normal(*self.pick((), (shape[0], 1, 1), [self.pick(side, 1) for side in shape]))
        return self.call(self.pick("Add", "Mul", "Sub"), *self.pick((x, constant), (constant, x)))

    def activate(self, x, shape):
        name = self.pick(*ACTIVATIONS)
        return x * x.Sigmoid() if name == "silu" else self.call(name, x, *[-0.4, 0.9] * (name == "Clip"))

    def convolve(self, x, shape):
        outputs = self.pick(shape[0], self.channels())
        if self.pick(True, True, False):
            return x.conv(shape[0], outputs, self.pick(1, 3), strides=self.pick([1, 1], [1, 1], [2, 1]))
        kernel = self.number(3, 4)
        weights = self.normal(shape[0], outputs, kernel, kernel, terms=4 * shape[0])
        return x.ConvTranspose(weights, strides=[2, 2], pads=[self.number(0, 1)] * 4)

    def blur(self, x, shape):
        taps = np.outer(self.normal(self.number(2, 4), terms=2), self.normal(3, terms=2))
        return x.Conv(np.tile(taps, (shape[0], 1, 1, 1)), group=shape[0], pads=[2, 1, 1, 1])

    def join(self, x, shape):
        axis, other = self.number(1, 3), list(shape)
        other[axis - 1] = self.number(1, 4)
        return self.call("Concat", *self.pick((x, self.fitted(other)), (self.fitted(other), x, x)), axis=axis)

    def select(self, x, shape):
        axis = self.number(1, 3)
        size = shape[axis - 1]
        if self.pick(True, False, False):
            return x.Gather(self.random.integers(-size, size, self.number(1, 5)), axis=axis)
        step = self.pick(1, 1, 2, -1)
        return x.part(axis, self.number(0, size - 1), END if step > 0 else -END, step)

    def rearrange(self, x, shape):
        order = self.random.permutation(3)
        if self.pick(True, False):
            return x.permute(0, *(order + 1).tolist())
        return x.Reshape([self.images, *np.array(shape)[order]])

    def enlarge(self, x, shape):
        way = self.pick("nearest", "nearest", "linear", "cubic", "tile", "pad")
        if way == "tile":
            return x.Tile([1, *(self.number(1, 2) for _ in shape)])
        if way == "pad":
            return x.Pad([0, *(self.number(0, 1) for _ in shape)] * 2, self.pick(0.0, 0.0, 0.5))
        return x.Resize("", [1.0, 1.0, 2.0, self.pick(2.0, 2.0, 3.0)], mode=way)

    def pool(self, x, shape):
        kernel = [self.number(1, min(side, 3)) for side in shape[1:]]
        pads = [self.number(0, side - 1) for side in kernel] * 2
        name = self.pick("MaxPool", "AveragePool")
        return self.call(name, x, kernel_shape=kernel, pads=pads, strides=[self.number(1, 2)] * 2)

    def reduce(self, x, shape):
        axes = (1 + self.random.permutation(3))[: self.number(1, 3)]
        reduced = self.call(self.pick("ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"), x, axes)
        return self.pick(reduced, x - reduced, x.Softmax(axis=int(axes[0])))

    def normalise(self, x, shape):
        channels = shape[0]
        affine = self.normal(channels), self.normal(channels)
        groups = self.pick(*(count for count in (1, 2, 3, channels) if channels % count == 0))
        return self.pick(
            x.GroupNormalization(*affine, num_groups=groups, epsilon=0.1),
            x.BatchNormalization(*affine, self.normal(channels), self.random.uniform(0.5, 2, channels)),
            x.LayerNormalization(self.normal(shape[2]), epsilon=0.1),
            x / ((x * x).ReduceMean([1]) + 0.1).Sqrt(),
        )

    def multiply(self, x, shape):
        other = self.fitted((self.pick(1, shape[0]), self.number(1, 5), shape[2]))
        scores = x.MatMul(other.permute(0, 1, 3, 2)) / shape[2]
        constant = self.normal(shape[2], self.number(1, 6), terms=shape[2])
        return self.pick(scores, scores.Softmax().MatMul(other), x.MatMul(constant))

    STEPS = (
        *(combine, convolve) * 4,
        *(activate, with_constant) * 3,
        *(blur, join, select, rearrange, enlarge, pool, reduce, normalise, multiply),
    )

    def grow(self, steps):
        """Returns the maps that nothing reads."""
        for _ in range(steps):
            self.keep(self.pick(*self.STEPS)(self, *self.earlier(among=self.pick(1, 1, 1, 3))))
        return {tensor.name: tensor for tensor in self.shapes if tensor not in self.used}


def check_random_graph(program, seed, device):
    graph = RandomGraph(seed)
    check_results(program, graph, graph.grow(10 + seed % 4 * 8), device, TOLERANCE / 3)


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_random_graph(program, seed):
    check_random_graph(program, seed, "cpu")


@pytest.mark.parametrize("seed", range(GPU_GRAPHS))
def test_random_graph_on_the_gpu(program, gpu, seed):
    check_random_graph(program, seed, gpu)
