"""The bytes are right, or the job is refused with the values seen: in the program, the library and Python."""

import re

import numpy as np
import pytest

from test_library import import_package

onnx = pytest.importorskip("onnx")

SCALARS = {"zero": 0, "one": 1, "two": 2, "three": 3, "half": 0.5, "quarter": 0.25, "tenth": 0.1, "big": 256}
SCALARS |= {"minus_big": -256, "minus_three": -3, "minus_one": -1, "middle": 127.5, "top": 255, "thirty": 30}
ARRAYS = {
    "weights": np.random.default_rng(0).normal(size=(8, 192)) * 0.4 / 8**0.5,
    "halves": np.full((3, 1, 1), 0.5),
    "gains": np.full((3, 1, 1, 1), 2),
    "unit": np.ones((3, 1, 1, 1)),
    "shifts": np.full(3, -1),
    "deviations": np.reshape([0.45, 0.4, 0.5], (3, 1, 1)),
}

# How a model goes on from `x`, whose values are normal around 0 with a deviation of 0.4; and its range.
RIGHT = {
    "no end": ("image = Identity(x)", (-1, 1)),
    "low contrast": ("image = Mul(x, tenth)", (-1, 1)),
    "dark": ("a = Abs(x) image = Sub(a, one)", (-1, 1)),
    "StyleGAN2 with skips": (
        "a = Mul(x, half) b = Clip(a, minus_big, big) c = Clip(a, minus_big, big) image = Add(b, c)",
        (-1, 1),
    ),
    "StyleGAN2 with residuals": ("image = Clip(x, minus_big, big)", (-1, 1)),
    "StyleGAN3": (
        "a = Div(x, quarter) b = LeakyRelu<alpha = 1.0>(a) c = Clip(b, minus_big, big) "
        "d = Conv<group = 3>(c, unit) image = Mul(d, quarter)",
        (-1, 1),
    ),
    "rosinality's StyleGAN2": ("a = Conv<group = 3>(x, unit) b = Mul(x, tenth) image = Add(a, b)", (-1, 1)),
    "a narrow guard": ("image = Clip(x, minus_three, three)", (-1, 1)),
    "a guard of Max and Min": ("a = Max(x, minus_three) image = Min(three, a)", (-1, 1)),
    "a guard before tanh": ("a = Clip(x, minus_big, big) b = Tanh(a) image = Mul(b, three)", (-3, 3)),
    "a filter with a gain": ("a = Sigmoid(x) image = Conv<group = 3>(a, gains, shifts)", (-1, 1)),
    "scaled by channel": ("a = Tanh(x) b = Mul(a, halves) image = Add(b, halves)", (0, 1)),
    "clipped to 0 and 1": ("a = Add(x, half) image = Clip(a, zero, one)", (0, 1)),
    "clipped to bytes": ("a = Mul(x, middle) b = Add(a, middle) image = Clip(b, zero, top)", (0, 255)),
}

# The same, and what the bytes would be.
REFUSED = {
    "about 0 to 1": ("a = Mul(x, half) image = Add(a, half)", "no dark tones"),
    "about 0 to 255": ("a = Mul(x, thirty) image = Add(a, middle)", "clipped"),
    "too wide": ("image = Mul(x, three)", "clipped"),
    "too wide within a guard": ("a = Mul(x, three) image = Clip(a, minus_three, three)", "clipped"),
    "0 to 1 within a guard": (
        "a = Mul(x, half) b = Add(a, half) image = Clip(b, zero, thirty)",
        "no dark tones",
    ),
    "a soft guard": ("a = Div(x, big) b = Tanh(a) image = Mul(b, big)", "nearly flat"),
    "unlike channels": ("a = Tanh(x) b = Mul(a, deviations) image = Add(b, halves)", "no dark tones"),
    "galaxies": (
        "a = Sub(x, one) b = Relu(a) c = Mul(x, tenth) d = Mul(b, thirty) image = Add(c, d)",
        "dark",
    ),
}


