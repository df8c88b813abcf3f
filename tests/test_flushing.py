"""Status 0 means that the data is on the disk, and a manifest lists no shard before it is."""

import json
import shutil
import subprocess

import pytest

from conftest import Program
from odd_disk import odd_disk
from small_models import read_tree, save_model
from waiting import namespace

SHARDS = ("--shard-size", 10, "-o", "out/a-%d.tar", "-o", "out/a-%d/", "--save-latents", "out/z-%d.npy")
SINGLE = (
    "-o",
    "out/a.npz",
    "-o",
    "out/a.bmp",
    "-o",
    "out/d/",
    "--save-latents",
    "out/z.npy",
    "--trace",
    "out/t.json",
)


@pytest.fixture
def run(tmp_path_factory):
    return [*save_model(tmp_path_factory.mktemp("model") / "small.onnx", classes=4), "--count", 45]


@pytest.fixture
def logged(program, tmp_path, tmp_path_factory):
    """Runs the program, and returns its renames and flushes in order."""
    log = tmp_path / "log"

    def events(*arguments):
        log.write_text("")
        program(*arguments, env=odd_disk(tmp_path_factory, network=False) | {"EVENT_LOG": str(log)})
        return log.read_text().splitlines()

    return events


def flushes(events):
    return sum(event.startswith("flush") for event in events)


@pytest.mark.parametrize("outputs", [SHARDS, SINGLE], ids=["shards", "single"])
def test_data_is_flushed_before_its_name_and_the_name_after(logged, tmp_path, run, outputs):
    events, out = logged(*run, *outputs), tmp_path / "out"
    assert f"flush {tmp_path.stat().st_ino}" in events
    for path in out.glob("[!.]*"):
        named = max(i for i, event in enumerate(events) if event == f"rename out/{path.name}")
        assert f"flush {path.stat().st_ino}" in events[:named], path
        assert f"flush {out.stat().st_ino}" in events[named:], path


@pytest.mark.parametrize("outputs", [SHARDS, SINGLE], ids=["shards", "single"])
def test_no_flush_flushes_nothing(logged, run, outputs):
    events = logged(*run, *outputs, "--no-flush")
    assert events and flushes(events) == 0


def test_a_resumed_run_flushes_the_shards_that_it_keeps(logged, tmp_path, run):
    logged(*run, *SHARDS, "--no-flush")
    events = logged(*run, *SHARDS, "--resume")
    assert events[0] == f"flush {(tmp_path / 'out').stat().st_ino}"


def test_a_large_folder_takes_a_few_flushes(logged, tmp_path, run):
    assert 3 <= flushes(logged(*run, "--count", 10_000, "--batch", 500, "-o", "d/")) <= 5
    assert len(list((tmp_path / "d").iterdir())) == 10_000


@pytest.mark.parametrize("output", ["a.npy", "d/", "%d.npy", "%d/"])
def test_what_could_not_be_flushed_is_neither_named_nor_listed(
    program, tmp_path, tmp_path_factory, run, output
):
    failing = odd_disk(tmp_path_factory, network=True) | {"FAILING_FLUSH": "1"}
    sharding = ["--shard-size", 10] if "%" in output else []
    assert "Input/output error" in program.fails(*run, *sharding, "-o", output, status=3, env=failing)
    assert all(json.loads(content)["shards"] == [] for content in read_tree(tmp_path).values())


def after_a_power_cut(tmp_path, write):
    """Calls `write` on a loop disk, and returns its files, and those on a copy of the disk made at once.

    The copy holds only what has left the file system's cache, as a disk does when the power fails."""
    if not shutil.which("mkfs.ext4"):
        pytest.skip("mkfs.ext4 is not installed")
    image, copy, live, recovered = (tmp_path / name for name in ("disk", "copy", "live", "recovered"))
    live.mkdir()
    recovered.mkdir()
    subprocess.run(["mkfs.ext4", "-q", image, "32M"], check=True, capture_output=True)
    with namespace("mount", f"mount -o loop,commit=600 {image} {live}") as (enter, root):
        write([*enter, f"--wd={root}{live}"])
        shutil.copyfile(image, copy)
        Program(enter, tmp_path)("mount", "-o", "loop", copy, recovered)
        return [read_tree(root / folder.relative_to("/")) for folder in (live, recovered)]


@pytest.mark.parametrize(
    "outputs", [SHARDS, SINGLE, (*SHARDS, "--no-flush")], ids=["shards", "single", "scratch"]
)
def test_a_power_cut_after_status_0(program, tmp_path, run, outputs):
    written, kept = after_a_power_cut(
        tmp_path, lambda enter: Program([*enter, *program.words], tmp_path)(*run, *outputs)
    )
    assert len(written) > 45 and (kept == written) == ("--no-flush" not in outputs)


def test_a_power_cut_after_ranks_have_written(mpirun, tmp_path, run):
    ranks = mpirun(2)

    def write(enter):
        Program([*enter, *ranks.words], tmp_path, ranks.environment)(*run, *SHARDS, "--write", "ranks")

    written, kept = after_a_power_cut(tmp_path, write)
    assert len(written) > 45 and kept == written


def test_a_power_cut_after_standard_output_was_a_file(program, tmp_path, run):
    redirected = [
        "sh",
        "-c",
        'touch a.npy && sync . && exec "$0" "$@" -o - --format npy >a.npy',
        *program.words,
    ]
    written, kept = after_a_power_cut(tmp_path, lambda enter: Program([*enter, *redirected], tmp_path)(*run))
    assert len(written["a.npy"]) > 45 * 180 and kept == written
