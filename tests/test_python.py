"""The Python package with NumPy alone: the program's bytes, from arguments of every type and layout."""

import concurrent.futures
import ctypes
import multiprocessing
import pickle
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from conftest import ROOT, Program
from small_models import save_model
from test_library import PACKAGE, import_package
from waiting import running, wait_until

facegen = import_package()

LATENTS = np.random.default_rng(0).integers(-8, 8, (6, 8)) / 4  # exact in every type of float
LABELS = np.array([4, 0, 2, 2, 1, 3])


class Foreign:
    """Another library's array, which offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model") / "small.onnx", classes=5)[-1]


@pytest.fixture(scope="module")
def small(path):
    return facegen.Generator(path, devices="cpu")


@pytest.fixture
def written(program, tmp_path):
    def images(*arguments):
        program("generate", *arguments, "-o", "a.npy")
        return np.load(tmp_path / "a.npy")

    return images


@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_sample_gives_the_programs_bytes(written, device, dtype, precision):
    count = 20 if device == "cpu" else 5000
    with facegen.Generator(devices=device, precision=precision) as generator:
        images = generator.sample(count, seed=2**63, first=2**40, dtype=dtype)
    options = ["--devices", device, "--dtype", dtype, "--precision", precision]
    assert images.dtype == dtype and images.shape == (count, 64, 64, 3)
    assert (
        images.tobytes() == written("--count", count, "--seed", 2**63, "--first", 2**40, *options).tobytes()
    )


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        ({"count": 700, "first": 3}, "--count 700 --first 3"),
        (
            {"count": 40, "distribution": "truncated", "truncate": 0.4},
            "--count 40 --distribution truncated --truncate 0.4",
        ),
        (
            {"count": 40, "labels": 3, "distribution": "uniform"},
            "--count 40 --label 3 --distribution uniform",
        ),
        (
            {"seeds": [85, 2**32 - 1, *range(40)], "truncate": 0.5},
            f"--seeds 85,{2**32 - 1},0-39 --truncate 0.5",
        ),
    ],
)
def test_options_mean_what_the_programs_do(written, path, device, arguments, line):
    images = facegen.Generator(path, devices=device, batch=7).sample(**arguments)
    np.testing.assert_array_equal(images, written("--model", path, "--devices", device, *line.split()))


def test_latents_are_those_of_sample(small):
    np.testing.assert_array_equal(small(small.latents(9, 5, 2), first=2), small.sample(9, 5, 2))
    np.testing.assert_array_equal(small.latents(seeds=85)[0], np.float32(np.random.RandomState(85).randn(8)))
    assert (small.latent_shape, small.image_shape, small.class_count) == ((8,), (6, 10, 3), 5)
    assert small.sample(0).shape == small(np.empty((0, 8)), []).shape == (0, 6, 10, 3)


FORMS = {
    "default types": lambda array: array,
    "float16": lambda array: array.astype(np.float16),
    "big-endian": lambda array: array.astype(">f4"),
    "Fortran order": lambda array: np.asfortranarray(array, np.float32),
    "strided": lambda array: np.repeat(np.float32(array), 2, axis=-1)[..., ::2],
    "reversed": lambda array: np.float32(array[::-1])[::-1],
    "unaligned": lambda array: np.frombuffer(b"\0" + np.float32(array).tobytes(), "f4", offset=1).reshape(
        array.shape
    ),
    "more axes": lambda array: array[..., None, None],
    "lists": lambda array: array.tolist(),
    "DLPack": Foreign,
    "DLPack reversed and transposed": lambda array: Foreign(np.asfortranarray(array[::-1])[::-1]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_type_and_layout_is_converted(small, form):
    expected = small(np.float32(LATENTS), np.int32(LABELS))
    np.testing.assert_array_equal(small(FORMS[form](LATENTS), FORMS[form](LABELS)), expected)


def test_given_latents_and_labels_give_the_programs_bytes(small, path, written, tmp_path):
    np.save(tmp_path / "z.npy", LATENTS)
    np.save(tmp_path / "y.npy", LABELS)
    expected = written("--model", path, "--devices", "cpu", "--latents", "z.npy", "--labels", "y.npy")
    np.testing.assert_array_equal(small(LATENTS, LABELS), expected)
    np.testing.assert_array_equal(small(LATENTS[0], 4), expected[:1])


def test_out_is_filled_and_nothing_around_it(small):
    memory = np.full((8, 6, 10, 3), np.nan, np.float32)
    out = Foreign(memory[1:7])
    assert small(LATENTS, out=out) is out
    np.testing.assert_array_equal(memory[1:7], small(LATENTS, dtype=np.float32))
    assert np.isnan(memory[[0, 7]]).all()


IMAGES = np.empty((6, 6, 10, 3), np.uint8)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"latents": LATENTS.T}, r"found shape \(8, 6\) \(expected \(N, 8\)\)"),
        ({"latents": LATENTS.ravel()}, "found shape"),
        ({"latents": LATENTS.reshape(6, 2, 4)}, "found shape"),
        ({"latents": LATENTS + 0j}, "complex128"),
        ({"latents": LATENTS.astype(str)}, "expected real numbers"),
        ({"latents": np.ma.masked_less(LATENTS, 0)}, "masked"),
        ({"latents": np.vstack([LATENTS, [1e300] * 8])}, "latent 6, value 0: found inf"),
        ({"labels": LABELS + 2**32}, r"labels\[0\]: found 4294967300"),
        ({"labels": LABELS / 2}, r"labels\[4\]: found 0.5"),
        ({"labels": -1}, "from 0 to 4"),
        ({"labels": LABELS[:5]}, "labels: found 5"),
        ({"labels": np.eye(5)[LABELS]}, r"labels: found shape \(6, 5\)"),
        ({"inputs": {"psi": 1}}, "psi"),
        ({"dtype": float}, "dtype: found 'float64'"),
        ({"seed": -1}, "seed: found -1"),
        ({"first": 1.5}, "integer"),
        ({"truncate": float("nan")}, "truncate: found nan"),
        ({"out": IMAGES.tolist()}, "out: found list"),
        ({"out": IMAGES.astype(float)}, "out: found float64"),
        ({"out": IMAGES, "dtype": "float32"}, "out: found uint8"),
        ({"out": IMAGES[:5]}, "out: found shape"),
        ({"out": IMAGES[::-1]}, "contiguous"),
        ({"out": np.frombuffer(IMAGES.tobytes(), np.uint8).reshape(IMAGES.shape)}, "writable"),
    ],
)
def test_the_rest_is_refused(small, arguments, cause):
    with pytest.raises((facegen.InputError, TypeError), match=cause):
        small(**({"latents": LATENTS} | arguments))
    assert small(LATENTS).any()


def test_bad_models_and_options_are_refused(small):
    for call, cause in [
        (lambda: facegen.Generator("missing.onnx"), "missing.onnx"),
        (lambda: facegen.Generator(precision="half"), "precision: found 'half'"),
        (lambda: facegen.Generator(value_range=(1, 0)), "the lower first"),
        (lambda: facegen.Generator(devices="tpu").sample(1), "found 'tpu'"),
        (lambda: facegen.Generator().sample(1, labels=0), "takes none"),
        (lambda: small.sample(2, seeds=[1, 2]), "either a count"),
        (lambda: small.sample(seeds=[2**32]), r"seeds\[0\]"),
    ]:
        with pytest.raises(facegen.InputError, match=cause):
            call()


def test_the_structs_are_those_of_the_header(tmp_path):
    structs = {
        "request": "Request",
        "input": "Input",
        "model_options": "ModelOptions",
        "engine_options": "EngineOptions",
    }
    lines = ["#include <facegen.h>"]
    for c_name, name in structs.items():
        struct = getattr(facegen._library, name)
        lines.append(f'_Static_assert(sizeof(facegen_{c_name}) == {ctypes.sizeof(struct)}, "");')
        for field, _ in struct._fields_:
            lines.append(
                f'_Static_assert(offsetof(facegen_{c_name}, {field}) == {getattr(struct, field).offset}, "");'
            )
    Program(["cc"], tmp_path)("-fsyntax-only", f"-I{ROOT}/src", "-xc", "-", input="\n".join(lines))


def test_threads_may_share_a_generator(small):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda first: small.sample(50, first=first), range(0, 1000, 50)))
    np.testing.assert_array_equal(np.concatenate(parts), small.sample(1000))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_it_works_after_fork_pickling_closing_and_saving(small, tmp_path):
    expected = small.sample(3)
    context = multiprocessing.get_context("fork")
    child = context.Process(target=lambda: np.save(tmp_path / "child.npy", small.sample(3)), daemon=True)
    child.start()
    child.join(60)
    small.close()
    small.save(tmp_path / "saved.onnx")
    np.testing.assert_array_equal(np.load(tmp_path / "child.npy"), expected)
    for other in (
        small,
        pickle.loads(pickle.dumps(small)),
        facegen.Generator(tmp_path / "saved.onnx", devices="cpu"),
    ):
        np.testing.assert_array_equal(other.sample(3), expected)


def test_a_large_model_loads_before_and_after_fork(tmp_path):
    """Its weights are copied by several threads, of which the child has none."""
    save_model(tmp_path / "large.onnx", latent_size=4096)
    script = """
