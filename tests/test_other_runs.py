"""Runs that meet each other in a folder, at the same time or one after another."""

import json
import os
import shutil
import signal

import pytest

from conftest import IS_HYDRA, Program
from odd_disk import odd_disk
from small_models import read_tree, save_model, visible
from waiting import running, wait_until


@pytest.fixture
def small(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model") / "small.onnx", classes=3)


@pytest.fixture(params=["local", "network"])
def disk(request, tmp_path_factory):
    return odd_disk(tmp_path_factory, network=request.param == "network")


@pytest.fixture
def other(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model") / "other.onnx", classes=3, seed=1)


def refused(program, *arguments, **settings):
    """Returns the message of a run that changes nothing."""
    before = read_tree(program.folder)
    line = program.fails(*arguments, **settings)
    assert read_tree(program.folder) == before
    return line


@pytest.mark.parametrize(
    ("second", "example"),
    [
        ("--count 20", "such as 0000000"),
        ("--count 63", "such as 000000063.png"),
        ("--indices 0-6,8-63", "such as 000000007.png"),
        ("--first 60 --count 10", "such as 0000000"),
        ("--count 64 --encoding jpeg", ".png,"),
        ("--count 64 --class-folders", ".png,"),
        ("--first 64 --count 5 --seed 1", ".png,"),
        ("--first 64 --count 5 --truncate 0.5", ".png,"),
        ("--first 64 --count 5 --encoding jpeg", ".png,"),
    ],
)
def test_images_that_would_stay_in_a_folder_are_refused(program, small, disk, second, example):
    program(*small, "--count", 64, "-o", "d/", env=disk)
    assert example in refused(program, *small, *second.split(), "-q", "-o", "d/", env=disk)


@pytest.mark.parametrize("selection", ["--count 20", "--first 64 --count 20"])
def test_another_models_images_are_refused(program, small, other, disk, selection):
    program(*small, "--count", 64, "-o", "d/", env=disk)
    assert "images of another run" in refused(program, *other, *selection.split(), "-o", "d/", env=disk)


@pytest.mark.parametrize("name", ["seed0001.png", "photo.JPEG", "deep/er/a.webp", "7.png", "000000009.png"])
def test_a_foreign_image_is_refused(program, tmp_path, small, name):
    program(*small, "--first", 5, "--count", 4, "-o", "d/")
    (tmp_path / "d/notes.txt").write_text("These stay.")
    (tmp_path / "d/._000000005.png").write_text("No reader takes a hidden file.")
    program(*small, "--count", 4, "-o", "d/")
    (tmp_path / "d" / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / "d" / name).write_text("an image")
    assert f"such as {name}," in refused(program, *small, "--count", 4, "-o", "d/")


def test_a_run_may_replace_all_old_images(program, tmp_path, small, other, disk):
    for first in (0, 10):
        program(*small, "--first", first, "--count", 10, "-o", "d/", env=disk)
    program(*other, "--count", 25, "-o", "d/", env=disk)
    assert "another run" in refused(program, *small, "--first", 30, "--count", 1, "-o", "d/", env=disk)
    program(*other, "--first", 25, "--count", 5, "-o", "d/", env=disk)
    program(*other, "--count", 30, "-o", "whole/")
    assert visible(read_tree(tmp_path / "d")) == read_tree(tmp_path / "whole")


@pytest.mark.parametrize(
    "jobs",
    [
        "--count 5; --first 5 --count 5; --count 5; --first 5 --count 9",
        "--count 7 --label 0; --first 7 --count 7 --label 1",
        "--seeds 0,2,4,6,8,10,12; --seeds 1,3,5,7,9,11,13; --seeds 0,2,4,6,8,10,12",
    ],
)
def test_an_arrays_jobs_may_be_repeated_and_have_their_own_labels(program, tmp_path, small, disk, jobs):
    for job in jobs.split(";"):
        assert "warning" not in program(*small, *job.split(), "-o", "d/", env=disk).stderr
    assert len(visible(read_tree(tmp_path / "d"))) == 14


def test_an_array_of_more_jobs_than_a_folder_has_room_for_attributes(program, tmp_path, small):
    for first in range(90):
        program(*small, "--first", first, "--count", 1, "--threads", 1, "--no-flush", "-o", "d/")
    assert len(visible(read_tree(tmp_path / "d"))) == 90


def test_an_image_left_in_another_class_is_refused(program, small):
    run = [*small, "--class-folders", "--count", 2, "-o", "d/"]
    program(*run)
    program(*run)
    assert "such as 0/000000000.png" in refused(program, *run, "--label", 1)


def waiting_run(program, *arguments, env=None):
    """A run that has opened its outputs, and goes on once the file `pipe` is read."""
    os.mkfifo(program.folder / "pipe")
    return running(program.start(*arguments, "-o", "pipe", "--format", "raw", env=env))


def test_another_model_that_came_meanwhile_is_refused(program, tmp_path, small, other):
    with waiting_run(program, *small, "--count", 5, "-o", "d/") as first:
        wait_until(lambda: list(tmp_path.glob(".d.facegen-partial*")))
        program(*other, "--first", 5, "--count", 5, "-o", "d/")
        (tmp_path / "pipe").read_bytes()
        assert "images of another run" in first.communicate(timeout=60)[1] and first.returncode == 2
    assert len(os.listdir(tmp_path / "d")) == 5


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("-o a-%03d.tar", "--count 4 -o a-%03d.tar", "a-002.tar would stay"),
        ("-o a-%d.tar", "-o a-%06d.tar", "would stay"),
        ("-o a-%06d.tar", "-o a-%d.tar", "would stay"),
        ("-o a-%d/", "--encoding jpeg -o a-%d/", "a-0/: holds images"),
        ("-o a-%d/", "--first 1 -o a-%d/", "such as 000000000.png"),
        ("-o a-%d/", "--count 3 --shard-size 1 -o a-%d/", "such as 000000001.png"),
        ("-o a-%d.npy", "--resume --seed 5 -o a-%d.npy", "its manifest is missing"),
        ("-o a-%d.npy", "--resume --count 5 -o a-%d.npy", "its manifest is missing"),
    ],
)
def test_shards_without_their_manifest_are_not_mixed(program, tmp_path, small, disk, first, second, cause):
    run = [*small, "--shard-size", 2, "--count", 6]
    program(*run, *first.split(), env=disk)
    next(tmp_path.glob("*.json")).unlink()
    assert cause in refused(program, *run, *second.split(), env=disk)
    program(*run, *first.split(), "--seed", 1, env=disk)


