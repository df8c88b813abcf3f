"""Images that are fewer than the threads are each made by all of them, which must change no byte."""

import numpy as np
import pytest

from onnx_models import Graph, assert_close, check, generate, inspect, runtime_output
from onnx_tensors import Expressions


@pytest.fixture
def graph():
    """Large nodes, which the threads share, between small ones, which one thread makes."""
    graph = Graph(16)
    graph.dense(16, 32, 16, 16).add("Relu").tconv(32, 32, strides=[2, 2], pads=[1] * 4)
    shortcut = graph.last
    gate = graph.node("Sigmoid", graph.node("GlobalAveragePool", shortcut))
    graph.add("InstanceNormalization", graph.normal(32), graph.normal(32)).add("Relu")
    graph.conv(32, 32, pads=[1] * 4).add("Mul", gate).add("Add", shortcut).add("Sin")
    graph.add("Resize", "", [1.0, 1, 2, 2], mode="linear").conv(32, 24, (1, 1)).add("Relu")
    return graph.conv(24, 3, pads=[1] * 4).add("Tanh")


def test_the_graph_meets_every_kind_of_convolution(program, graph, tmp_path):
    kernels = {layer["kernel"].split("_")[0] for layer in inspect(program, graph.save(tmp_path))["layers"]}
    assert kernels >= {"winograd", "direct", "scatter", "norm", "separable"}


@pytest.mark.parametrize(("count", "threads"), [(1, 2), (1, 7), (2, 3), (5, 4)])
def test_a_team_gives_the_bytes_of_one_thread(program, graph, tmp_path, count, threads):
    path, latents = graph.save(tmp_path), graph.latents(count)
    alone = generate(program, path, latents, "--threads", 1, "--batch", 1)
    assert_close(alone, runtime_output(path, z=latents))
    assert np.array_equal(generate(program, path, latents, "--threads", threads), alone)


GATES = {
    "geglu": lambda x: x.Gelu(),
    "geglu_tanh": lambda x: x.Gelu(approximate="tanh"),
    "swiglu": lambda x: x * x.Sigmoid(),
}


@pytest.mark.parametrize("name", GATES)
def test_gated_units_and_concatenations_are_right_alone_and_shared(program, name):
    """Seven threads cut the maps in the middle of runs and of vectors."""
    g = Expressions(8)
    both = g.z.dense(8, 3, 1031, 26) * 3
    gated = both.part(3, 0, 13) * GATES[name](both.part(3, 13))
    path = check(program, g.ending_in(g.call("Concat", gated, both, axis=3)))
    graph = program("inspect", "--graph", path).stdout
    assert f" {name} " in graph and " concat " in graph
    latents = g.latents(1)
    alone, shared = (generate(program, path, latents, "--threads", threads) for threads in (1, 7))
    assert np.array_equal(alone, shared)


def test_wide_pointwise_layers_take_strassens_form_unless_their_weights_are_pruned(program):
    """The map's 143 pixels are no whole number of tiles, and nor are its rows."""
    g = Expressions(8)
    x = g.z.dense(8, 16, 11, 13).conv(16, 384, 1)
    x = x + x.conv(384, 640, 1).Gelu().conv(640, 384, 1)
    pruned = np.triu(g.normal(384, 384, terms=384))[:, :, None, None]
    path = check(program, g.ending_in(x.Conv(pruned).Tanh().conv(384, 3, 1)))
    kernels = [layer["kernel"].rsplit("_", 1)[0] for layer in inspect(program, path)["layers"]]
    assert [kernel for kernel in kernels if "strassen" in kernel] == ["strassen", "strassen", "strassen_off"]
    latents = g.latents(5)
    alone = generate(program, path, latents, "--threads", 1, "--batch", 1)
    assert np.array_equal(generate(program, path, latents, "--threads", 4), alone)
    assert np.array_equal(generate(program, path, latents, "--threads", 1), alone)
