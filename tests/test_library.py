"""The shared library: the manual's examples as they are printed, and what it does with bad arguments."""

import ctypes
import importlib
import os
import re
import signal
import subprocess
import sys
from ctypes import byref, c_float, c_size_t, c_uint64, c_void_p

import numpy as np
import pytest

from conftest import BUILD, ROOT, Program

LIBRARY = BUILD / "libfacegen.so.1"
BAD_INPUT, FAILURE = 2, 3
PACKAGE = {"FACEGEN_LIBRARY": str(LIBRARY), "PYTHONPATH": str(ROOT / "python")}  # the checkout's, in Python


def example(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)[1]


def symbols(which):
    listing = subprocess.check_output(["nm", "--dynamic", f"--{which}-only", LIBRARY], text=True)
    return {line.split()[-1].split("@")[0] for line in listing.splitlines()}


def sanitizers():
    needed = symbols("undefined")
    names = {"__asan": "address", "__ubsan": "undefined", "__tsan": "thread"}
    return [name for prefix, name in names.items() if any(symbol.startswith(prefix) for symbol in needed)]


def import_package():
    """The checkout's Python package, on this build's library."""
    if sanitizers():
        pytest.skip("Python cannot load a library that was built with a sanitizer", allow_module_level=True)
    os.environ["FACEGEN_LIBRARY"] = str(LIBRARY)
    return importlib.import_module("facegen")


@pytest.fixture(scope="module")
def library():
    import_package()
    loaded = ctypes.CDLL(str(LIBRARY))
    loaded.facegen_last_error.restype = ctypes.c_char_p
    return loaded


@pytest.fixture
def model(library):
    handle = c_void_p()
    assert library.facegen_model_load(None, byref(handle)) == 0
    yield handle
    library.facegen_model_free(handle)


@pytest.fixture
def engine(library, model, device):
    handle = c_void_p()
    assert library.facegen_engine_open(model, f"{device},{device}".encode(), 0, 0, byref(handle)) == 0
    yield handle
    library.facegen_engine_close(handle)


def test_it_exports_only_its_header_and_needs_no_mpi():
    declared = re.findall(r"FACEGEN_API .*?(facegen_\w+)\(", (ROOT / "src/facegen.h").read_text())
    assert {name for name in symbols("defined") if not name.startswith("__")} == set(declared)
    assert not [name for name in symbols("undefined") if name.startswith("MPI_")]


def run_c(source, tmp_path, headers=ROOT / "src"):
    (tmp_path / "example.c").write_text(source)
    flags = [f"-fsanitize={name}" for name in sanitizers()] + ["-Wall", "-Wextra", "-Werror"]
    linking = (f"-I{headers}", f"-L{BUILD}", "-lfacegen", f"-Wl,-rpath,{BUILD}")
    Program([os.environ.get("CC", "cc")], tmp_path)(*flags, "example.c", *linking)
    return Program(["./a.out"], tmp_path)()


@pytest.mark.parametrize(
    "headers", ["src", "tests/released-headers/f34dc6a", "tests/released-headers/037e2f6"]
)
def test_the_c_example(program, tmp_path, headers):
    result = run_c(example("c"), tmp_path, ROOT / headers)
    program("generate", "--count", 1, "--seed", 1, "-o", "a.npy")
    assert result.stdout == "first pixel: {} {} {}\n".format(*np.load(tmp_path / "a.npy")[0, 0, 0])
    assert result.stderr == ""