def save(path, ending, latent="8"):
    graph = f"""<ir_version: 8, opset_import: ["" : 17]>
    model (float[n, {latent}] z) => (float[n, 3, 8, 8] image) <int64[4] shape = {{-1, 3, 8, 8}}> {{
        row = Flatten(z) flat = MatMul(row, weights) x = Reshape(flat, shape) {ending}
    }}"""
    model = onnx.parser.parse_model(graph)
    for name, value in (SCALARS | ARRAYS).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value, "f4"), name))
    onnx.save(model, path)
    return ["generate", "-q", "--model", path]


@pytest.mark.parametrize("name", RIGHT)
def test_the_bytes_are_those_of_the_range(program, tmp_path, device, name):
    ending, (low, high) = RIGHT[name]
    run = [*save(tmp_path / "model.onnx", ending), "--devices", device, "--count", 3]
    program(*run, "-o", "bytes.npy")
    program(*run, "--dtype", "float32", "-o", "values.npy")
    expected = np.clip((np.load(tmp_path / "values.npy") - low) / (high - low) * 255, 0, 255)
    assert np.abs(np.load(tmp_path / "bytes.npy") - expected).max() <= 0.501


@pytest.mark.parametrize("name", REFUSED)
def test_a_range_that_does_not_fit_is_refused(program, tmp_path, name):
    ending, fault = REFUSED[name]
    run = save(tmp_path / "model.onnx", ending)
    line = program.fails(*run, "--count", 1, "-o", "a.png")
    assert fault in line and "--range" in line
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    program(*run, "--count", 64, "--dtype", "float32", "-o", "values.npy")
    values = np.load(tmp_path / "values.npy")
    assert f"values from {values.min():.3g} to {values.max():.3g}," in line
    program(*run, "--count", 1, "--range", "0,1", "-o", "a.png")


def test_the_verdict_does_not_depend_on_the_run(program, mpirun, tmp_path):
    run = [*save(tmp_path / "model.onnx", REFUSED["galaxies"][0]), "--shard-size", 4, "-o", "%d.tar"]
    np.save(tmp_path / "z.npy", np.random.default_rng(1).normal(size=(200, 8)))
    for source in ["--seed", 5], ["--latents", "z.npy"]:
        lines = {
            program.fails(*run, *source, "--count", 1),
            program.fails(*run, *source, "--count", 90, "--first", 70, "--batch", 3),
            mpirun(2).fails(*run, *source, "--indices", "9,4", "--write", "ranks"),
        }
        assert len({line[line.index("the model") :] for line in lines}) == 1


def test_scaled_latents_of_a_decoder_are_named(program, tmp_path):
    run = [*save(tmp_path / "model.onnx", "image = Identity(x)", latent="2, 2, 2"), "-o", "a.png"]
    latents = np.random.default_rng(1).normal(size=(4, 2, 2, 2))
    np.save(tmp_path / "z.npy", latents * 0.18215)
    assert "0.18215" in program.fails(*run, "--latents", "z.npy")
    np.save(tmp_path / "z.npy", latents)
    program(*run, "--latents", "z.npy")


def test_a_range_for_floats_alone_is_refused(program, tmp_path):
    run = [*save(tmp_path / "model.onnx", "image = Identity(x)"), "--count", 1, "--range", "0,1"]
    assert "--range sets only bytes" in program.fails(*run, "--dtype", "float32", "-o", "a.npy")


def test_python_gives_the_programs_verdict(program, tmp_path, device):
    facegen, path = import_package(), tmp_path / "model.onnx"
    line = program.fails(*save(path, REFUSED["galaxies"][0]), "--count", 1, "-o", "a.png")
    generator = facegen.Generator(path, devices=device)
    seen = re.escape(re.search("values from .*? and", line)[0]) + ".*value_range"
    for call in lambda: generator.sample(1, first=7), lambda: generator(generator.latents(64)):
        with pytest.raises(facegen.InputError, match=seen):
            call()
    assert generator.sample(64, dtype="float32").max() > 3
    assert facegen.Generator(path, devices=device, value_range=(0, 1)).sample(2).min() == 0

    program(*save(path, RIGHT["StyleGAN3"][0]), "--devices", device, "--count", 2, "-o", "a.npy")
    np.testing.assert_array_equal(
        facegen.Generator(path, devices=device).sample(2), np.load(tmp_path / "a.npy")
    )
