"""The scripts in slurm/ and each way of launching, on a real Slurm cluster of two nodes.

The cluster lives in a network namespace of its own, which nothing connects to any other. Its GPUs are names
without hardware, so jobs compute on the CPU.
"""

import contextlib
import json
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from conftest import IS_HYDRA, MPI_ENVIRONMENT, MPIRUN, ROOT, Program
from packaging_tools import script
from waiting import contents, namespace, running, wait_until

pytestmark = pytest.mark.mpi

SETTINGS = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={home}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n.pid
TmpFS={home}/scratch-%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
GresTypes=gpu
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=16818 CPUs=16 Gres=gpu:4
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=16819 CPUs=16 Gres=gpu:4
PartitionName=test Nodes=n1,n2 Default=YES State=UP
"""

# Slurm's name look-ups need a second address, and Open MPI 5's daemons an interface that is not the loopback.
NETWORK = """ip link set lo up; ip addr add 127.0.0.2/8 dev lo
ip link add near type veth peer name far; ip link set far up; ip link set near up
ip addr add 192.0.2.1/32 dev near"""

# Shared memory does not work between ranks of two nodes that are one machine.
OVER_LOOPBACK = {
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}
TOOLS = ("slurmctld", "slurmd", "srun", "munged", "mungekey", "ip", "nsenter", MPIRUN)
CPU = ("--devices", "cpu")
SMALL = ("--count", 37, *CPU)
LONG = ("--count", 800, "--shard-size", 20, "-o", "out/%d.npy", *CPU)
SLOWLY = ("--batch", 1, "--threads", 1)
PLUGIN = "pmi2" if IS_HYDRA else "pmix"
SRUN = ("env", "SLURM_PMIX_FENCE=ring", "srun", "--kill-on-bad-exit", f"--mpi={PLUGIN}", "--nodes=2")
NOTING_PID = ("sh", "-c", 'echo $$ >pid$SLURM_PROCID; exec "$0" "$@"')


def write_settings(home):
    home.chmod(0o755)
    for name in ("state", "n1", "n2", "scratch-n1", "scratch-n2"):
        (home / name).mkdir()
    for number, name in enumerate(("null", "zero", "full", "urandom")):
        (home / f"gpu{number}").symlink_to(f"/dev/{name}")
    (home / "gres.conf").write_text(f"NodeName=n[1-2] Name=gpu File={home}/gpu[0-3]\n")
    (home / "slurm.conf").write_text(SETTINGS.format(home=home))


@pytest.fixture(scope="module")
def cluster(executable, tmp_path_factory):
    missing = [tool for tool in TOOLS if not shutil.which(tool)]
    if missing or os.geteuid() != 0:
        pytest.skip(f"not installed: {', '.join(missing)}" if missing else "starting Slurm needs root")
    with contextlib.ExitStack() as stack:
        enter, _ = stack.enter_context(namespace("net", NETWORK))
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        write_settings(home)
        variables = {"SLURM_CONF": str(home / "slurm.conf"), "FACEGEN": str(executable)}
        variables["SLURM_MPI_TYPE"] = PLUGIN
        variables["PATH"] = f"{Path(shutil.which(MPIRUN)).parent}:{os.environ['PATH']}"
        inside = Program(enter, home, MPI_ENVIRONMENT | OVER_LOOPBACK | variables)
        log = stack.enter_context(open(tmp_path_factory.mktemp("slurm") / "daemons.log", "w"))

        def start(*words):
            daemon = stack.enter_context(inside.start(*words, stdout=log, stderr=subprocess.STDOUT))
            stack.callback(daemon.terminate)

        inside("mungekey", "--create", f"--keyfile={home}/munge.key")
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start("munged", "--foreground", f"--socket={home}/munge.sock", *files)
        wait_until((home / "munge.sock").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "n1")
        start("slurmd", "-D", "-N", "n2")
        wait_until(lambda: inside("sinfo", "-h", "-N", "-t", "idle", status=None).stdout.count("\n") == 2)
        yield inside


@pytest.fixture
def slurm(cluster, tmp_path):
    """Runs a command on the cluster's network, and clears the queue afterwards."""
    yield Program(cluster.words, tmp_path, cluster.environment)
    cluster("scancel", "--user=root", "--signal=KILL")
    wait_until(lambda: not cluster("squeue", "-h").stdout)


def submit(slurm, name, *arguments, **settings):
    command = ("sbatch", "--parsable", "--output=log", ROOT / "slurm" / name)
    return slurm(*command, *arguments, **settings).stdout.strip()


def job_field(slurm, job, name):
    return re.search(rf"\b{name}=(\S+)", slurm("scontrol", "show", "job", job).stdout)[1]


