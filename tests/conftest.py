"""Fixtures for every test.

FACEGEN_BUILD names the build folder, FACEGEN_SHARED the folder of outside data, and MPIRUN the launcher.
"""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / os.environ.get("FACEGEN_BUILD", "build")
SHARED = ROOT / os.environ.get("FACEGEN_SHARED", "../shared")
MPIRUN = os.environ.get("MPIRUN", "mpirun")

# Test machines run as root and have fewer cores than ranks. MPI does not free all that it allocates.
MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0",
}
# Ranks then talk over TCP, as those of two nodes do.
OVER_TCP = {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo", "MPIR_CVAR_NOLOCAL": "1"}
# MPICH's launcher is a link to mpiexec.hydra.
IS_HYDRA = "hydra" in Path(shutil.which(MPIRUN) or MPIRUN).resolve().name
# How the program and the library say that an optional library is missing.
LACKING_LIBRARY = re.compile(r"needs (lib[\w-]+), and this build lacks it|scores need (BLAS and LAPACK)")


class Program:
    """A command to which a test adds arguments."""

    def __init__(self, words, folder, environment=None):
        self.words = [str(word) for word in words]
        self.folder = folder
        self.environment = environment or {}

    def start(self, *arguments, env=None, **settings):
        """Returns the running process, in a process group of its own. `env` adds variables."""
        defaults = {
            "cwd": self.folder,
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            "start_new_session": True,
            "env": os.environ | self.environment | (env or {}),
        }
        return subprocess.Popen(self.words + [str(word) for word in arguments], **(defaults | settings))

    def __call__(self, *arguments, status=0, timeout=120, input=None, **settings):
        """Runs to the end and checks the exit status, unless `status` is None."""
        if input is not None:
            settings = {"stdin": subprocess.PIPE, "text": isinstance(input, str)} | settings
        with self.start(*arguments, **settings) as process:
            try:
                output, errors = process.communicate(input, timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        assert status in (None, process.returncode), f"{process.args}: status {process.returncode}\n{errors}"
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def fails(self, *arguments, status=2, **settings):
        """Expects the status and exactly one line of error, which it returns."""
        errors = self(*arguments, status=status, **settings).stderr
        lines = [line for line in errors.splitlines() if line.startswith("facegen: ")]
        lines = [line for line in lines if not line.startswith(("facegen: note:", "facegen: warning:"))]
        assert len(lines) == 1, errors
        return lines[0]


@pytest.fixture(scope="session")
def executable():
    path = BUILD / "facegen"
    assert path.exists(), f"{path} is missing: run make"
    return path


@pytest.fixture
def program(executable, tmp_path):
    """`program("generate", "--count", 4, "-o", "a.npy")` runs in the test's tmp_path."""
    return Program([executable], tmp_path)


@pytest.fixture
def mpirun(executable, tmp_path):
    """`mpirun(3)` is `program` on three ranks. Further words go to the launcher."""
    if not shutil.which(MPIRUN):
        pytest.skip(f"{MPIRUN} is not installed")

    def on_ranks(ranks, *words, binding="none"):
        crowding = [] if IS_HYDRA else ["--oversubscribe"]
        launcher = [MPIRUN, *crowding, "--bind-to", binding, "-np", ranks, *words]
        return Program([*launcher, executable], tmp_path, MPI_ENVIRONMENT)

    return on_ranks


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "course").is_dir():
        pytest.skip(f"{SHARED} is missing")
    return SHARED


@pytest.fixture(scope="session")
def gpu(executable):
    """The value of --devices for the first GPU. Tests marked `gpu` are skipped without one."""
    probe = Program([executable], ROOT)("inspect", "--devices", "0", status=None)
    if probe.returncode != 0:
        if os.environ.get("FACEGEN_REQUIRE_GPU"):
            pytest.fail(probe.stderr)
        pytest.skip(probe.stderr.strip())
    return "0"


@pytest.fixture(params=["cpu", pytest.param("0", marks=pytest.mark.gpu, id="gpu")])
def device(request):
    """Runs the test once on the CPU and once on the first GPU."""
    return request.param


@pytest.fixture(autouse=True)
def needs_gpu_if_marked(request):
    if request.node.get_closest_marker("gpu"):
        request.getfixturevalue("gpu")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    """A failure for lack of an optional library becomes a skip, unless FACEGEN_REQUIRE_LIBRARIES is set."""
    report = (yield).get_result()
    lacking = report.failed and call.excinfo and LACKING_LIBRARY.search(str(call.excinfo.value))
    if lacking and not os.environ.get("FACEGEN_REQUIRE_LIBRARIES"):
        report.outcome = "skipped"
        report.longrepr = (
            str(item.path),
            item.location[1] + 1,
            f"this build lacks {lacking[lacking.lastindex]}",
        )


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_configure(config):
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # under nohup, which programs must not inherit
        signal.signal(signal.SIGHUP, lambda *_: None)
    config.addinivalue_line("markers", "gpu: needs a GPU")
    config.addinivalue_line("markers", "mpi: starts several ranks (set for tests that use `mpirun`)")
    config.addinivalue_line("markers", "slow: runs only with --slow")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "gpu" in item.fixturenames:
            item.add_marker(pytest.mark.gpu)
        if "mpirun" in item.fixturenames:
            item.add_marker(pytest.mark.mpi)
        if item.get_closest_marker("slow") and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="slow: run with --slow"))
