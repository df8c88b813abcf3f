"""The Makefile's handling of settings, and scripts/setup.sh against stand-ins for apt-get, sudo and pip."""

import os
import re
import shutil
import sys

import pytest

from conftest import ROOT
from packaging_tools import FRESH_MAKE, make, script, tool

C_OBJECT, MPI_OBJECT, CUDA_OBJECT = (
    "src/base/error.c",
    "src/cluster/placement.c",
    "kernels/cuda/epilogue_table.cu",
)
PLAIN = ("NVCC=", "CC=cc", "MPICC=mpicc", "CFLAGS=", "CPPFLAGS=", "SANITIZE=", "WERROR=")


@pytest.fixture
def compiles(tmp_path):
    """Whether make compiles a source, given these settings."""

    def run(source, *settings):
        output = make(f"BUILD={tmp_path}", f"{tmp_path}/obj/{source}.o", *PLAIN, *settings).stdout
        return output.rstrip().endswith(f" {source}")

    return run


@pytest.mark.parametrize(
    "change", ["CFLAGS=-O1", "CPPFLAGS=-DNAME='\"a b\"'", "SANITIZE=undefined", "WERROR=1"]
)
def test_changed_flags_rebuild(compiles, change):
    builds = [compiles(C_OBJECT), compiles(C_OBJECT), compiles(C_OBJECT, change), compiles(C_OBJECT, change)]
    assert builds == [True, False, True, False]


@pytest.mark.parametrize(
    ("variable", "real", "source"), [("CC", "cc", C_OBJECT), ("MPICC", "mpicc", MPI_OBJECT)]
)
def test_another_compiler_rebuilds(compiles, tmp_path, variable, real, source):
    other = f"{variable}=" + str(script(tmp_path / "other", f'exec {real} "$@"'))
    assert [compiles(source), compiles(source, other), compiles(source, other)] == [True, True, False]


def test_cuda_settings_rebuild(compiles):
    nvcc = f"NVCC={tool('nvcc').words[0]}"
    assert compiles(C_OBJECT)
    assert compiles(C_OBJECT, nvcc)
    assert [compiles(CUDA_OBJECT, nvcc, f"CUDA_ARCHS={arch}") for arch in (80, 80, 90)] == [True, False, True]


@pytest.mark.parametrize(
    ("goal", "gpus", "setting", "expected"),
    [
        ("demo", [], None, []),
        ("test", [], None, []),
        ("demo", ["8.6", "8.9", "9.0"], None, [80, 90]),
        ("demo", ["13.0"], None, [120]),
        ("demo", [], "CUDA_ARCHS", [90]),
        ("demo", ["8.0"], "CUDA_ARCHS", [90]),
        ("test", [], "NVCC", [70, 80, 90, 100]),
        ("all", [], None, [70, 80, 90, 100]),
        ("all", ["12.0"], None, [70, 80, 90, 100, 120]),
    ],
)
def test_which_gpus_are_built_for(tmp_path, monkeypatch, goal, gpus, setting, expected):
    codes = "printf 'sm_%s\\n' 50 60 61 70 75 80 86 89 90 100 120"
    nvcc = script(tmp_path / "nvcc", f'[ "$1" != --list-gpu-code ] || {codes}')
    script(
        tmp_path / "nvidia-smi", "".join(f"echo {gpu}; " for gpu in gpus) or "echo NVIDIA-SMI failed; exit 9"
    )
    for name, value in {"CUDA_ARCHS": "90", "NVCC": str(nvcc)}.items():
        monkeypatch.setenv(name, value) if name == setting else monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    plan = make("--dry-run", goal, f"BUILD={tmp_path}/build").stdout
    assert sorted({int(code) for code in re.findall(r"code=sm_(\d+)\b", plan)}) == expected
    assert ("No GPU here" in plan) == (not expected)
    assert ("compiling src/facegen.c" in plan) == (goal != "all")


def test_install_keeps_the_settings_of_the_last_build(compiles, tmp_path):
    compiles(C_OBJECT, "CFLAGS=-DLAST='$$1'")
    plan = make("--dry-run", "install", f"BUILD={tmp_path}").stdout
    assert "-DLAST='$1'" in plan
    assert f" {C_OBJECT}\n" not in plan
    assert ".cu" not in plan


@pytest.mark.parametrize(
    ("header", "has_jpeg"),
    [
        ("#define LIBJPEG_TURBO_VERSION 2.1.5", True),
        ("#define JPEG_LIB_VERSION 90", False),
        ("#error absent", False),
    ],
)
def test_only_libjpeg_turbo_is_used(tmp_path, header, has_jpeg):
    (tmp_path / "jpeglib.h").write_text(header + "\n")
    plan = make("--dry-run", f"BUILD={tmp_path}/build", *PLAIN, f"CPPFLAGS=-I{tmp_path}").stdout
    assert ("-ljpeg" in plan) == has_jpeg
    assert ("jpeg_absent.c" in plan) == ("No libjpeg-turbo" in plan) == (not has_jpeg)


def test_a_build_without_libjpeg_names_it(tmp_path):
    (tmp_path / "main.c").write_text("""
        #include "codecs/codec.h"
        #include <stdio.h>
        int main(void) {
            fg_error error;
            fg_encoding jpeg = {FG_ENCODING_JPEG, 95};
            fg_status status = fg_encoding_check(jpeg, (fg_shape){8, 8, 3}, &error);
            puts(error.message);
            return status;
        }""")
    codecs = [f"src/codecs/{name}.c" for name in ("codec", "jpeg_absent", "png", "deflate")]
    sources = [tmp_path / "main.c", *codecs, *(f"src/base/{name}.c" for name in ("error", "text", "crc32"))]
    tool("cc")("-Isrc", "-Ikernels", *sources, "-lz", "-o", tmp_path / "main")
    assert "JPEG needs libjpeg-turbo" in tool(str(tmp_path / "main"))(status=2).stdout


