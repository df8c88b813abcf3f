"""Seeded cycles: a sharded job meets a signal, a stall or a full disk, and is then resumed.

No byte may differ from an unbroken run, no finished shard be written again, and no stray file be left.
FACEGEN_CYCLES sets how many cycles run; a cycle's number is its seed.
"""

import contextlib
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest

from conftest import MPIRUN, Program
from odd_disk import odd_disk
from small_models import read_tree, save_model
from waiting import namespace, ranks, running, wait_until

CYCLES = int(os.environ.get("FACEGEN_CYCLES", "8"))
FAULTS = ("SIGKILL", "full disk", "stall", "SIGTERM", "SIGUSR1", "SIGKILL", "SIGINT", "SIGHUP")
ENDINGS = (".npy", ".npz", ".tar", ".zip", ".png", ".txt", "/")
SHARDS, SHARD_SIZE = 30, 20


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its long latent makes a job last until it is interrupted."""
    path = tmp_path_factory.mktemp("model") / "model.onnx"
    return save_model(path, (16, 16, 3), latent_size=4096, classes=3)


def finished_shards(out):
    """Each file that has its final name, with what would change if it were written again."""
    named = [path for path in out.glob("a-*") if not path.name.endswith(".json")]
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in named}


def is_alive(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def fill(disk):
    with open(disk / "filler", "wb", buffering=0) as filler, contextlib.suppress(OSError):
        space = os.statvfs(disk)
        with contextlib.suppress(OSError):
            os.posix_fallocate(filler.fileno(), 0, space.f_bavail * space.f_frsize - (1 << 20))
        filler.seek(0, os.SEEK_END)
        while True:
            filler.write(bytes(1 << 16))


def interrupt(job, fault, disk, choices):
    """Returns the job's messages, once all its processes are gone."""
    entries = choices.randrange(SHARDS // 2)
    while job.poll() is None and not ((disk / "out").exists() and len(os.listdir(disk / "out")) >= entries):
        time.sleep(0.002)
    time.sleep(choices.uniform(0, 0.01))
    processes = ranks(job) if MPIRUN in job.args else [job.pid] if job.poll() is None else []
    if fault == "full disk":
        fill(disk)
    elif processes:
        with contextlib.suppress(ProcessLookupError):
            os.kill(choices.choice(processes), signal.SIGSTOP if fault == "stall" else signal.Signals[fault])
    errors = job.communicate(timeout=60)[1]
    wait_until(lambda: not any(map(is_alive, processes)))
    (disk / "filler").unlink(missing_ok=True)
    return errors


@pytest.mark.parametrize("cycle", range(CYCLES))
def test_a_cycle(program, mpirun, model, tmp_path, tmp_path_factory, cycle):
    choices = random.Random(cycle)
    fault = FAULTS[cycle % len(FAULTS)]
    outputs = [
        word for end in choices.sample(ENDINGS, choices.randint(1, 2)) for word in ("-o", f"a-%d{end}")
    ]
    job = [*model, "--count", SHARDS * SHARD_SIZE - 7, "--shard-size", SHARD_SIZE, "--seed", cycle]
    job += [f"disk/out/{word}" if word != "-o" else word for word in outputs]
    disk = tmp_path / "disk"
    disk.mkdir()
    program(*job)
    expected = read_tree(disk)
    shutil.rmtree(disk / "out")

    with contextlib.ExitStack() as stack:
        prefix = []
        if fault == "full disk":
            enter, root = stack.enter_context(namespace("mount", f"mount -t tmpfs -o size=64m tmpfs {disk}"))
            prefix, disk = [*enter, f"--wd={root}{tmp_path}"], root / disk.relative_to("/")
        as_on_nfs = odd_disk(tmp_path_factory, network=True) if choices.random() < 0.3 else {}
        if as_on_nfs:
            as_on_nfs["ASAN_OPTIONS"] += ":detect_leaks=0"  # as for every job under MPI

        def any_layout(min_ranks):
            size = choices.randint(min_ranks, 3)
            run = mpirun(size) if size > 1 else program
            tuning = ["--write", choices.choice(["root", "ranks"]), "--batch", choices.choice([3, 7, 32])]
            return Program([*prefix, *run.words, *job, *tuning], tmp_path, run.environment | as_on_nfs)

        timeout = ("--stall-timeout", 1) if fault == "stall" else ()
        with running(any_layout(2 if fault == "stall" else 1).start(*timeout)) as broken:
            errors = interrupt(broken, fault, disk, choices)
        kept = finished_shards(disk / "out")
        print(f"cycle {cycle}: {fault}, status {broken.returncode}, {len(kept)} files kept")
        assert broken.returncode != 0 or read_tree(disk) == expected, errors

        any_layout(1)("--resume")
        assert kept.items() <= finished_shards(disk / "out").items(), errors
        found = read_tree(disk)
        assert found.keys() == expected.keys(), errors
        assert found == expected, errors
        shutil.rmtree(disk / "out")
