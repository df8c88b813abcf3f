"""Seeded random chains of arithmetic, filters and steps, which must give ONNX Runtime's values exactly.

The latents are whole numbers and the constants are small ones, so many values fall right on a step. Filters
and products see only whole numbers, whose sums are the same in every order.
"""

import os

import numpy as np
import pytest

from onnx_models import generate
from onnx_tensors import Expressions

SEEDS = int(os.environ.get("FACEGEN_STEP_CHAINS", "12"))
CHAINS = 24  # in one graph
MAP = (2, 4, 6)
NUMBERS = [3.0, 7.0, -7.0, 41.0, 47.0, 0.1, 0.7, 10.0, 255.0]


class Chains(Expressions):
    def __init__(self, seed):
        super().__init__(*MAP, seed=seed)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def constant(self):
        shape = self.pick((), (), (MAP[0], 1, 1), MAP[1:], MAP)
        return self.random.choice(NUMBERS, shape)

    def small_weights(self, *shape):
        return self.random.integers(-1, 2, shape).astype(float)

    def differences(self, x):
        """A filter whose taps fall on one pixel at the edge, and may cancel there."""
        taps = np.array(self.pick([1.0, -1.0], [-1.0, 0.0, 1.0], [1.0, -2.0, 1.0], [1.0, 1.0, -1.0]))
        axis, before = self.pick(2, 3), self.random.integers(len(taps))
        x = x.Pad([before, len(taps) - 1 - before], "", [axis], mode=self.pick("edge", "reflect", "wrap"))
        weights = np.tile(taps.reshape((-1, 1) if axis == 2 else (1, -1)), (MAP[0], 1, 1, 1))
        return x.Conv(weights, group=MAP[0])

    def linear(self, x):
        """Whole numbers stay whole."""
        return self.pick(
            lambda: self.differences(x),
            lambda: self.differences(self.differences(x)),
            lambda: x.Conv(self.small_weights(2, 2, 3, 3), self.small_weights(2), pads=[1] * 4),
            lambda: x.MatMul(self.small_weights(6, 6)),
            lambda: x.Flatten().MatMul(self.small_weights(48, 48)).Reshape([-1, *MAP]),
            lambda: x,
        )()

    def arithmetic(self, x):
        constant = self.constant()
        return self.pick(
            lambda: x / constant,
            lambda: x / constant,
            lambda: x * constant,
            lambda: x * constant / constant,
            lambda: x / constant * constant,
            lambda: x + constant - constant,
            lambda: x + constant,
            lambda: constant - x,
            lambda: x + self.z,
            lambda: x - self.z / constant,
            lambda: x + 12582912 - 12582912,
            x.Neg,
            x.Relu,
            lambda: x.LeakyRelu(alpha=0.1),
            lambda: x.Clip(-20.0, 21.0),
            lambda: x.part(3, -1, -9, -1),
        )()

    def step(self, x):
        """Gives whole numbers."""
        number = self.pick(0.0, 1.0, 3.0, 7.0)
        return self.pick(
            x.Floor,
            x.Ceil,
            x.Round,
            x.Sign,
            lambda: x.cast(np.int32).cast(np.float32),
            lambda: x.Clip(-999.0, 999.0).cast(np.int64).cast(self.pick(np.int8, np.uint8)).cast(np.float32),
            lambda: x.cast(bool).cast(np.float32),
            lambda: self.call(self.pick("Less", "Greater", "Equal", "LessOrEqual"), x, number).cast(
                np.float32
            ),
            lambda: x.Equal(self.z).Where(self.z, number),
        )()

    def chain(self):
        x = self.z
        for _ in range(self.pick(1, 2)):
            x = self.linear(x.Clip(-99.0, 99.0))
            for _ in range(self.pick(1, 2, 3)):
                x = self.arithmetic(x)
            x = self.step(x.Clip(-1e6, 1e6) if self.pick(True, False, False) else x.Min(1e6).Max(-1e6))
        return x


@pytest.mark.parametrize("seed", range(SEEDS))
def test_chains_with_steps(program, device, seed):
    graph = Chains(seed)
    joined = graph.call("Concat", *(graph.chain().Flatten() for _ in range(CHAINS)), axis=1)
    latents = (
        graph.random.integers(-3, 4, (8, *MAP)) * graph.random.choice([1, 7, 41], (8, 1, 1, 1))
    ).astype("f4")
    expected = graph.evaluate(joined, z=latents)
    found = generate(
        program,
        graph.save(program.folder),
        latents,
        "--image-shape",
        f"1,{expected.shape[1]},1",
        device=device,
    )
    wrong = (found.reshape(expected.shape) != expected).reshape(len(latents), CHAINS, -1).any(axis=(0, 2))
    assert np.flatnonzero(wrong).tolist() == []