import os, signal, facegen
expected = facegen.Generator("large.onnx", devices="cpu").sample(1)
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int((facegen.Generator("large.onnx", devices="cpu").sample(1) != expected).any()))
assert os.wait()[1] == 0
facegen.Generator("large.onnx", devices="cpu")
"""
    Program([sys.executable, "-c", script], tmp_path, PACKAGE | {"OMP_NUM_THREADS": "2"})()


def test_a_dropped_generator_ends_its_threads(path):
    before = set(Path("/proc/self/task").iterdir())
    generator = facegen.Generator(path, devices="cpu")
    generator.sample(1)
    started = set(Path("/proc/self/task").iterdir()) - before
    del generator
    assert started and wait_until(lambda: not any(task.exists() for task in started))


def test_a_long_call_can_be_interrupted(tmp_path):
    """The whole call would take hours. The images are reported by a thread, while it runs."""
    script = """
import threading, numpy, facegen
generator = facegen.Generator(devices="cpu", threads=1)
out = numpy.memmap("sparse", numpy.uint8, "w+", shape=(10_000_000, 64, 64, 3))
def report():
    while not out[2].any(): pass
    print("running", flush=True)
threading.Thread(target=report).start()
try:
    generator.sample(len(out), out=out)
except KeyboardInterrupt:
    print("usable:", (generator.sample(1) == out[0]).all())
"""
    python = Program([sys.executable, "-c", script], tmp_path, PACKAGE)
    with running(python.start(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))) as process:
        assert process.stdout.readline() == "running\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "usable: True\n"
    (tmp_path / "sparse").unlink()


def test_out_on_a_gpu_that_is_not_the_current_one_starts_that_gpu_alone():
    """PyTorch refuses DLPack for such a tensor. No machine has a GPU 57, so the error shows the choice."""

    class Tensor:
        def __init__(self):
            self.__cuda_array_interface__ = {"data": (4096, False), "shape": (1, 64, 64, 3), "typestr": "|u1"}

        def __dlpack_device__(self):
            return 2, 57

        def __dlpack__(self, stream=None):
            raise BufferError("not the current device")

    with pytest.raises(facegen.Error, match="57"):
        facegen.Generator().sample(1, out=Tensor())
