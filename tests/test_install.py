"""make install, uninstall and dist, and what they deliver: used from a prefix that has been moved."""

import os
import re
import tarfile

import numpy as np
import pytest

from conftest import BUILD, MPI_ENVIRONMENT, MPIRUN, ROOT, Program
from packaging_tools import make, tool
from test_library import example, sanitizers

COMMANDS = ["generate", "score", "NETWORK", "compare", "inspect", "bench"]
HEADER = (ROOT / "src/facegen.h").read_text()
VERSION = re.search(r'FACEGEN_VERSION "(.*)"', HEADER)[1]


def install(*settings, goal="install"):
    if not (BUILD / "settings").is_dir():
        pytest.skip(f"{BUILD} was not built here")
    return make(goal, f"BUILD={os.path.relpath(BUILD, ROOT)}", *settings, timeout=900)


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def options(program, command):
    return set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", program(command, "--help").stdout, re.MULTILINE))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    stage = tmp_path_factory.mktemp("stage")
    install(f"DESTDIR={stage}", "PREFIX=/opt/face gen")
    return (stage / "opt/face gen").rename(stage / "moved")


def test_the_program_finds_its_network(prefix, program, tmp_path):
    (tmp_path / "link").symlink_to(prefix / "bin/facegen")
    Program([tmp_path / "link"], tmp_path)("generate", "--count", 2, "-o", "installed.npy")
    program("generate", "--count", 2, "-o", "built.npy")
    assert (tmp_path / "installed.npy").read_bytes() == (tmp_path / "built.npy").read_bytes()


def test_uninstall_removes_just_what_was_installed(tmp_path):
    (tmp_path / "bin").mkdir(mode=0o700)
    (tmp_path / "bin/other").touch()
    install(f"PREFIX={tmp_path}")
    assert files(tmp_path) >= {
        "include/facegen.h",
        "share/facegen/README.md",
        "share/facegen/slurm/course.sh",
    }
    assert (tmp_path / "bin").stat().st_mode & 0o777 == 0o700
    install(f"PREFIX={tmp_path}", goal="uninstall")
    assert files(tmp_path) == {"bin/other"}
    assert not list(tmp_path.rglob("facegen"))


@pytest.mark.parametrize(
    ("name", "table"), [("libfacegen.a", "--extern-only"), ("libfacegen.so", "--dynamic")]
)
def test_the_libraries_export_only_the_header(prefix, name, table):
    listing = tool("nm")("--defined-only", table, prefix / "lib" / name).stdout
    exported = re.findall(r"^\w+ \w (?!__(?:start_|stop_|asan|odr_asan))(\S+)$", listing, re.MULTILINE)
    assert sorted(exported) == sorted(re.findall(r"FACEGEN_API .*?(facegen_\w+)\(", HEADER))


