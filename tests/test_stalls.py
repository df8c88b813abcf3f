"""A rank that stalls is named and ends the job. One that is only slow, or was only paused, does not."""

import os
import re
import signal
import subprocess
import time

import numpy as np
import pytest

from waiting import ranks, running, wait_until

CPU = ("--devices", "cpu")
SHARDED = ("generate", "--shard-size", 4, "--batch", 2, "-o", "out/%d.npy", *CPU)
ENDLESS = (*SHARDED, "--count", 20000)
BRIEFLY = ("--stall-timeout", 3)


def names(errors, pattern):
    return re.findall(f"facegen: {pattern}", errors)


@pytest.mark.parametrize(("writer", "victim"), [("root", 2), ("ranks", 1), ("root", 0)])
def test_a_stopped_rank_is_named_and_ends_the_job(mpirun, tmp_path, writer, victim):
    with running(mpirun(3).start(*ENDLESS, *BRIEFLY, "--write", writer)) as job:
        wait_until((tmp_path / "out/2.npy").exists)
        os.kill(ranks(job)[victim], signal.SIGSTOP)
        errors = job.communicate(timeout=60)[1]
    assert job.returncode == 3, errors
    assert str(victim) in names(errors, r"warning: rank (\d) on \S+ has been silent"), errors
    assert set(names(errors, r"rank (\d) on \S+ has been silent")) == {str(victim)}, errors


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGUSR1, marks=pytest.mark.slow)])
def test_a_signal_ends_a_stalled_job_in_bounded_time(mpirun, tmp_path, number):
    with running(mpirun(2).start(*ENDLESS)) as job:
        wait_until((tmp_path / "out/2.npy").exists)
        first, second = ranks(job)
        os.kill(second, signal.SIGSTOP)
        os.kill(first, number)
        errors = job.communicate(timeout=60)[1]
    assert job.returncode != 0 and "stopped by a signal" in errors, errors


def test_a_job_that_is_suspended_as_a_whole_goes_on(mpirun, tmp_path):
    with running(mpirun(2).start(*SHARDED, "--count", 200, *BRIEFLY)) as job:
        wait_until((tmp_path / "out/0.npy").exists)
        processes = ranks(job)
        for number, pause in ((signal.SIGSTOP, 4), (signal.SIGCONT, 0)):
            for pid in processes:
                os.kill(pid, number)
            time.sleep(pause)
        errors = job.communicate(timeout=120)[1]
    assert job.returncode == 0, errors


@pytest.mark.parametrize("size", [1, 2])
def test_a_file_that_never_answers_ends_the_job(program, mpirun, tmp_path, size):
    """A FIFO without a writer stands in for a file system that hangs."""
    os.mkfifo(tmp_path / "z.txt")
    run = program if size == 1 else mpirun(size)
    error = run.fails("generate", "--latents", "z.txt", "-o", "a.npy", *CPU, "--stall-timeout", 2, status=3)
    assert "rank 0 has made no progress for 2 s while opening the files" in error


def test_an_output_that_takes_nothing_ends_the_job(mpirun, tmp_path):
    os.mkfifo(tmp_path / "a.npy")
    with open(os.open(tmp_path / "a.npy", os.O_RDONLY | os.O_NONBLOCK)):
        error = mpirun(2).fails("generate", "--count", 30, "-o", "a.npy", *CPU, *BRIEFLY, status=3)
    assert "rank 0 has made no progress for 3 s while writing the images" in error


def test_reading_slowly_is_no_stall(mpirun, tmp_path):
    """Rank 1 waits for longer than the timeout, while rank 0 gets a line now and then."""
    os.mkfifo(tmp_path / "z.txt")
    with running(mpirun(2).start("generate", "--latents", "z.txt", "-o", "a.npy", *CPU, *BRIEFLY)) as job:
        with open(tmp_path / "z.txt", "w", buffering=1) as latents:
            for _ in range(20):
                print(*[0.5] * 100, file=latents)
                time.sleep(0.2)
        errors = job.communicate(timeout=60)[1]
    assert job.returncode == 0, errors
    assert len(np.load(tmp_path / "a.npy")) == 20


def test_a_long_batch_on_the_cpu_is_no_stall(program):
    arguments = ("--count", 300, "--batch", 300, "--threads", 1, "--kernels", "portable", *CPU)
    with running(program.start("generate", *arguments, "--discard", "--stall-timeout", 1)) as job:
        try:
            assert job.wait(2.5) == 0
        except subprocess.TimeoutExpired:
            job.kill()