@pytest.mark.parametrize("second", ["a-%06d.tar", "a_%d.tar", "a%d.tar"])
def test_other_names_under_the_same_manifest_are_refused(program, small, second):
    run = [*small, "--shard-size", 2, "--count", 6, "--resume"]
    program(*run, "-o", "a-%d.tar")
    assert "lists a-0.tar, which would stay" in refused(program, *run, "-o", second)


@pytest.mark.parametrize(
    "outputs",
    ["-o k/s-1.tar", "-o link.tar", "-o k/s-1/", "-o k/s-1/000000002.png", "-o a.npy --trace k/s-0.tar",
     "-o a.npy --save-latents k/s-1.npy", "-o a.npy --trace k/s.tar.manifest.json"],
)  # fmt: skip
def test_no_single_output_replaces_what_a_manifest_lists(program, tmp_path, small, outputs):
    program(*small, "--count", 4, "--shard-size", 2, "-o", "k/s-%d.tar", "-o", "k/s-%d/", "-o", "k/s-%d.npy")
    (tmp_path / "link.tar").symlink_to("k/s-1.tar")
    assert "manifest" in refused(program, *small, "--first", 2, "--count", 2, "--seed", 1, *outputs.split())


@pytest.mark.parametrize(
    "outputs", ["-o weights.raw", "-o a.npy --trace weights.raw", "-o m.onnx --format raw"]
)
def test_no_output_replaces_a_models_files(program, tmp_path, small, outputs):
    onnx = pytest.importorskip("onnx")
    onnx.save(onnx.load(small[-1]), tmp_path / "m.onnx", save_as_external_data=True, location="weights.raw")
    assert "would replace the input" in refused(
        program, *small, "--model", "m.onnx", "--count", 1, *outputs.split()
    )


def test_names_that_are_not_utf8_are_told_apart(program, small):
    run = [*small, "-q", "--shard-size", 1, "--count", 12, "-o"]
    program(*run, os.fsdecode(b"j\xf6b1%d.npy"))
    program(*run, os.fsdecode(b"j\xe4b11%d.npy"))
    assert "would overwrite" in refused(program, *run, os.fsdecode(b"j\xf6b11%d.npy"), errors="replace")


@pytest.mark.parametrize("output", ["a.npy", "a/"])
def test_without_locks_a_run_publishes_only_its_own(
    program, tmp_path, tmp_path_factory, small, other, output
):
    disk = odd_disk(tmp_path_factory, network=True) | {"NO_LOCKS": "1"}
    (tmp_path / "second").mkdir()
    beside = Program(program.words, tmp_path / "second")

    def unfinished():
        return set(tmp_path.glob(".a*.facegen-partial*"))

    with waiting_run(program, *small, "--count", 5, "-o", output, env=disk) as first:
        firsts = wait_until(unfinished)
        with waiting_run(beside, *other, "--count", 5, "-o", f"../{output}", env=disk) as second:
            wait_until(lambda: unfinished() and not unfinished() & firsts)
            (tmp_path / "pipe").read_bytes()
            assert first.wait(60) == 3 and not (tmp_path / output).exists()
            (tmp_path / "second/pipe").read_bytes()
            assert second.wait(60) == 0
    program(*other, "--count", 5, "-o", f"expected/{output}")
    expected = read_tree(tmp_path / "expected")
    assert all(
        content is None or (tmp_path / name).read_bytes() == content for name, content in expected.items()
    )


