"""Elementwise nodes that match no pattern are merged into chains, within a chain's limits."""

import numpy as np
import pytest

from onnx_models import check, generate, kinds, onnx
from onnx_tensors import Expressions, check_results

SHAPE = (4, 5, 6)


def sines(x, count):
    for _ in range(count):
        x = x.Sin()
    return x


def nested_differences(x, depth):
    """Each level keeps one more result waiting."""
    return x.Sin() - nested_differences(x, depth - 1) if depth else x.Cos()


def largest_of_tables(g, x, terms):
    """All the tables are read through one access."""
    for _ in range(terms):
        x = x.Max(g.normal(*SHAPE))
    return x


def squared(x):
    return x * x


# Each case is a function of the latent, and the count of nodes that it needs.
CASES = {
    "unary": (lambda g, x: x.Abs().Sqrt().Cos().Exp(), 1),
    "parameters": (lambda g, x: x.Elu(alpha=0.3).HardSigmoid(alpha=0.7, beta=0.4).Clip(0.25, 0.75).Log(), 1),
    "numbers on either side": (lambda g, x: 2 / (3 - x.Sin()) - 0.5, 1),
    "snake": (lambda g, x: x + squared((x * g.normal(4, 1, 1)).Sin()) * g.normal(4, 1, 1), 1),
    "a result read twice": (lambda g, x: squared(x.Sin() + 2).Log() * x, 1),
    "three operands of a step": (lambda g, x: x.Sin().Greater(x.Cos()).Where(x.Exp(), x * 3), 1),
    "flips": (lambda g, x: (x.part(3, -1, -99, -1) * x).Tanh() - x.part(2, -1, -99, -1), 1),
    "a number of each image": (
        lambda g, x: (x * x.Sin()).Cos() * x.part(1, 0, 1).part(2, 0, 1).part(3, 0, 1),
        1,
    ),
    "nine steps": (lambda g, x: sines(x, 9), 1),
    "ten steps": (lambda g, x: sines(x, 10), 2),
    "three registers": (lambda g, x: nested_differences(x, 2), 1),
    "four registers": (lambda g, x: nested_differences(x, 3), 2),
    "eight operands": (lambda g, x: largest_of_tables(g, x, 7), 1),
    "nine operands": (lambda g, x: largest_of_tables(g, x, 8), 2),
    "seven numbers": (lambda g, x: g.call("Max", x, *np.linspace(-3, -1, 7)), 2),
    "four accesses": (lambda g, x: x.Max(g.normal(4, 1, 1)).Max(g.normal(5, 1)).Max(g.normal(6)), 2),
    "a result read in another order": (lambda g, x: (y := x.Sin()) * y.part(3, -1, -99, -1), 2),
}


@pytest.mark.parametrize("name", CASES)
def test_chain(program, device, name):
    function, count = CASES[name]
    graph = Expressions(*SHAPE)
    result = function(graph, graph.z)
    path = check(program, graph.ending_in(result), device)
    assert len([kind for kind in kinds(program, path) if kind != "gather"]) == count


def test_a_result_that_a_product_reads_too_is_kept(program, device):
    graph = Expressions(*SHAPE)
    x = graph.z.conv(4, 4).Sin().Exp()
    path = check(program, graph.ending_in((x.conv(4, 4) * x.Cos()).Sin()), device)
    assert kinds(program, path) == ["gather", "conv", "elementwise", "conv", "elementwise"]


def test_each_step_rounds_as_a_node_would(program, device):
    """A fused multiply-add would keep the product's lost bits, and the difference would not be zero."""
    graph = Expressions(*SHAPE)
    x, y = graph.z.Abs(), graph.z.part(3, -1, -99, -1)
    path = graph.ending_in((x * y - y * x).Sign()).save(program.folder)
    assert not generate(program, path, graph.latents(), device=device).any()


def test_random_formulas(program, device):
    graph = Expressions(*SHAPE)
    random = graph.random
    unary = ["Sin", "Tanh", "Abs", "Neg", "Softsign", "Relu", "Sigmoid", "LeakyRelu", "Erf", "HardSwish"]
    tables = [(), (4, 1, 1), (5, 6), (6,), SHAPE]
    results = {}
    for number in range(40):
        values = [graph.z, graph.z.part(2, -1, -99, -1)]
        for _ in range(random.integers(2, 16)):
            other = [values[random.integers(len(values))], graph.normal(*tables[random.integers(5)])]
            operands = [values[-1], other[random.integers(2)]][:: random.choice([1, -1])]
            binary = graph.call(random.choice(["Add", "Sub", "Mul", "Max", "Min"]), *operands)
            values.append(binary if random.integers(2) else graph.call(random.choice(unary), values[-1]))
        results[number] = values[-1]
    check_results(program, graph, results, device)


@pytest.mark.parametrize("finishes", [True, False])
def test_a_step_within_a_chain_keeps_exact_from_the_tensor_cores_unless_it_finishes_the_image(
    program, finishes
):
    graph = Expressions(32, 8, 8)
    x = graph.z.conv(32, 32).Relu().conv(32, 3)
    image = (x.Sin() * 100).Floor().Abs() if finishes else x.Sin() * x.Floor()
    onnx.save(graph.ending_in(image).model(), program.folder / "model.onnx")
    assert (
        "conv_patch_sm90" in program("inspect", "--plan", "sm90", "--model", "model.onnx").stdout
    ) == finishes
