"""Runs that meet each other in a folder, at the same time or one after another."""

import json
import os
import signal

import pytest

from odd_disk import odd_disk
from small_models import read_tree, save_model
from waiting import running, wait_until


@pytest.fixture
def small(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model") / "small.onnx", classes=3)


@pytest.mark.parametrize(
    ("second", "example"),
    [
        ("--count 20", "of another run, such as 0000000"),
        ("--count 63", "such as 000000063.png"),
        ("--indices 0-6,8-63", "such as 000000007.png"),
        ("--count 64 --encoding jpeg", ".png;"),
        ("--count 64 --class-folders", ".png;"),
        ("--count 64 --seed 1", None),
        ("--count 70", None),
    ],
)
def test_images_that_stay_in_a_folder_get_a_warning(program, tmp_path, small, second, example):
    assert "warning" not in program(*small, "--count", 64, "-o", "d/").stderr
    before = set(read_tree(tmp_path))
    errors = program(*small, *second.split(), "-o", "d/").stderr
    assert example in errors if example else "warning" not in errors
    assert before <= set(read_tree(tmp_path))


def test_an_image_left_in_another_class_gets_a_warning(program, small):
    run = [*small, "--class-folders", "-o", "d/"]
    program(*run, "--count", 2)
    assert "warning" not in program(*run, "--count", 2).stderr
    assert "such as 0/000000000.png" in program(*run, "--count", 2, "--label", 1).stderr


def test_stale_shards_get_a_warning(program, tmp_path, small):
    run = [*small, "--shard-size", 2, "-o", "a-%03d.tar"]
    program(*run, "--count", 6)
    (tmp_path / "a.tar.manifest.json").unlink()
    assert "shards of another run, such as a-002.tar" in program(*run, "--count", 4, "--seed", 1).stderr
    assert (tmp_path / "a-002.tar").exists()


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
        wait_until(lambda: list(tmp_path.glob("out/**/.*partial-10")))
        assert "is in use" in program.fails(*run, "--first", 19, "--count", 5, env=disk)
        program(*run, "--first", 20, "--count", 10, env=disk)
        assert "is in use" in program.fails(*run, "--first", 5, "--count", 6, env=disk)
        program(*run, "--first", 30, "--count", 10, env=disk)
        (tmp_path / "pipe").read_bytes()
        assert first.wait(60) == 0
    assert read_tree(tmp_path / "out/d") == read_tree(tmp_path / "whole") and os.listdir(
        tmp_path / "out"
    ) == ["d"]


def test_a_stopped_run_says_which_folder_it_removes(program, tmp_path, small):
    with running(
        program.start(*small, "--count", 3_000_000, "--batch", 100, "--threads", 1, "-o", "d/")
    ) as job:
        wait_until((tmp_path / ".d.facegen-partial/000001500.png").exists)
        job.send_signal(signal.SIGTERM)
        errors = job.communicate(timeout=60)[1]
    assert job.returncode == 75 and "removing the unfinished images in .d.facegen-partial" in errors
    assert os.listdir(tmp_path) == [] or "may be left" in errors
