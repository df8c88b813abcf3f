"""The CUDA backend: every kernel family against float64, the bundled network's promises, and its memory."""

import ctypes
import json
import shutil
from contextlib import contextmanager

import numpy as np
import pytest

from conftest import BUILD, ROOT, Program

pytestmark = pytest.mark.gpu

SKIPPED = 77
KERNEL_TEST = BUILD / "tests" / "test_kernels"
TOLERANCES = {"exact": 3e-4, "fast": 5e-3}


@pytest.fixture
def images(program, gpu, tmp_path):
    def generate(*options):
        program("generate", "--devices", gpu, "--dtype", "float32", "-o", "images.npy", *options)
        return np.load(tmp_path / "images.npy")

    return generate


def run_kernel_test(*words, before=()):
    result = Program([*before, KERNEL_TEST, "cuda"], ROOT)(*words, status=None, timeout=900)
    if result.returncode == SKIPPED:
        pytest.skip(result.stdout.strip())
    complaints = [line for line in result.stdout.splitlines() if not line.startswith("ok")]
    assert result.returncode == 0, "\n".join(complaints) + result.stderr
    return result.stdout


@pytest.mark.parametrize(
    ("family", "precision", "kernel"),
    [
        ("sm90", "exact", "conv_sm90 paired"),
        ("sm90", "fast", "conv_sm90 half "),
        ("mma", "exact", "conv_mma paired"),
        ("mma", "fast", "conv_mma half"),
        ("fp32", "fp32", "conv_fp32"),
    ],
)
def test_kernels_meet_the_reference(family, precision, kernel):
    assert kernel in run_kernel_test(family, precision)


def run_sanitizer(tool, *words, only=None):
    """`only` is a part of the name of the kernels to check."""
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not installed")
    sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", 1]
    return run_kernel_test(*words, before=sanitizer + (["--kernel-name", f"kns={only}"] if only else []))


SANITIZED = [("sm90", "exact"), ("sm90", "fast"), ("mma", "exact")]
TOOLS = [("memcheck", ""), ("synccheck", "n=257"), ("racecheck", "n=33")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "cases", "family", "precision"),
    # initcheck does not see what TMA stores, so it cannot judge Hopper's kernels.
    [(*tool, *target) for tool in TOOLS for target in SANITIZED] + [("initcheck", "kinds", "mma", "exact")],
)
def test_compute_sanitizer_is_clean(tool, cases, family, precision):
    assert "0 errors" in run_sanitizer(tool, family, precision, cases)


def compute_capability():
    """The major number of the first GPU, from the driver."""
    driver, major, attribute = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), 75
    assert driver.cuInit(0) == 0
    assert driver.cuDeviceGetAttribute(ctypes.byref(major), attribute, 0) == 0
    return major.value


def test_bundled_network_gets_the_tuned_kernels(program, gpu):
    if compute_capability() != 9:
        pytest.skip("needs a Hopper GPU")
    text = program("inspect", "--devices", gpu).stdout
    assert text.count("conv_sm90 paired") == 3
    assert "output_sm90 split" in text


@pytest.mark.parametrize("kernels", ["sm90", "split", "mma"])
@pytest.mark.parametrize("precision", TOLERANCES)
def test_many_images_keep_the_accuracy_promise(images, precision, kernels):
    # Float32 is within 3e-6 of float64 here, and the reference would take minutes for so many.
    truth = images("--count", 5000, "--precision", "fp32")
    made = images("--count", 5000, "--precision", precision, "--kernels", kernels)
    assert np.abs(made - truth).max() < TOLERANCES[precision] - 1e-5


@pytest.mark.parametrize("scale", [1, 1.3, 1.7])
def test_wide_latents_keep_the_accuracy_promise(images, tmp_path, scale):
    """They lie below, around and above the largest that the probe vouches for."""
    np.save(tmp_path / "wide.npy", scale * np.random.default_rng(4).standard_normal((5000, 100), np.float32))
    truth = images("--latents", "wide.npy", "--precision", "fp32")
    assert np.abs(images("--latents", "wide.npy") - truth).max() < TOLERANCES["exact"] - 1e-5


@pytest.mark.parametrize("precision", ["exact", "fast", "fp32"])
def test_bytes_do_not_depend_on_the_batch(images, precision):
    whole = images("--count", 700, "--batch", 700, "--precision", precision)
    assert np.array_equal(whole, images("--count", 700, "--batch", 77, "--precision", precision))
    assert np.array_equal(whole[613:614], images("--indices", 613, "--precision", precision))


def test_only_wild_latents_are_made_again(images, tmp_path):
    latents = np.random.default_rng(3).uniform(-1, 1, (600, 100)).astype(np.float32)
    np.save(tmp_path / "tame.npy", latents)
    wild = {0: 2, 255: 3, 256: 5, 257: 1e4, 599: 1e6}
    for image, factor in wild.items():
        latents[image] *= factor
    np.save(tmp_path / "wild.npy", latents)

    made = images("--latents", "wild.npy")
    truth = images("--latents", "wild.npy", "--precision", "fp32")
    assert np.abs(made - truth).max() < 3e-4
    assert np.array_equal(made[[257, 599]], truth[[257, 599]])
    others = np.delete(np.arange(600), list(wild))
    assert np.array_equal(made[others], images("--latents", "tame.npy")[others])


@contextmanager
def gpu_memory_left(mebibytes):
    """Takes the rest of the first GPU's memory, through the driver."""
    driver = ctypes.CDLL("libcuda.so.1")
    context, free, total, block = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_uint64()
    assert driver.cuInit(0) == 0
    assert driver.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
    try:
        assert driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
        taken = ctypes.c_size_t(free.value - (mebibytes << 20))
        assert driver.cuMemAlloc_v2(ctypes.byref(block), taken) == 0
        yield
    finally:
        assert driver.cuCtxDestroy_v2(context) == 0


@pytest.mark.slow  # and it would starve any test that runs beside it
def test_too_little_memory_shrinks_the_batch_or_is_named(program, gpu):
    with gpu_memory_left(1500):
        options = ["--devices", gpu, "--count", 8192, "--batch", 8192, "--discard", "--json"]
        summary = json.loads(program("generate", *options).stdout)
        assert summary["images"] == 8192
        assert summary["devices"][0]["batch"] < 2048
        huge = ["--devices", gpu, "--layers", "8,64x64x64,k4:64,k4:64,k4:2048,k4:3"]
        assert "too little memory" in program.fails("bench", *huge, status=3)


@pytest.mark.slow
def test_a_batch_of_one_needs_memory_for_one_image(program, gpu):
    """Each map takes 67 MB an image, so the probe's 32 images would not fit at once."""
    layers = "8,64x64x16,k4:16,k4:16,k4:16,k4:16,c3:16,c3:3"
    with gpu_memory_left(1500):
        options = ["--devices", gpu, "--layers", layers, "--batch", 1, "--seconds", 0.05, "--check", 1]
        assert json.loads(program("bench", "--json", *options).stdout)["max_abs_error"] < 3e-4
