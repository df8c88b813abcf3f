"""Jobs whose batches take long: they show progress, use every rank, and stop in the middle of a batch."""

import json
import os
import pty
import re
import signal
import time

import numpy as np
import pytest

from onnx_models import onnx
from onnx_tensors import Expressions
from waiting import ranks, running

SAMPLE = ("generate", "--model", "net.onnx", "--scheduler", "s.json", "--devices", "cpu", "--threads", 1)
FOR_MINUTES = (*SAMPLE, "--steps", 1000, "--count", 300, "--batch", 100, "--shard-size", 100)


@pytest.fixture(autouse=True)
def denoiser(tmp_path):
    """A step takes a core some milliseconds."""
    g = Expressions(3, 64, 64)
    shift = (g.further("t", np.float32) * 1e-3).Reshape([-1, 1, 1, 1])
    hidden = (g.z.conv(3, 64) + shift).Tanh().conv(64, 64).Tanh()
    onnx.save(g.ending_in(hidden.conv(64, 3)).model(), tmp_path / "net.onnx")
    (tmp_path / "s.json").write_text(json.dumps({"_class_name": "DDPMScheduler"}))


def stop_in_mid_batch(run, words, victim):
    """Only a job that stops in order prints its summary."""
    with running(run.start(*words, "-o", "out/%d.npy", "--verbose", "--json")) as job:
        while not job.stderr.readline().startswith("arithmetic"):
            assert job.poll() is None
        time.sleep(0.5)
        os.kill(victim(job), signal.SIGTERM)
        output, errors = job.communicate(timeout=10)
    assert job.returncode == 75, errors
    assert json.loads(output)["images"] == 0


def test_sigterm_stops_a_batch(program):
    stop_in_mid_batch(program, FOR_MINUTES, lambda job: job.pid)


def test_sigterm_stops_threads_that_share_an_image(program):
    words = (
        *SAMPLE,
        "--steps",
        1000,
        "--count",
        1,
        "--threads",
        2,
        "--kernels",
        "portable",
        "--shard-size",
        1,
    )
    stop_in_mid_batch(program, words, lambda job: job.pid)


@pytest.mark.parametrize("writer", ["root", "ranks"])
@pytest.mark.parametrize("rank", [0, 2])
def test_sigterm_to_one_rank_stops_the_batches_of_all(mpirun, writer, rank):
    stop_in_mid_batch(mpirun(3), (*FOR_MINUTES, "--write", writer), lambda job: ranks(job)[rank])


def test_sigterm_to_a_rank_without_work_stops_the_others(mpirun):
    words = (*SAMPLE, "--steps", 1000, "--count", 1, "--kernels", "portable", "--shard-size", 1)
    stop_in_mid_batch(mpirun(2), (*words, "--write", "root"), lambda job: ranks(job)[1])


@pytest.mark.parametrize("writer", ["root", "ranks"])
def test_sixteen_slow_images_use_four_ranks(mpirun, writer):
    words = ("--steps", 30, "--count", 16, "--shard-size", 4, "--write", writer, "-o", "out/%d.npy", "--json")
    summary = json.loads(mpirun(4)(*SAMPLE, *words).stdout)
    assert [device["images"] for device in summary["devices"]] == [4] * 4
    assert summary["images_remade"] == 0


@pytest.mark.parametrize("writer", ["root", "ranks"])
def test_progress_moves_within_a_batch_and_counts_all_ranks(mpirun, writer):
    """Each of two ranks makes one image, so one rank's work alone is at most half."""
    terminal, other_end = pty.openpty()
    run = mpirun(2, "sh", "-c", f'exec "$0" "$@" 2>{os.ttyname(other_end)}')
    words = ("--steps", 1000, "--count", 2, "--shard-size", 1, "--write", writer, "-o", "out/%d.npy")
    shown = ""
    with running(run.start(*SAMPLE, *words)):
        while "Made" not in shown and not re.search(r"\((6|7|8|9)\d%\)", shown):
            shown += os.read(terminal, 4096).decode()
    os.close(terminal)
    os.close(other_end)
    lines = re.findall(r"0 of 2 images \((\d+)%\), (?:[\d.]+ s an image|[\d.]+/s), [\d. a-z]+ left", shown)
    shares = [int(share) for share in lines]
    assert shares == sorted(shares) and shares[0] < 50 < shares[-1], shown
