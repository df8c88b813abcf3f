"""A model that does not bound its values is taken to span [-1, 1], with a warning where that does not fit."""

import re

import numpy as np
import pytest

from small_models import save_model


def save_unbounded(path, low, high):
    """A model whose values lie between `low` and `high`, though no operator says so: a linear one of small
    uniform latents, whose pixels each follow one latent value."""
    onnx = pytest.importorskip("onnx")
    arguments = save_model(path)
    model = onnx.load(path)
    weights = np.float32(np.eye(8)[:, np.arange(180) % 8] * (high - low) / 2)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weights, "weights"))
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.full(180, (low + high) / 2, "f4"), "middle")
    )
    model.graph.node[1].CopyFrom(onnx.helper.make_node("Add", ["sums", "middle"], ["flat"]))
    onnx.save(model, path)
    return [*arguments, "--distribution", "uniform", "--count", 40]


@pytest.mark.parametrize("output", ["a.png", "a.npy", "a.tar", "a.tar --encoding jpeg", "a.tar -o a.txt"])
@pytest.mark.parametrize(
    ("low", "high", "effect"), [(0, 1, "washed out"), (0, 255, "clipped"), (-9, 9, "clipped")]
)
def test_the_warning_gives_the_values_seen(program, tmp_path, device, output, low, high, effect):
    run = [*save_unbounded(tmp_path / "model.onnx", low, high), "--devices", device, "-o", *output.split()]
    if "jpeg" in output and effect == "washed out":
        run += ["--quality", 100]
    (warning,) = [line for line in program(*run).stderr.splitlines() if "warning" in line]
    assert effect in warning and "--range" in warning
    seen = re.search(r"values from (\S+) to (\S+),", warning).groups()
    np.testing.assert_allclose(np.float64(seen), [low, high], atol=0.1 * (high - low))
    assert "warning" not in program(*run, "--range", f"{low},{high}").stderr


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (-1.2, 1.2), (-0.8, 0.7)])
def test_values_that_fit_get_none(program, tmp_path, low, high):
    assert "warning" not in program(*save_unbounded(tmp_path / "model.onnx", low, high), "-o", "a.png").stderr


def test_floats_need_no_range(program, tmp_path):
    run = save_unbounded(tmp_path / "model.onnx", 0, 255)
    assert "warning" not in program(*run, "--dtype", "float32", "-o", "a.npy", "-o", "a.txt").stderr


@pytest.mark.parametrize("writer", ["root", "ranks"])
def test_a_job_of_several_ranks_warns_once(mpirun, tmp_path, writer):
    run = [
        *save_unbounded(tmp_path / "model.onnx", -9, 9),
        "--shard-size",
        5,
        "--write",
        writer,
        "-o",
        "%d.tar",
    ]
    assert mpirun(2)(*run).stderr.count("--range") == 1


def test_a_large_model_is_judged_by_its_bytes_alone(program, tmp_path):
    """Its last convolution has 11 GFLOP, which is more than the check may spend."""
    onnx = pytest.importorskip("onnx")
    run = save_model(tmp_path / "model.onnx", (96, 96, 3))
    model, random = onnx.load(tmp_path / "model.onnx"), np.random.default_rng(0)
    model.graph.node[-1].output[0] = "map0"
    for layer, shape in enumerate([(256, 3, 1, 1), (256, 256, 3, 3), (3, 256, 1, 1)]):
        weights = onnx.numpy_helper.from_array(np.float32(random.normal(size=shape)), f"w{layer}")
        model.graph.initializer.append(weights)
        output = "image" if layer == 2 else f"sums{layer}"
        model.graph.node.append(
            onnx.helper.make_node("Conv", [f"map{layer}", weights.name], [output], pads=[shape[2] // 2] * 4)
        )
        if layer < 2:
            model.graph.node.append(onnx.helper.make_node("Relu", [output], [f"map{layer + 1}"]))
    onnx.save(model, tmp_path / "model.onnx")
    assert (
        "from -1 to 1 or beyond, and 100% of them are clipped"
        in program(*run, "--count", 1, "-o", "a.png").stderr
    )
