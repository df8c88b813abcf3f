"""Seeded random chains of layers, with odd sizes and channel counts, against ONNX Runtime."""

import os

import numpy as np
import pytest

from onnx_models import Graph, check, runtime_output

CHAINS = int(os.environ.get("FACEGEN_CHAINS", "40"))
ACTIVATIONS = ["Relu", "Relu", "LeakyRelu", "Selu", "Elu", "Tanh", "Sigmoid"]
COORDINATES = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


class Chain(Graph):
    """Each step takes and leaves a map with its channels first, of `shape` (C, H, W)."""

    def __init__(self, seed):
        super().__init__(7, opset=19, seed=seed)
        self.shape = (self.pick([1, 3, 4, 6, 8, 12, 32]), *self.numbers(1, 6))
        if self.pick([True, False]):
            self.dense(7, *self.shape)
        else:
            self.dense(7, *self.shape[1:], self.shape[0]).add("Transpose", perm=[0, 3, 1, 2])

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def numbers(self, least, most, count=2):
        return self.random.integers(least, most + 1, count).tolist()

    def take(self, step):
        step(self)
        latent = np.zeros((1, 7), np.float32)
        self.shape = runtime_output(self.model().SerializeToString(), z=latent).shape[1:]

    def window(self):
        group = self.pick([1, 1, *[group for group in (2, 3, self.shape[0]) if self.shape[0] % group == 0]])
        outputs = group * self.pick([1, 2, 3, 4, 5, 8, 32] if group == 1 else [1, 2, 4])
        dilations = self.pick([[1, 1], [1, 1], self.numbers(1, 2)])
        return outputs, {"kernel": self.numbers(1, 5), "group": group, "dilations": dilations}

    def random_conv(self):
        outputs, window = self.window()
        spans = [
            (size - 1) * gap + 1 for size, gap in zip(window["kernel"], window["dilations"], strict=True)
        ]
        before = self.numbers(0, 2)
        after = np.maximum(self.numbers(0, 2), np.array(spans) - self.shape[1:] - before).tolist()
        padding = {"pads": before + after}
        if window["dilations"] == [1, 1]:  # ONNX Runtime has no automatic padding with dilation
            padding = self.pick([padding, padding, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}])
        strides = np.minimum(self.pick([[1, 1], self.numbers(1, 3)]), spans).tolist()
        self.conv(self.shape[0], outputs, strides=strides, **window, **padding)

    def random_tconv(self):
        outputs, window = self.window()
        strides = np.array(self.numbers(1, 3) if max(self.shape[1:]) < 12 else [1, 1])
        spans = (np.array(window["kernel"]) - 1) * window["dilations"] + 1
        full = (np.array(self.shape[1:]) - 1) * strides + spans
        pads = np.minimum(self.numbers(0, 2, 4), np.tile((full - 1) // 2, 2)).tolist()
        choices = [
            {"pads": pads, "output_padding": self.random.integers(strides).tolist()},
            # ONNX's shape inference gives up on an output_shape below the input's.
            {"output_shape": np.maximum(full - self.numbers(0, 3), self.shape[1:]).tolist()},
            {"auto_pad": "VALID"},
        ]
        if (spans >= strides).all():
            choices += [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}]
        self.tconv(self.shape[0], outputs, strides=strides.tolist(), **window, **self.pick(choices))

    def random_resize(self):
        settings = {
            "mode": self.pick(["nearest", "linear"]),
            "coordinate_transformation_mode": self.pick(COORDINATES),
            "nearest_mode": self.pick(ROUNDINGS),
        }
        if self.pick([True, False]) and max(self.shape[1:]) < 12:
            self.add("Resize", "", [1.0, 1.0, self.pick([2.0, 3.0]), self.pick([1.5, 2.0])], **settings)
        else:
            self.add("Resize", "", "", self.numbers(2, 13), axes=[2, 3], **settings)

    def upsample_and_convolve(self):
        factors = self.numbers(1, 3) if max(self.shape[1:]) < 12 else [1, 1]
        self.take(lambda _: self.add("Resize", "", np.array([1.0, 1.0, *factors])))
        self.pick([Chain.random_conv, Chain.random_tconv])(self)

    def crop(self):
        starts = np.minimum(self.numbers(0, 2), np.array(self.shape[1:]) - 1)
        ends = [
            self.pick([1 << 62, -1 if start + 1 < size else size])
            for start, size in zip(starts, self.shape[1:], strict=True)
        ]
        self.add("Slice", starts, ends, [2, 3], self.pick([[1, 1], [1, 1], [1, 2]]))

    def pad(self):
        top, left, bottom, right = np.minimum(self.numbers(0, 2, 4), np.tile(self.shape[1:], 2) - 1)
        self.add(
            "Pad",
            [0, 0, top, left, 0, 0, bottom, right],
            mode=self.pick(["constant", "reflect", "edge", "wrap"]),
        )

    def depth_to_space(self):
        block = 2 if self.shape[0] % 4 == 0 else 1
        self.add("DepthToSpace", blocksize=block, mode=self.pick(["DCR", "CRD"]))

    def activate(self):
        name = self.pick(ACTIVATIONS)
        self.add(name, **(self.pick([{}, {"alpha": 0.3}]) if name.endswith(("yRelu", "Elu", "Selu")) else {}))

    def normalise(self):
        channels = self.shape[0]
        if self.pick([True, True, False]):
            self.batch_norm(channels, epsilon=1e-3)
        else:  # a large epsilon, as a map may be nearly constant
            self.add("InstanceNormalization", self.normal(channels), self.normal(channels), epsilon=0.05)

    def arithmetic(self):
        shape = [self.pick([1, side]) for side in self.shape]
        constant = self.random.uniform(0.5, 1.5, shape[self.pick([0, 0, 1]) :])
        name = self.pick(["Add", "Sub", "Mul", "Div"])
        if name != "Div" and self.pick([True, False]):
            self.last = self.node(name, constant, self.last)
        else:
            self.add(name, constant)

    def shuffle(self):
        self.add("Transpose", perm=[0, *(1 + self.random.permutation(3)).tolist()])

    def through_dense(self):
        self.add("Flatten").dense(int(np.prod(self.shape)), self.pick([2, 5]), *self.numbers(1, 5))


STEPS = [
    *[Chain.random_tconv, Chain.activate] * 3,
    *[Chain.random_conv, Chain.normalise, Chain.arithmetic, Chain.crop] * 2,
    Chain.random_resize,
    Chain.upsample_and_convolve,
    Chain.pad,
    Chain.depth_to_space,
    Chain.shuffle,
    Chain.through_dense,
]


@pytest.mark.parametrize("seed", range(CHAINS))
def test_random_chain(program, device, seed):
    chain = Chain(seed)
    for _ in range(3 + seed % 8):
        chain.take(chain.pick(STEPS))
    # Sides above 4, so that the output's layout is beyond doubt.
    chain.conv(chain.shape[0], 1 + seed % 4, pads=[3, 3, 3, 3]).add("Tanh")
    channels_first = seed % 3 > 0
    if not channels_first:
        chain.add("Transpose", perm=[0, 2, 3, 1])
    check(program, chain, device, channels_first)
