"""Course networks other than the bundled one: the accuracy promise, and files that are no network."""

import io
import pickle
import zipfile

import numpy as np
import pytest

import course_network
from conftest import ROOT

DATA = ROOT / "data"
LATENTS = np.random.default_rng(1).uniform(-1, 1, (3, 100)).astype(np.float32)


@pytest.fixture
def bundled():
    return course_network.read(DATA / "network.bin")


def largest_error(program, device, network, latents=LATENTS):
    path = course_network.write(program.folder / "network.bin", network)
    np.save(program.folder / "in.npy", latents)
    program(
        "generate",
        "--model",
        path,
        "--latents",
        "in.npy",
        "--devices",
        device,
        "--dtype",
        "float32",
        "-o",
        "out.npy",
    )
    expected = course_network.generate(network, latents)
    assert 0.1 < expected.std() < 0.9, "flat or saturated images would hide errors"
    return np.abs(np.load(program.folder / "out.npy") - expected).max()


def tolerance(device):
    return 3e-5 if device == "cpu" else 3e-4


@pytest.mark.parametrize("seed", [0, 1])
def test_random_network_with_negative_gammas(program, device, seed):
    assert largest_error(program, device, course_network.random_network(seed)) < tolerance(device)


@pytest.mark.parametrize("factor", [1e5, 1e-5])
@pytest.mark.parametrize(
    ("layer", "channels"), [(0, slice(None)), (2, slice(None)), (3, slice(None)), (1, slice(7, 8))]
)
def test_scaled_feature_map(program, device, bundled, layer, channels, factor):
    bundled[f"gamma{layer}"][channels] *= factor
    bundled[f"beta{layer}"][channels] *= factor
    bundled[f"weights{layer + 1}"][..., channels] /= factor
    assert largest_error(program, device, bundled) < tolerance(device)


def test_channel_with_no_variance_and_one_with_no_gamma(program, device, bundled):
    bundled["gamma1"][3] *= np.sqrt(1e-5 / bundled["variance1"][3])
    bundled["variance1"][3] = 0
    bundled["gamma2"][5] = 0
    assert largest_error(program, device, bundled) < tolerance(device)


def test_sample_input_gives_the_reference_output(program, device, bundled):
    latents = np.loadtxt(DATA / "latents-10.txt", skiprows=1, dtype=np.float32)
    assert np.abs(course_network.generate(bundled, latents) - np.load(DATA / "reference-10.npy")).max() < 1e-7
    program(DATA / "network.bin", DATA / "latents-10.txt", "out.txt", "out.bmp", "--devices", device)
    assert "same" in program("compare", "out.txt", DATA / "reference-10.npy", "--tolerance", 4e-4).stdout


def test_vector_families_with_fused_multiply_add_give_the_same_bytes(program, tmp_path):
    if "avx512" not in program("inspect", "--devices", "cpu").stdout:
        pytest.skip("this CPU has no AVX-512")
    for family in ("avx512", "avx2"):
        assert family in program("inspect", "--devices", "cpu", "--kernels", family).stdout
        program(
            "generate",
            "--count",
            5,
            "--devices",
            "cpu",
            "--kernels",
            family,
            "--dtype",
            "float32",
            "-o",
            f"{family}.npy",
        )
    assert (tmp_path / "avx512.npy").read_bytes() == (tmp_path / "avx2.npy").read_bytes()


@pytest.mark.parametrize(
    ("name", "index", "value", "words"),
    [
        ("weights0", 3, np.nan, ["layer 0", "weights[3]", "byte 12", "nan"]),
        ("bias4", 2, np.inf, ["layer 4", "bias[2]", "byte 20549128", "inf"]),
        ("variance2", 9, -0.5, ["layer 2", "variance[9]", "-0.5", "0 or more"]),
    ],
)
def test_broken_value_is_named(program, tmp_path, bundled, name, index, value, words):
    bundled[name].flat[index] = value
    line = program.fails("inspect", course_network.write(tmp_path / "broken.bin", bundled))
    assert all(word in line for word in ["broken.bin", *words]), line


def zip_archive():
    memory = io.BytesIO()
    with zipfile.ZipFile(memory, "w") as archive:
        archive.writestr("generator/data.pkl", "")
    return memory.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("empty.bin", b"", "is empty"),
        ("cut.bin", bytes(range(100, 250)), "150 bytes, perhaps truncated (expected the 20549132"),
        ("input.txt", b"1\n0.5 -0.25\n", "swapped"),
        ("generator.pt", zip_archive(), "docs/your-model.md"),
        ("generator.pth", pickle.dumps({}, 2), "docs/your-model.md"),
        ("generator.h5", b"\x89HDF\r\n\x1a\n" + bytes(40), "docs/your-model.md"),
        ("generator.safetensors", (8).to_bytes(8, "little") + b'{"a":{}}', "docs/your-model.md"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_file_that_is_no_model_is_named(program, tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    line = program.fails("inspect", name)
    assert name in line and words in line