def test_structs_of_an_earlier_release(program, tmp_path):
    """Bytes of 255 follow each struct, where today's have further fields."""
    source = """
#include <facegen.h>
#include <stdio.h>
#define BEFORE_JUNK(type, name) struct { type value; char junk[64]; } name; \\
    memset(&name, 255, sizeof name); name.value = (type){.struct_size = sizeof(type)}
int main(void) {
    static unsigned char image[64 * 64 * 3];
    facegen_model *model = NULL;
    facegen_engine *engine = NULL;
    BEFORE_JUNK(facegen_model_options, reading);
    BEFORE_JUNK(facegen_engine_options, opening);
    BEFORE_JUNK(facegen_request, request);
    request.value = facegen_default_request();
    request.value.count = 1, request.value.first = 5;
    request.value.images = image, request.value.images_bytes = sizeof image;
    int failed = facegen_model_load_with(NULL, &reading.value, &model) ||
                 facegen_engine_open_with(model, &opening.value, &engine) ||
                 facegen_run(engine, &request.value);
    printf("%zu %d %s", sizeof reading.value, image[6000], facegen_last_error());
    facegen_engine_close(engine);
    facegen_model_free(model);
    return failed;
}"""
    program("generate", "--indices", 5, "-o", "a.npy")
    (old_size, old), (size, new) = (
        map(int, run_c(source, tmp_path, ROOT / headers).stdout.split())
        for headers in ("tests/released-headers/037e2f6", "src")
    )
    assert old_size < size and old == new == np.load(tmp_path / "a.npy").flat[6000]


@pytest.mark.usefixtures("library")
def test_the_python_example(program, tmp_path):
    script = example("python") + "np.save('z.npy', latents)\nnp.save('images.npy', images)\n"
    Program([sys.executable, "-c", script], tmp_path, {"LD_LIBRARY_PATH": str(BUILD)})()
    program("generate", "--latents", "z.npy", "--dtype", "float32", "-o", "a.npy")
    assert np.array_equal(np.load(tmp_path / "images.npy"), np.load(tmp_path / "a.npy"))


def generate(library, engine, latents, images, labels=None):
    count, size = c_size_t(len(latents)), c_size_t(images.nbytes)
    return library.facegen_generate(engine, latents.ctypes, labels, count, images.ctypes, size)


def test_seeded_images_are_the_programs(library, engine, program, tmp_path, device):
    program("generate", "--count", 300, "--first", 2**40, "--seed", 2**63, "-o", "a.npy", "--devices", device)
    images = np.full((301, 64, 64, 3), 7, np.uint8)
    numbers = (c_uint64(2**63), c_uint64(2**40), None, c_size_t(300))
    assert library.facegen_generate_seeded(engine, *numbers, images.ctypes, c_size_t(images.nbytes)) == 0
    assert np.array_equal(images[:300], np.load(tmp_path / "a.npy"))
    assert (images[300] == 7).all()


def test_an_engine_survives_bad_input_silently(library, engine, capfd):
    latents = np.random.default_rng(0).uniform(-1, 1, (3, 100)).astype(np.float32)
    before, images = np.empty((2, 3, 64, 64, 3), np.uint8)
    assert generate(library, engine, latents, before) == 0
    for arguments, expected in [
        ((latents, images[:2]), b"found 24576 bytes"),
        ((latents * np.float32([[1], [np.nan], [1]]), images), b"latent 1, value 0"),
        ((latents * np.float32([[1], [1], [3e38]]), images), b"image 2"),
        ((latents, images, np.zeros(3, np.int32).ctypes), b"takes none"),
    ]:
        assert generate(library, engine, *arguments) == BAD_INPUT
        assert expected in library.facegen_last_error()
    assert generate(library, engine, latents, images) == 0
    assert np.array_equal(images, before)
    assert capfd.readouterr() == ("", "")


