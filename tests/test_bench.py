"""`facegen bench` reports what the contract lists. How fast anything is, no test says."""

import json
import time

import pytest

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


def test_a_simulated_gpu_is_never_faster_than_its_rate(program):
    """Six parts of 0.05 s each."""
    begin = time.monotonic()
    text = program("bench", "--simulate", 10000, "--batch", 10, "--seconds", 0.25).stdout
    assert time.monotonic() - begin > 0.29
    assert "1 simulated GPUs of 10000 images/s" in text


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("generate --simulate 100 --count 1 -o a.npy", "not an option of this command"),
        ("generate --devices simulated --count 1 -o a.npy", "found 'simulated'"),
        ("bench --simulate 0", "expected 1 or more"),
        ("bench --simulated-gpus 2", "add --simulate"),
    ],
)
def test_only_bench_simulates(program, line, expected):
    assert expected in program.fails(*line.split())


def test_two_models_are_refused(program):
    assert "--layers and --model" in program.fails("bench", "--layers", SMALL, "--model", "x.onnx")


@pytest.mark.parametrize(
    "variant",
    ["--memory pageable", "--memory managed", "--memory prefetch", "--streams 1", "--upload-latents"],
)
def test_every_technique_delivers_right_images(program, gpu, variant):
    options = ["--devices", gpu, "--layers", SMALL, "--seconds", 0.02, *variant.split()]
    assert 0 < json.loads(program("bench", "--json", *options).stdout)["max_abs_error"] < 3e-4
