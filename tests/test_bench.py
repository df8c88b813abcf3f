"""`facegen bench` reports what the contract lists. How fast anything is, no test says."""

import json

import numpy as np
import pytest

from onnx_models import onnx
from onnx_tensors import Expressions

SMALL = "20,2x2x64,k5:64,k4:3"


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_json_has_rates_error_and_layers(program, device, dtype):
    options = ["--devices", device, "--layers", SMALL, "--dtype", dtype, "--seconds", 0.02, "--batch", 300]
    result = json.loads(program("bench", "--json", *options).stdout)
    for place in ("device", "host"):
        lowest, highest = result[f"{place}_range"]
        assert 0 < lowest <= result[f"{place}_images_per_second"] <= highest
    assert 0 < result["max_abs_error"] < 3e-4
    assert [layer["kind"] for layer in result["layers"]] == ["dense", "tconv", "tconv"]
    assert all(layer["seconds_per_image"] > 0 for layer in result["layers"])
    # Of 5 H taps along an axis, 5 H - 3 land inside the image; of 4 H, all but 2.
    flops = [2 * 20 * 256, 2 * 7**2 * 64 * 64, 2 * 14**2 * 64 * 3]
    assert [layer["flops_per_image"] for layer in result["layers"]] == flops


def test_text_names_each_layer(program):
    text = program("bench", "--devices", "cpu", "--layers", SMALL, "--seconds", 0.01).stdout
    assert "images/s" in text
    assert text.count("tconv") == 2


def test_a_long_list_is_extrapolated_and_its_layers_count_each_invocation(program, tmp_path, device):
    """A batch of the whole list would take a CPU minutes."""
    g = Expressions(3, 64, 64)
    shift = (g.further("t", np.float32) * 1e-3).Reshape([-1, 1, 1, 1])
    onnx.save(g.ending_in((g.z.conv(3, 64) + shift).Tanh().conv(64, 3)).model(), tmp_path / "net.onnx")
    (tmp_path / "s.json").write_text(json.dumps({"_class_name": "DDPMScheduler"}))
    options = ["--model", "net.onnx", "--scheduler", "s.json", "--steps", 1000, "--devices", device]
    result = json.loads(
        program("bench", *options, "--batch", 64, "--seconds", 0, "--check", 0, "--json").stdout
    )
    assert result["invocations"] > 1000
    assert device != "cpu" or result["timed_invocations"] < 100
    layers = result["layers"]
    assert {layer["invocations"] for layer in layers if layer["network"] == "denoiser"} == {1000}
    assert sum(layer["flops_per_image"] for layer in layers) == pytest.approx(result["flops_per_image"])
    assert "denoiser, run 1000 times an image:" in program("inspect", *options).stdout


def test_a_model_that_draws_noise_is_checked_with_the_same_noise(program, tmp_path, device):
    g = Expressions(8, opset=18)
    x = g.z.dense(8, 3, 4, 4)
    g.ending_in((x + x.RandomNormalLike()).Tanh()).save(tmp_path)
    options = ["--model", "model.onnx", "--devices", device, "--seconds", 0.01, "--json"]
    assert 0 < json.loads(program("bench", *options).stdout)["max_abs_error"] < 3e-4


def test_a_large_model_is_not_compared_with_float64_unasked(program):
    options = [
        "--layers",
        "8,8x8x128,nearest:128,c3:128,c3:128,c3:128,c1:3",
        "--devices",
        "cpu",
        "--batch",
        1,
    ]
    assert json.loads(program("bench", *options, "--seconds", 0.01, "--json").stdout)["max_abs_error"] is None


def test_two_models_are_refused(program):
    assert "--layers and --model" in program.fails("bench", "--layers", SMALL, "--model", "x.onnx")


@pytest.mark.parametrize(
    "variant",
    ["--memory pageable", "--memory managed", "--memory prefetch", "--streams 1", "--upload-latents"],
)
def test_every_technique_delivers_right_images(program, gpu, variant):
    options = ["--devices", gpu, "--layers", SMALL, "--seconds", 0.02, *variant.split()]
    assert 0 < json.loads(program("bench", "--json", *options).stdout)["max_abs_error"] < 3e-4
