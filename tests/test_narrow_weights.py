"""Weights that a file stores in 16 bits stay in 16 bits, and only memory limits how many there are."""

import numpy as np
import pytest

from onnx_models import generate, inspect, onnx
from onnx_tensors import Expressions

ml_dtypes = pytest.importorskip("ml_dtypes")  # comes with onnx


def network(narrow, stored):
    """Its weights are rounded to the type `narrow`, and stored as the type `stored`."""
    g = Expressions(64, 4, 4, dtype=stored)

    def weights(*shape, terms):
        return g.normal(*shape, terms=terms).astype(np.float32).astype(narrow).astype(stored)

    x = g.z * g.z.ReduceMax([2, 3], keepdims=0).Gemm(weights(64, 64, terms=256), transB=1).Unsqueeze([2, 3])
    x = x.ConvTranspose(weights(64, 64, 4, 4, terms=128), strides=[2, 2], pads=[1] * 4).Relu()
    x = x.Conv(weights(64, 64, 3, 3, terms=300), pads=[1] * 4).Tanh()
    return g.ending_in(x.Conv(weights(3, 64, 1, 1, terms=64)).Tanh())


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16], ids=["float16", "bfloat16"])
def test_they_take_half_the_bytes_and_give_the_values_of_their_widened_form(program, device, narrow):
    latents = np.random.default_rng(0).normal(size=(5, 64, 4, 4))
    large, small = 64 * 64 * (1 + 16 + 9), 3 * 64  # the kernels of the last layer read float32
    images = []
    for stored in (narrow, np.float32):
        path = network(narrow, stored).save(program.folder)
        found = inspect(program, path)["networks"][0]["weight_bytes"]
        assert found == large * np.dtype(stored).itemsize + 4 * small
        images.append(generate(program, path, latents, device=device))
    assert images[1].std() > 0.1
    assert np.array_equal(*images)


@pytest.mark.slow
def test_more_than_2_to_the_30_parameters(program, tmp_path):
    """Seventeen layers of 2^26 weights, each of which moves the values by one position. It needs 8 GB."""
    size, depth = 1 << 13, 17
    g = Expressions(size, dtype=np.float16)
    x = g.z
    shift = np.roll(np.eye(size, dtype=np.float16), 1, axis=1)
    for layer in range(depth):
        x = x.MatMul(np.zeros(1, np.float16)).LeakyRelu(alpha=0.5)
        shift.tofile(tmp_path / f"{layer}.bin")
        constant = g.constants[-1]
        constant.dims[:] = shift.shape
        onnx.external_data_helper.set_external_data(constant, f"{layer}.bin")
        constant.ClearField("raw_data")
    (tmp_path / "model.onnx").write_bytes(
        g.ending_in(x.Reshape([-1, 1, 64, 128])).model().SerializeToString()
    )
    latents = np.random.default_rng(0).uniform(size=(2, size)).astype(np.float32)
    images = generate(program, "model.onnx", latents)
    assert np.array_equal(images.reshape(2, size), np.roll(latents, depth, axis=1))
    assert inspect(program, "model.onnx")["networks"][0]["weight_bytes"] == 2 * depth * size**2 > 2 * 2**30
    for path in tmp_path.glob("*.bin"):
        path.unlink()
