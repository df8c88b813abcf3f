"""A signal stops a job cleanly with status 75, and it resumes to the bytes of an unbroken run."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from waiting import children, contents, running, wait_until

JOB = ("generate", "--count", 1500, "--shard-size", 25, "--batch", 10, "-o", "out/%d.npy", "--devices", "cpu")


def stop_and_resume(run, folder, send, *more):
    with running(run.start(*JOB, *more, "--json")) as job:
        wait_until((folder / "out/1.npy").exists)
        send(job)
        output, errors = job.communicate(timeout=60)
    assert (job.returncode, errors.count("--resume makes the rest")) == (75, 1), errors
    assert json.loads(output)["complete"] is False
    kept = len(list((folder / "out").glob("*.npy")))
    summary = json.loads(run(*JOB, *more, "--resume", "--json").stdout)
    assert summary["images_skipped"] == 25 * kept < 1500
    return contents(folder / "out")


@pytest.fixture(scope="module")
def unbroken(executable, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    subprocess.run([executable, *map(str, JOB)], cwd=folder, check=True, timeout=120)
    return contents(folder / "out")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_stops_cleanly_even_when_repeated(program, tmp_path, unbroken, number):
    assert (
        stop_and_resume(program, tmp_path, lambda job: [job.send_signal(number) for _ in range(2)])
        == unbroken
    )


@pytest.mark.parametrize(("writer", "rank"), [("root", -1), ("ranks", -1), ("ranks", 0)])
def test_a_signal_to_any_one_rank_stops_all(mpirun, tmp_path, unbroken, writer, rank):
    def send(job):
        os.kill(children(job.pid)[rank], signal.SIGUSR1)

    assert stop_and_resume(mpirun(2), tmp_path, send, "--write", writer) == unbroken


def catches(pid, number):
    mask = Path(f"/proc/{pid}/status").read_text().split("SigCgt:")[1].split()[0]
    return int(mask, 16) >> (number - 1) & 1


@pytest.mark.parametrize("source", [("--count", 50000), ("--latents", "-")], ids=["computing", "reading"])
def test_a_stopped_run_without_shards_leaves_the_earlier_file(program, tmp_path, source):
    (tmp_path / "a.npy").write_text("earlier")
    arguments = ("generate", *source, "-o", "a.npy", "--devices", "cpu", "--verbose")
    with running(program.start(*arguments, stdin=subprocess.PIPE)) as job:
        wait_until(lambda: catches(job.pid, signal.SIGINT))
        if source[0] == "--count":
            job.stderr.readline()
        job.send_signal(signal.SIGINT)
        assert job.wait(60) == 75
    assert contents(tmp_path) == {"a.npy": b"earlier"}
