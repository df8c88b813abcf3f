"""A signal stops a job cleanly with status 75, and it resumes to the bytes of an unbroken run."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from waiting import contents, ranks, running, wait_until

SHARDED = ("generate", "--shard-size", 4, "--batch", 2, "--devices", "cpu")


def shards(folder):
    return {int(path.stem): path for path in folder.glob("*.npy")}


def stop_twice(run, program, folder, send, *more):
    """Stops a long job, resumes it and stops it again."""
    for _ in range(2):
        kept = len(shards(folder / "out"))
        with running(
            run.start(*SHARDED, "--count", 20000, "-o", "out/%d.npy", "--resume", "--json", *more)
        ) as job:
            wait_until(lambda kept=kept: len(shards(folder / "out")) > kept + 1)
            send(job)
            output, errors = job.communicate(timeout=60)
        assert (job.returncode, errors.count("--resume makes the rest")) == (75, 1), errors
        summary = json.loads(output)
        assert (summary["complete"], summary["images_skipped"]) == (False, 4 * kept)

    made = shards(folder / "out")
    assert len(list((folder / "out").iterdir())) == len(made) + 1  # only the manifest besides
    program(*SHARDED, "--count", 4 * (max(made) + 1), "-o", "unbroken/%d.npy")
    assert all(path.read_bytes() == (folder / "unbroken" / path.name).read_bytes() for path in made.values())


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU"])
def test_a_signal_stops_cleanly_even_when_repeated(program, tmp_path, name):
    stop_twice(
        program, program, tmp_path, lambda job: [job.send_signal(signal.Signals[name]) for _ in range(2)]
    )


@pytest.mark.parametrize(("writer", "rank"), [("root", -1), ("ranks", -1), ("ranks", 0)])
def test_a_signal_to_any_one_rank_stops_all(program, mpirun, tmp_path, writer, rank):
    def send(job):
        os.kill(ranks(job)[rank], signal.SIGUSR1)

    stop_twice(mpirun(2), program, tmp_path, send, "--write", writer)


def catches(pid, number):
    mask = Path(f"/proc/{pid}/status").read_text().split("SigCgt:")[1].split()[0]
    return int(mask, 16) >> (number - 1) & 1


@pytest.mark.parametrize("source", [("--count", 50000), ("--latents", "-")], ids=["computing", "reading"])
def test_a_stopped_run_without_shards_leaves_the_earlier_file(program, tmp_path, source):
    (tmp_path / "a.npy").write_text("earlier")
    arguments = ("generate", *source, "-o", "a.npy", "--devices", "cpu", "--batch", 2, "--verbose")
    with running(program.start(*arguments, stdin=subprocess.PIPE)) as job:
        wait_until(lambda: catches(job.pid, signal.SIGINT))
        if source[0] == "--count":
            job.stderr.readline()
        job.send_signal(signal.SIGINT)
        assert job.wait(60) == 75
    assert contents(tmp_path) == {"a.npy": b"earlier"}