@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_the_manuals_example_links_through_pkg_config(prefix, program, tmp_path, device, static):
    query = tool("pkg-config", PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig"))
    assert query("--modversion", "facegen").stdout.strip() == VERSION
    flags = query("--cflags", "--libs", *["--static"] * static, "facegen").stdout
    flags = flags.replace("-lfacegen", "-l:libfacegen.a") if static else flags
    (tmp_path / "example.c").write_text(example("c").replace('"auto"', f'"{device}"'))
    # Linked statically, the network is looked for from the user's program.
    path = prefix / "bin/example" if static else tmp_path / "example"
    sanitizing = [f"-fsanitize={name}" for name in sanitizers()]
    Program(os.environ.get("CC", "cc").split(), tmp_path)(
        "example.c", "-o", path, *sanitizing, *flags.split()
    )
    assert ("[libfacegen.so.1]" in tool("readelf")("--dynamic", path).stdout) != static
    search = f"{prefix}/lib:{os.environ.get('LD_LIBRARY_PATH', '')}"
    printed = Program([path], tmp_path, {"LD_LIBRARY_PATH": search})().stdout
    program("generate", "--count", 1, "--seed", 1, "--devices", device, "-o", "a.npy")
    pixel = (tmp_path / "a.npy").read_bytes()[-64 * 64 * 3 :][:3]
    assert printed == "first pixel: {} {} {}\n".format(*pixel)


def test_the_courses_names_are_installed(prefix, tmp_path):
    data = prefix / "share/facegen"
    for name in "facegen_parallel", "facegen_seq":
        Program([prefix / "bin" / name], tmp_path)(
            data / "network.bin", data / "latents-10.txt", name, "a.bmp"
        )
    compare = Program([prefix / "bin/compare_result"], tmp_path)
    assert "are same" in compare("facegen_parallel", "facegen_seq").stdout


def test_all_that_the_pages_refer_to_is_installed(prefix):
    pages = sorted(prefix.rglob("*.md"))
    assert len(pages) == 4 + len(list((ROOT / "docs").rglob("*.md")))
    missing = []
    for page in pages:
        text = page.read_text()
        links = re.findall(r"\]\((?!https?:)([^)#\s]+)", re.sub(r"(?s)```.*?```", "", text))
        scripts = re.findall(r"\b(?:scripts/[\w/]+\.py|slurm/[\w-]+\.\w+)", text)
        paths = [page.parent / link for link in links] + [prefix / "share/facegen" / name for name in scripts]
        missing += [f"{page.name}: {path}" for path in paths if not path.exists()]
    assert not missing


@pytest.mark.parametrize("linked", [False, True])
def test_the_modulefile_finds_its_prefix(prefix, tmp_path, linked):
    modules = prefix / "share/modulefiles"
    if linked:
        (tmp_path / "facegen").mkdir()
        (tmp_path / "facegen" / VERSION).symlink_to(modules / "facegen" / VERSION)
    modulecmd = tool("modulecmd", MODULEPATH=str(tmp_path if linked else modules))
    loading = modulecmd("bash", "load", "facegen").stdout
    found = tool("bash")("-ec", f"{loading}\ncommand -v facegen; pkg-config --modversion facegen").stdout
    assert found.split() == [str(prefix / "bin/facegen"), VERSION]


@pytest.mark.usefixtures("mpirun")
def test_make_check_passes_and_can_fail(executable, tmp_path):
    check = tool("bash", MPIRUN=MPIRUN, **MPI_ENVIRONMENT)
    assert "bash scripts/check.sh" in install("--dry-run", goal="check").stdout
    passed = check("scripts/check.sh", executable, "data").stdout
    assert "passed: the CPU" in passed and "passed: two ranks" in passed
    for name in "latents-10.txt", "reference-10.npy":
        (tmp_path / name).symlink_to(ROOT / "data" / name)
    (np.fromfile(ROOT / "data/network.bin", "<f4") * np.float32(1.01)).tofile(tmp_path / "network.bin")
    assert "FAILED: the CPU" in check("scripts/check.sh", executable, tmp_path, status=1).stdout


def test_the_man_page_holds_all_help(prefix, program):
    page = tool("groff")(
        "-man", "-Tascii", "-P-cbou", "-rLL=300n", "-ww", prefix / "share/man/man1/facegen.1"
    )
    assert page.stderr == ""
    text = " ".join(page.stdout.split())
    assert f"facegen {VERSION}" in text
    assert " -o, --output OUT\n" in page.stdout
    assert "75 stopped by a signal" in text
    for command in COMMANDS:
        for line in (
            program(command, "--help").stdout.replace("Usage:", "").replace("Options:", "").splitlines()
        ):
            assert " ".join(line.split()) in text


def complete(prefix, *words):
    script = """source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                [[ $(complete -p facegen) =~ -F\\ ([^ ]+) ]]
                "${BASH_REMATCH[1]}" "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    file = prefix / "share/bash-completion/completions/facegen"
    return set(tool("bash")("-c", script, "bash", file, prefix / "bin/facegen", *words).stdout.split())


def test_completion(prefix, program):
    assert complete(prefix, "") == {*COMMANDS, "--help", "--version"} - {"NETWORK"}
    assert complete(prefix, "ge") == {"generate"}
    for command in COMMANDS:
        assert complete(prefix, command, "--") == options(program, command) > {"--help"}
    assert complete(prefix, "generate", "--precision", "f") == {"fast", "fp32"}
    assert complete(prefix, "generate", "--dtype", "=", "") == {"uint8", "float32"}
    assert complete(prefix, "generate", "--model", "") == set()


def test_the_archive_holds_the_checkout_and_is_reproducible(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    tracked = tool("git")("ls-files").stdout.splitlines()
    archives = [tmp_path / build / f"facegen-{VERSION}.tar.gz" for build in "ab"]
    for archive in archives:
        make("dist", f"BUILD={archive.parent}")
    assert archives[0].read_bytes() == archives[1].read_bytes()
    with tarfile.open(archives[0]) as opened:
        assert opened.getnames() == [f"facegen-{VERSION}/{name}" for name in tracked]
