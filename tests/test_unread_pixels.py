"""Layers that work token by token make only the tokens that are read."""

import random
import re

import numpy as np
import pytest

from onnx_models import check
from test_blocks import build
from test_diffusion_blocks import class_token, layer_norm, linear, tokens_of


@pytest.mark.parametrize(("indices", "made"), [([0], 1), ([39], 1), ([11, 7], 5), ([2, 30], 40)])
def test_the_last_block_makes_only_the_tokens_that_are_read(program, indices, made):
    model = check(program, build(class_token, 40, 64, *indices))
    graph = program("inspect", "--graph", "--model", model).stdout
    assert re.findall(r"1x(\d+)x\d+ (?:conv|layer_norm)", graph) == ["40"] * 2 + [str(made)] * 5


def random_layers(g, seed):
    """The layers regroup the tokens and add earlier maps. One token is read of each of the last few maps."""
    choose, size = random.Random(seed), 24 * 16
    maps = [tokens_of(g, 24, 16)]
    for _ in range(choose.randint(2, 6)):
        width = choose.choice([8, 16, 16, 24])
        x, earlier = (y.Reshape([0, size // width, width]) for y in (maps[-1], choose.choice(maps)))
        x = choose.choice([linear(x, width, width).Tanh(), layer_norm(g, x, width), linear(x, width, width)])
        maps.append(choose.choice([x, x + earlier, x + g.normal(size // width, width)]))
    near = choose.randrange(44)
    rows = [y.Reshape([0, size // 8, 8]) for y in maps[-choose.randint(1, 3) :]]
    first, *others = (y.Gather(np.int64(near + choose.randrange(5)), axis=1) for y in rows)
    return sum(others, first).Reshape([-1, 1, 1, 8]) * g.normal(5, 1)


@pytest.mark.parametrize("seed", range(16))
def test_random_layers_meet_onnx_runtime(program, device, seed):
    check(program, build(random_layers, seed), device)