def test_without_locks_a_sharded_run_yields_to_a_later_one(program, tmp_path, tmp_path_factory, small):
    disk = odd_disk(tmp_path_factory, network=True) | {"NO_LOCKS": "1"}
    manifest = tmp_path / "npy.manifest.json"
    with running(
        program.start(*small, "--count", 10**6, "--batch", 1, "--shard-size", 100, "-o", "%d.npy", env=disk)
    ) as first:
        wait_until((tmp_path / "0.npy").exists)
        while first.poll() is None:
            (tmp_path / "theirs").write_text("another run's")
            (tmp_path / "theirs").replace(manifest)
        assert first.returncode == 3 and "changed by another run" in first.stderr.read()


def test_ranks_that_write_must_share_the_folder(mpirun, executable, tmp_path, small):
    """Each rank has an out/ of its own, as on nodes with local disks, and both hold the same earlier run."""
    run = [*small, "--count", 16, "--shard-size", 2, "-o", "out/%d.npy"]
    (tmp_path / "a").mkdir()
    Program([executable], tmp_path / "a")(*run)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    rank = "PMI_RANK" if IS_HYDRA else "OMPI_COMM_WORLD_RANK"
    apart = mpirun(2, "sh", "-c", f'if [ ${rank} = 0 ]; then cd a; else cd b; fi; exec "$0" "$@"')
    assert "does not see the folder" in refused(apart, *run, "--write", "ranks")
    apart(*run)


@pytest.mark.parametrize("state", ["finished", "just begun", "of version 1"])
@pytest.mark.parametrize("order", [1, -1])
def test_another_manifests_shards_are_never_overwritten(program, tmp_path, small, state, order):
    first, second = [[*small, "--shard-size", 1, "--count", 12, "-o", f"job{n}%d.npy"] for n in (1, 11)][
        ::order
    ]
    program(*first)
    (path,) = tmp_path.glob("*.json")
    manifest = json.loads(path.read_text())
    changes = {"just begun": {"shards": []}, "of version 1": {"version": 1, "pattern": ""}}
    path.write_text(json.dumps(manifest | changes.get(state, {})))
    before = read_tree(tmp_path)
    assert f"would overwrite job110.npy, a shard of {path.name}" in program.fails(*second)
    assert read_tree(tmp_path) == before


def test_similar_names_that_never_meet_are_accepted(program, tmp_path, small):
    (tmp_path / "manifest.json").write_text("someone else's")
    for name in ["job1%d.npy", "job11%d.npy", "job1%d.npz", "job1-x%d.npy"]:
        program(*small, "--shard-size", 1, "--count", 10, "-o", name)
    program(*small, "--shard-size", 1, "--count", 10, "--resume", "-o", "job1%d.npy")
    assert len(list(tmp_path.glob("*.np?"))) == 40


@pytest.mark.parametrize(
    "outputs",
    ["-o a1%d.npy -o a11%d.npy", "-o a%d.npy --save-latents a3.npy", "-o a%d.npy --save-latents ./a%d.npy"],
)
def test_a_runs_own_names_must_not_meet(program, tmp_path, small, outputs):
    assert "twice" in program.fails(*small, "--shard-size", 1, "--count", 12, *outputs.split())
    assert read_tree(tmp_path) == {}


@pytest.mark.parametrize("network", [False, True])
@pytest.mark.parametrize("exists", [False, True])
def test_the_jobs_of_an_array_share_a_folder(program, tmp_path, tmp_path_factory, small, network, exists):
    disk = odd_disk(tmp_path_factory, network)
    run = [*small, "--class-folders", "-o", "out/d/"]
    program(*small, "--class-folders", "--first", 10, "--count", 30, "-o", "whole/")
    if exists:
        (tmp_path / "out/d").mkdir(parents=True)
    os.mkfifo(tmp_path / "pipe")
    # The first job has its lock and its hidden folder, and waits for a reader of the pipe.
    with running(
        program.start(*run, "--first", 10, "--count", 10, "-o", "pipe", "--format", "raw", env=disk)
    ) as first:
        wait_until(lambda: list(tmp_path.glob("out/**/.*partial-10.*")))
        assert "is in use" in program.fails(*run, "--first", 19, "--count", 5, env=disk)
        program(*run, "--first", 20, "--count", 10, env=disk)
        assert "is in use" in program.fails(*run, "--first", 5, "--count", 6, env=disk)
        program(*run, "--first", 30, "--count", 10, env=disk)
        (tmp_path / "pipe").read_bytes()
        assert first.wait(60) == 0
    assert visible(read_tree(tmp_path / "out/d")) == read_tree(tmp_path / "whole") and os.listdir(
        tmp_path / "out"
    ) == ["d"]


def test_a_stopped_run_says_which_folder_it_removes(program, tmp_path, small):
    with running(
        program.start(*small, "--count", 3_000_000, "--batch", 100, "--threads", 1, "-o", "d/")
    ) as job:
        wait_until(lambda: list(tmp_path.glob(".d.facegen-partial.*/000001500.png")))
        job.send_signal(signal.SIGTERM)
        errors = job.communicate(timeout=60)[1]
    assert job.returncode == 75 and "removing the unfinished images in .d.facegen-partial" in errors
    assert os.listdir(tmp_path) == [] or "may be left" in errors