def test_bad_arguments_are_refused(library, model):
    handle = c_void_p(1)
    for call, arguments, expected in [
        (library.facegen_model_load, (b"missing.onnx", byref(handle)), b"missing.onnx"),
        (library.facegen_model_load, (None, None), b"model is NULL"),
        (library.facegen_model_set_range, (model, c_float(1), c_float(0)), b"the lower first"),
        (library.facegen_model_set_image_shape, (model, 5, 5, 1), b"5,5,1"),
        (library.facegen_engine_open, (model, b"tpu", 0, 0, byref(handle)), b"found 'tpu'"),
        (library.facegen_engine_open, (model, None, 3, 0, byref(handle)), b"precision: found 3"),
        (library.facegen_engine_open, (model, None, 0, 2, byref(handle)), b"pixel_type: found 2"),
        (library.facegen_engine_open_with, (model, byref(c_size_t(3)), byref(handle)), b"struct_size is 3"),
        (library.facegen_model_load_with, (None, byref(c_size_t(800)), byref(handle)), b"struct_size is 800"),
        (library.facegen_model_load_with, (None, None, byref(handle)), b"options is NULL"),
        (library.facegen_generate, (None, None, None, c_size_t(1), None, c_size_t(0)), b"engine is NULL"),
    ]:
        assert call(*arguments) == BAD_INPUT
        assert expected in library.facegen_last_error()
    assert handle.value is None


def test_a_range_that_is_set_too_late_is_refused(library, model, engine):
    assert library.facegen_model_set_range(model, c_float(0), c_float(1)) == 0
    latents, images = np.zeros((1, 100), np.float32), np.empty((1, 64, 64, 3), np.uint8)
    assert generate(library, engine, latents, images) == BAD_INPUT
    assert b"after the engine was opened" in library.facegen_last_error()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_engine_gives_an_error_after_fork(library, engine):
    latents, images = np.zeros((1, 100), np.float32), np.empty((1, 64, 64, 3), np.uint8)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        status = generate(library, engine, latents, images)
        library.facegen_engine_close(engine)
        os._exit(status if b"before fork" in library.facegen_last_error() else 99)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == FAILURE
    assert generate(library, engine, latents, images) == 0


@pytest.mark.usefixtures("library")
def test_threads_that_cannot_start_do_not_end_the_host(tmp_path):
    """Caps the address space ever higher, from where no thread fits until all sixteen do."""
    script = """
import os, resource, facegen
statm = open("/proc/self/statm")
for room in range(4, 4000, 12):
    generator = facegen.Generator(devices="cpu", threads=16)
    statm.seek(0)
    used = int(statm.read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    resource.setrlimit(resource.RLIMIT_AS, (used + (room << 20), -1))
    try:
        generator.sample(32)
        print("made the images")
        break
    except (facegen.Error, MemoryError) as error:
        print(error)
    resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
"""
    lines = Program([sys.executable, "-c", script], tmp_path, PACKAGE)().stdout.splitlines()
    assert any("cannot start" in line for line in lines) and lines[-1] == "made the images"


def test_the_callers_cuda_context_is_left_as_it_was(library, model, gpu):
    """With one GPU, a context of the caller's own stands in for another device's."""
    driver, own, current, engine = ctypes.CDLL("libcuda.so.1"), c_void_p(), c_void_p(), c_void_p()
    memory, host = c_void_p(), np.ones((1, 64, 64, 3), np.uint8)
    assert driver.cuInit(0) == driver.cuCtxCreate_v2(byref(own), 0, 0) == 0
    assert driver.cuMemAllocManaged(byref(memory), c_size_t(16), 1) == 0
    for call in [
        lambda: library.facegen_engine_open(model, gpu.encode(), 0, 0, byref(engine)),
        lambda: generate(library, engine, np.zeros((1, 100), np.float32), host),
        lambda: library.facegen_copy_from_gpu(host.ctypes, memory, c_size_t(16), None),
        lambda: library.facegen_engine_close(engine) and 0,
    ]:
        assert call() == 0, library.facegen_last_error()
        assert driver.cuCtxGetCurrent(byref(current)) == 0 and current.value == own.value
    assert library.facegen_copy_from_gpu(host.ctypes, host.ctypes, c_size_t(16), None) == BAD_INPUT
    assert driver.cuCtxDestroy_v2(own) == 0