def finish(slurm, job):
    """Returns the log of a job that has succeeded."""
    wait_until(lambda: job_field(slurm, job, "JobState") in ("COMPLETED", "FAILED"), 120)
    log = (slurm.folder / "log").read_text()
    assert job_field(slurm, job, "JobState") == "COMPLETED", log
    return log


@pytest.fixture
def expected(program, tmp_path):
    program("generate", *SMALL, "-o", "expected.npy")
    return (tmp_path / "expected.npy").read_bytes()


@pytest.mark.parametrize(("name", "devices"), [("one-node.sbatch", 1), ("two-nodes.sbatch", 2)])
def test_batch_scripts(slurm, tmp_path, expected, name, devices):
    log = finish(slurm, submit(slurm, name, *SMALL, "-o", "a $b 'c'.npy"))
    assert f"on {devices} x CPU" in log
    assert (tmp_path / "a $b 'c'.npy").read_bytes() == expected


def test_the_scaling_script(slurm):
    log = finish(slurm, submit(slurm, "scaling.sbatch", *CPU, env={"IMAGES_PER_GPU": "4"}))
    rows = re.findall(r"^ +(\d+) +(\d+) +[1-9]\d*  (?:compute|transfer)$", log, re.MULTILINE)
    assert rows == [("1", "1"), ("1", "2"), ("1", "4"), ("2", "8")], log


@pytest.mark.parametrize("name", ["two-nodes.sbatch", "requeue.sbatch", "scaling.sbatch"])
def test_scripts_choose_the_barrier_that_holds(slurm, tmp_path, name):
    reporter = script(tmp_path / "reporter", 'echo "fence=$SLURM_PMIX_FENCE" >&2')
    log = finish(slurm, submit(slurm, name, env={"FACEGEN": str(reporter)}))
    assert set(re.findall(r"fence=(\w*)", log)) == {"ring"}


def test_the_courses_salloc_and_mpirun(slurm, program, tmp_path):
    np.savetxt(
        tmp_path / "in.txt", np.random.default_rng(0).uniform(-1, 1, (5, 100)), header="5", comments=""
    )
    inputs = (ROOT / "data/network.bin", "in.txt")
    result = slurm(ROOT / "slurm/course.sh", "-p", "test", "--", *inputs, "a.txt", "a.bmp", *CPU)
    assert result.stdout.count("Elapsed time") == 1 and "in 2 ranks" in result.stderr
    program(*inputs, "b.txt", "b.bmp", *CPU)
    assert (tmp_path / "a.txt").read_bytes() == (tmp_path / "b.txt").read_bytes()