@pytest.fixture
def machine(tmp_path):
    """The variables of a machine without zlib, whose apt-get notes its arguments and then provides zlib."""
    for name in ("bin", "include"):
        (tmp_path / name).mkdir()
    (tmp_path / "include/zlib.h").write_text("#error not installed\n")
    provide = f'[ "$1" = update ] || rm {tmp_path}/include/zlib.h'
    script(tmp_path / "bin/apt-get", f'echo "$@" >>{tmp_path}/apt.log; {provide}')
    script(tmp_path / "bin/sudo", '[ "$1" = -n ] && shift; exec "$@"')
    return {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "CPPFLAGS": f"-I{tmp_path}/include", "NVCC": ""}


def test_plain_make_names_what_is_missing_and_installs_nothing(machine, tmp_path):
    plain_make = tool("make", **machine, **FRESH_MAKE)
    errors = plain_make(f"BUILD={tmp_path}/build", "MPICC=absent-mpicc", status=2).stderr
    assert "zlib1g-dev" in errors
    assert "Open MPI (absent-mpicc)" in errors
    assert not (tmp_path / "apt.log").exists()
    assert not (tmp_path / "build/obj").exists()


def test_an_old_cuda_is_named(tmp_path):
    nvcc = script(tmp_path / "nvcc", 'echo "Cuda compilation tools, release 11.8, V11.8.89"')
    errors = tool("make", **FRESH_MAKE)(f"BUILD={tmp_path}/build", f"NVCC={nvcc}", status=2).stderr
    assert "CUDA 12 or later" in errors
    assert "it is 11.8; make NVCC= builds for the CPU only" in errors
    assert not (tmp_path / "build/obj").exists()


def test_setup_installs_just_what_is_missing(machine, tmp_path):
    for _ in range(2):
        tool("bash", **machine)("scripts/setup.sh", "build")
        update, install = (tmp_path / "apt.log").read_text().splitlines()
        assert update.startswith("update")
        assert [word for word in install.split() if word.endswith(("-dev", "-bin", "gcc"))] == ["zlib1g-dev"]


def test_setup_names_what_it_cannot_install(machine, tmp_path):
    script(tmp_path / "bin/apt-get", "exit 100")
    errors = tool("bash", **machine)("scripts/setup.sh", "build", status=2).stderr
    assert "As root: apt-get install --no-install-recommends zlib1g-dev\n" in errors


@pytest.mark.parametrize("has_packages", [True, False])
def test_without_a_network_the_present_python_is_used(machine, tmp_path, has_packages):
    for name in ("scripts/setup.sh", "tests/requirements.txt"):
        (tmp_path / name).parent.mkdir()
        shutil.copy(ROOT / name, tmp_path / name)
    # Its .venv has a pip that can fetch nothing.
    venv = "mkdir -p .venv/bin; exec ln -s /bin/false .venv/bin/python"
    run = f'exec {sys.executable} {"" if has_packages else "-I -S"} "$@"'
    python = script(tmp_path / "bin/python3", f'if [ "$2" = venv ]; then {venv}; fi; {run}')
    result = tool("bash", tmp_path, **machine)("scripts/setup.sh", "test", status=0 if has_packages else 2)
    if has_packages:
        assert result.stdout == f"{python}\n"
    else:
        assert "Missing Python packages" in result.stderr
        assert "pytest" in result.stderr.splitlines()[-1]


def test_a_build_without_the_libraries_of_scores_names_them(tmp_path):
    settings = ["PNG_LIBS=", "ARCHIVE_LIBS=", "LAPACK_LIBRARIES=libabsent.so"]
    plan = make("--dry-run", f"BUILD={tmp_path}/build", *PLAIN, *settings).stdout
    assert "-lpng" not in plan and "-larchive" not in plan and "libabsent.so" in plan
    assert "images/png_absent.c" in plan and "images/archive_absent.c" in plan
    (tmp_path / "main.c").write_text("""
        #include "images/archive.h"
        #include "images/picture.h"
        #include "metrics/lapack.h"
        #include <stdio.h>
        int main(void) {
            fg_error errors[4];
            fg_archive archive;
            int sum = fg_picture_decode_png((fg_bytes){0}, NULL, errors) + fg_lapack_load(errors + 1) +
                      fg_picture_decode_jpeg((fg_bytes){0}, NULL, errors + 2) +
                      fg_archive_open("a.zip", &archive, errors + 3);
            for (int i = 0; i < 4; i++)
                puts(errors[i].message);
            return sum;
        }""")
    sources = [f"src/images/{name}_absent.c" for name in ("png", "jpeg", "archive")]
    sources += [tmp_path / "main.c", "src/metrics/lapack.c", "src/base/error.c", "src/base/text.c"]
    flags = ["-Isrc", "-Ikernels", '-DFG_LAPACK_LIBRARIES="libabsent.so"', "-pthread"]
    tool("cc")(*flags, *sources, "-ldl", "-o", tmp_path / "main")
    lines = tool(str(tmp_path / "main"))(status=4 * 2).stdout.splitlines()
    for line, library in zip(lines, ["libpng", "LAPACK", "libjpeg-turbo", "libarchive"], strict=True):
        assert library in line
