"""Jobs that keep all kinds of thread of one process busy at once. CI also runs them under ThreadSanitizer."""

import os
from pathlib import Path

import numpy as np
import pytest

from small_models import read_tree, save_model
from waiting import running, wait_until

ALONE = ("--devices", "cpu", "--threads", 1)
CROWDED = ("--devices", "cpu,cpu", "--threads", 4, "--batch", 7, "--trace", "trace.json")
ENDINGS = (".npy", ".npz", ".tar", ".txt", ".png", ".bmp", "/")


def assert_same_files(program, folder, arguments, name):
    for tuning, place in ((ALONE, "alone"), (CROWDED, "crowded")):
        (folder / place).mkdir()
        program(*arguments, *tuning, *(word for end in ENDINGS for word in ("-o", f"{place}/{name}{end}")))
    alone = read_tree(folder / "alone")
    assert len(alone) > len(ENDINGS)
    assert read_tree(folder / "crowded") == alone


def test_faces(program, tmp_path):
    assert_same_files(program, tmp_path, ["generate", "--count", 20], "a")


@pytest.mark.parametrize("source", [("--count", 700), ("--latents", "z.npy")], ids=["seeded", "file"])
def test_many_chunks_and_shards(program, tmp_path, source):
    np.save(tmp_path / "z.npy", np.random.default_rng(0).normal(size=(700, 8)))
    model = save_model(tmp_path / "small.onnx", (16, 16, 3), classes=4)[-1]
    assert_same_files(program, tmp_path, ["generate", "--model", model, *source, "--shard-size", 150], "a-%d")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize("threads", [2, 4])
def test_omp_proc_bind_crowds_no_threads_onto_one_core(program, tmp_path, threads):
    model = save_model(tmp_path / "small.onnx", latent_size=4096)
    run = [*model, "--devices", "cpu,cpu", "--threads", threads, "--batch", 4, "--count", 10**6]
    with running(
        program.start(*run, "--shard-size", 100, "-o", "%d.npy", env={"OMP_PROC_BIND": "true"})
    ) as job:
        wait_until((tmp_path / "1.npy").exists)
        tasks = [int(task.name) for task in Path(f"/proc/{job.pid}/task").iterdir()]
        assert len(tasks) > threads
        assert all(os.sched_getaffinity(task) == os.sched_getaffinity(0) for task in tasks)