def test_srun_on_uneven_nodes(slurm, executable, tmp_path, expected):
    """Ranks divide the cores of their own node, which shows that each knows who shares it."""
    layout = ("--ntasks=3", "--distribution=cyclic")
    result = slurm(
        *SRUN,
        *layout,
        "env",
        "-u",
        "OMP_NUM_THREADS",
        executable,
        "generate",
        *SMALL,
        "-o",
        "a.npy",
        "--json",
    )
    cores = len(os.sched_getaffinity(0))
    threads = [device["rank_threads"] for device in json.loads(result.stdout)["devices"]]
    assert threads == [max(1, cores // 2), cores, max(1, cores // 2)]
    assert (tmp_path / "a.npy").read_bytes() == expected


def test_srun_without_pmix_is_named(slurm, executable, tmp_path):
    error = slurm.fails("srun", "--mpi=none", "--nodes=2", executable, "generate", *SMALL, "-o", "a.npy")
    assert "srun started 2 copies that each think they are rank 0" in error and f"--mpi={PLUGIN}" in error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("plugin", ["none", PLUGIN])
def test_commands_typed_in_an_interactive_shell_run_alone(slurm, executable, tmp_path, expected, plugin):
    """The shell is task 0 of 4, and the others never run facegen. A step started from it is a real one."""
    job = shlex.join(map(str, [executable, "generate", *SMALL]))
    step = shlex.join([*SRUN[:-1], "--overlap", "--ntasks=2"])
    lines = f"""[ "$SLURM_PROCID" = 0 ] || exit 0
        {executable} --version >version && {executable} inspect --devices cpu >/dev/null &&
        {job} -o alone.npy 2>alone.log && {step} {job} -o step.npy 2>step.log </dev/null; echo $? >status"""
    controller, terminal = pty.openpty()
    with open(controller), open(terminal):
        shell = ("srun", f"--mpi={plugin}", "--ntasks=4", "--pty", "bash", "-c", lines)
        slurm(*shell, stdin=terminal, stdout=terminal, timeout=60)
    assert (tmp_path / "status").read_text() == "0\n"
    assert (tmp_path / "version").read_text().startswith("facegen ")
    assert "running alone in the shell of a step of 4 tasks" in (tmp_path / "alone.log").read_text()
    assert "in 2 ranks" in (tmp_path / "step.log").read_text()
    assert (tmp_path / "alone.npy").read_bytes() == (tmp_path / "step.npy").read_bytes() == expected


def test_a_task_that_waits_for_the_others_in_vain_is_told_what_to_do(slurm, executable):
    only_task_0 = ("sh", "-c", '[ "$SLURM_PROCID" = 0 ] && exec "$0" "$@"; exec sleep 60')
    arguments = ("generate", *SMALL, "--discard", "--stall-timeout", 0.5)
    assert (
        "pass --no-mpi" in slurm(*SRUN, *only_task_0, executable, *arguments, status=None, timeout=30).stderr
    )


def test_mpirun_inside_a_step_of_one_task(slurm, executable, tmp_path, expected):
    launcher = (MPIRUN, "-launcher", "fork") if IS_HYDRA else (MPIRUN, "--oversubscribe")
    step = ("srun", "--mpi=none", "--ntasks=1", "env", "SLURM_OVERLAP=1", *launcher, "-np", 3)
    assert "in 3 ranks" in slurm(*step, executable, "generate", *SMALL, "-o", "a.npy", timeout=30).stderr
    assert (tmp_path / "a.npy").read_bytes() == expected


def test_a_stalled_rank_ends_the_step(slurm, executable, tmp_path):
    arguments = ("generate", *LONG, *SLOWLY, "--stall-timeout", 3)
    with running(slurm.start(*SRUN, *NOTING_PID, executable, *arguments)) as step:
        wait_until((tmp_path / "out/1.npy").exists)
        os.kill(int((tmp_path / "pid1").read_text()), signal.SIGSTOP)
        errors = step.communicate(timeout=60)[1]
    assert re.search(r"^facegen: rank 1 on \S+ has been silent", errors, re.MULTILINE), errors
    assert step.returncode not in (0, 75)


@pytest.mark.parametrize("failure", ["exit 2", "kill -TERM $$"])
def test_a_failed_job_is_never_requeued(slurm, tmp_path, failure):
    """One task fails before MPI starts, and the other then stops with status 75, as facegen would."""
    lines = f"""if [ "$SLURM_PROCID" = 1 ]; then until [ -e ready ]; do sleep 0.1; done; {failure}; fi
        trap 'exit 75' TERM; touch ready; sleep 2; exit 75"""
    job = submit(slurm, "requeue.sbatch", env={"FACEGEN": str(script(tmp_path / "failing", lines))})
    wait_until(
        lambda: job_field(slurm, job, "JobState") == "FAILED" or job_field(slurm, job, "Restarts") != "0"
    )
    assert job_field(slurm, job, "Restarts") == "0"


def test_allocated_gpus_that_do_not_work_are_named(slurm, executable):
    hidden = ("--gpus-per-task=1", "--ntasks=2", "env", "CUDA_VISIBLE_DEVICES=")
    error = slurm.fails(*SRUN, *hidden, executable, "generate", "--count", 1, "--discard", status=3)
    assert "GPUs were allocated" in error


def test_a_killed_rank_ends_the_step(slurm, executable, tmp_path):
    with running(slurm.start(*SRUN, *NOTING_PID, executable, "generate", *LONG, *SLOWLY)) as step:
        wait_until((tmp_path / "out/1.npy").exists)
        os.kill(int((tmp_path / "pid1").read_text()), signal.SIGKILL)
        assert step.wait(10) not in (0, 75)


@pytest.mark.parametrize("signalled", ["every process", "the tasks"])
def test_a_requeued_job_finishes(slurm, program, executable, tmp_path, signalled):
    """This cluster's proctrack/linuxproc signals every process. proctrack/cgroup signals only the tasks."""
    noting = script(tmp_path / "noting", f'echo $PPID >task$SLURM_PROCID; exec {executable} "$@"')
    job = submit(slurm, "requeue.sbatch", *LONG, *SLOWLY, "--write", "ranks", env={"FACEGEN": str(noting)})
    wait_until((tmp_path / "out/1.npy").exists)
    if signalled == "every process":
        slurm("scancel", "--signal=USR1", job)
    else:
        for task in tmp_path.glob("task*"):
            os.kill(int(task.read_text()), signal.SIGUSR1)
    wait_until(lambda: job_field(slurm, job, "JobState") in ("PENDING", "FAILED", "COMPLETED"))
    assert job_field(slurm, job, "Restarts") == "1", (tmp_path / "log").read_text()
    # Slurm would hold it for two minutes. Restarted within a second, it is hit by the end of its first run.
    slurm("scontrol", "update", f"job={job}", "StartTime=now+3")
    assert "stopped by a signal" in finish(slurm, job)

    (tmp_path / "out").rename(tmp_path / "requeued")
    program("generate", *LONG)
    assert contents(tmp_path / "requeued") == contents(tmp_path / "out")
