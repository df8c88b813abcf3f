"""For tests that watch running processes."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the awaited condition never came"
        time.sleep(0.02)
    return value


def wait_for_file(path, process):
    """Fails at once, with the process's message, if that ends first."""
    wait_until(lambda: path.exists() or process.poll() is not None)
    assert path.exists(), process.communicate()[1]


def read_fifo(path, process):
    """What the process writes to it. Fails, and does not wait for a writer, if the process fails."""
    with tempfile.TemporaryFile() as copy, running(subprocess.Popen(["cat", path], stdout=copy)) as reader:
        errors = process.communicate(timeout=60)[1]
        assert process.returncode == 0, errors
        assert reader.wait(60) == 0
        copy.seek(0)
        return copy.read()


def children(pid):
    """In the order in which they were started."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    try:
        return sorted(int(child) for path in lists for child in path.read_text().split())
    except (FileNotFoundError, ProcessLookupError):  # a thread has just ended
        return children(pid)


def descendants(pid):
    return [found for child in children(pid) for found in (child, *descendants(child))]


def ranks(job):
    """The processes of a launcher's ranks, in their order."""
    found = {}
    for pid in descendants(job.pid):
        with contextlib.suppress(OSError):
            variables = Path(f"/proc/{pid}/environ").read_bytes()
            if rank := re.search(rb"(?:^|\0)(?:OMPI_COMM_WORLD|PMI)_RANK=(\d+)", variables):
                found[int(rank[1])] = pid
    return [found[rank] for rank in sorted(found)]


@contextlib.contextmanager
def running(process):
    """Kills the process and its descendants if the test leaves them running."""
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for pid in [*descendants(process.pid), process.pid]:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)


@contextlib.contextmanager
def namespace(kind, setup):
    """Yields the words that run a command in a new "net" or "mount" namespace, and the path of its root."""
    command = ["sh", "-c", f"exec unshare --{kind} sh -ec '{setup}; echo ready; exec cat' 2>&1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        answer = holder.stdout.readline().strip()
        if answer != "ready":
            pytest.skip(f"cannot set up a {kind} namespace: {answer}")
        # Without --root, entering a mount namespace would leave a chroot.
        yield ["nsenter", f"--{kind}", "--root", "--target", holder.pid], Path(f"/proc/{holder.pid}/root")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
