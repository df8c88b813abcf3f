"""Deep graphs and large images run, in memory that follows the maps which are needed at one time."""

import sys
from pathlib import Path

import numpy as np
import pytest

from conftest import Program
from onnx_models import assert_close, check, generate, inspect, runtime_output
from onnx_tensors import Expressions

# A child's peak starts at its parent's size, so a small process starts the program.
PRINT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def peak_memory(program, graph):
    """In bytes, for one image on the CPU."""
    if b"__asan_init" in Path(program.words[0]).read_bytes():
        pytest.skip("the address sanitizer has memory of its own")
    measured = Program([sys.executable, "-c", PRINT_PEAK, *program.words], program.folder)
    job = ["--count", 1, "--devices", "cpu", "--threads", 2, "-o", "a.npy"]
    return 1024 * int(measured("generate", "--model", graph.save(program.folder), *job).stdout)


@pytest.mark.parametrize("depth", [300, 4096])
def test_deep_chain(program, device, depth):
    graph = Expressions(6)
    x = graph.z.dense(6, 3, 5, 7)
    for _ in range(depth - 1):  # a rotation of the channels neither fades the map nor magnifies an error
        rotation = np.linalg.qr(graph.normal(3, 3))[0]
        x = x.Conv(rotation[:, :, None, None]).LeakyRelu(alpha=0.999)
    assert len(inspect(program, check(program, graph.ending_in(x), device))["layers"]) == depth


def enlarged(graph, side, channels):
    x = graph.z.dense(6, channels, 4, 4)
    return x.Resize("", "", [side, side], axes=[2, 3], mode="linear")


def test_image_of_2048_by_2048(program, device):
    graph = Expressions(6)
    path = graph.ending_in(enlarged(graph, 2048, 2).conv(2, 3).Tanh()).save(program.folder)
    latents = graph.latents(1)
    assert_close(generate(program, path, latents, device=device), runtime_output(path, z=latents))


def test_table_with_more_rows_than_float32_counts(program):
    graph = Expressions(6, batch=1)
    table = graph.call("Expand", graph.normal(1, 1), [2**24 + 1, 1])
    x = graph.z + table.Gather(graph.z.part(1, 0, 1).cast(np.int64).Gather(np.int64(0), axis=1))
    check(program, graph.ending_in(x.Reshape([1, 1, 2, 3])))


def test_memory_does_not_grow_with_depth(program):
    peaks = []
    for depth in (2, 40):
        graph = Expressions(6)
        x = enlarged(graph, 256, 16)
        for _ in range(depth - 1):
            x = x.conv(16, 16).Relu()
        peaks.append(peak_memory(program, graph.ending_in(x.conv(16, 3).Tanh())))
    assert peaks[1] < 1.5 * peaks[0]


def test_small_file_with_large_maps(program):
    graph = Expressions(6)
    x = graph.z.dense(6, 16, 4, 4)
    for _ in range(8):
        x = x.Resize("", [1.0, 1.0, 2.0, 2.0]).conv(16, 16).Relu()
    assert peak_memory(program, graph.ending_in(x.conv(16, 3).Tanh())) < 500e6
    assert np.load(program.folder / "a.npy").shape == (1, 1024, 1024, 3)
