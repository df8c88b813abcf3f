"""Several ranks under mpirun: the same bytes however the work is split, and no hang whatever goes wrong."""

import contextlib
import json
import os
import re
import resource
import signal

import numpy as np
import pytest

from conftest import IS_HYDRA, MPIRUN, OVER_TCP, Program
from waiting import contents, namespace, ranks, running, wait_until

CPU = ("--devices", "cpu")
ENDLESS = ("generate", "--count", 20000, "--shard-size", 20, "--batch", 10, "-o", "out/%d.npy", *CPU)
WRITERS = pytest.mark.parametrize("writer", ["root", "ranks"])


def made(run, folder, *arguments, **settings):
    """The bytes of a run's npy file, and its summary."""
    summary = json.loads(run("generate", *arguments, "-o", "made.npy", "--json", **settings).stdout)
    return (folder / "made.npy").read_bytes(), summary


def with_last_rank(run, size, before):
    """`run`, where the last rank first runs a line of shell."""
    line = f'[ "${{OMPI_COMM_WORLD_RANK-$PMI_RANK}}" = {size - 1} ] && {before}; exec "$0" "$@"'
    return Program([*run.words[:-1], "sh", "-c", line, run.words[-1]], run.folder, run.environment)


def sharing(summary):
    return [device["shared_memory"] for device in summary["devices"]]


def assert_whole_shards(folder):
    for path in folder.iterdir():
        assert not path.name.startswith(".") or path.name.endswith("lock")
        if path.suffix == ".npy":
            assert np.load(path).shape == (20, 64, 64, 3)


@pytest.mark.parametrize(
    "source", [("--count", 53, "--seed", 7), ("--latents", "z.npy", "--dtype", "float32")]
)
def test_bytes_do_not_depend_on_ranks_or_devices(program, mpirun, tmp_path, device, source):
    """53 images divide among no number of ranks, and none may be lost or made twice."""
    np.save(tmp_path / "z.npy", np.random.default_rng(0).uniform(-1, 1, (53, 100)))
    expected, _ = made(program, tmp_path, *source, "--devices", device)
    for size, devices, batch in [(1, 2, 7), (2, 1, 100), (3, 2, 3), (5, 1, 4)]:
        names = ",".join([device] * devices)
        found, summary = made(mpirun(size), tmp_path, *source, "--devices", names, "--batch", batch)
        assert found == expected
        shares = [device["images"] for device in summary["devices"]]
        assert (len(shares), sum(shares)) == (size * devices, 53)
        assert min(shares) > 0


@pytest.mark.parametrize("count", [1, 2])
def test_fewer_images_than_ranks(program, mpirun, tmp_path, count):
    arguments = ("--count", count, *CPU)
    assert made(mpirun(3), tmp_path, *arguments)[0] == made(program, tmp_path, *arguments)[0]


def test_rank_0_reads_standard_input_for_all(program, mpirun, tmp_path):
    text = "5\n" + " ".join(f"{value:.4f}" for value in np.random.default_rng(1).uniform(-1, 1, 500))
    arguments = ("--latents", "-", *CPU)
    assert (
        made(mpirun(2), tmp_path, *arguments, input=text)[0]
        == made(program, tmp_path, *arguments, input=text)[0]
    )


def test_transfers_progress_over_tcp(program, mpirun, tmp_path):
    """Unlike shared memory, TCP moves a large message only while both ranks keep calling MPI."""
    arguments = ("--count", 80, "--dtype", "float32", "--no-shared-memory", *CPU)
    found, summary = made(mpirun(2), tmp_path, *arguments, env=OVER_TCP)
    assert found == made(program, tmp_path, *arguments)[0]
    assert sharing(summary) == [False, False]


def test_ranks_of_a_node_share_memory(program, mpirun, tmp_path, device):
    """Each slot is used many times, so one that was handed out too soon would hold another chunk's images."""
    arguments = ("--count", 150, "--batch", 2, "--devices", device)
    found, summary = made(mpirun(3), tmp_path, *arguments)
    assert found == made(program, tmp_path, *arguments)[0]
    assert sharing(summary) == [False, True, True]


@pytest.mark.parametrize("obstacle", ["a small /dev/shm", "a limit on file size", "no window"])
def test_messages_serve_where_memory_cannot_be_shared(program, mpirun, tmp_path, obstacle):
    arguments = ("--count", 30, *CPU)
    with contextlib.ExitStack() as stack:
        run = mpirun(2)
        if obstacle == "a small /dev/shm":  # as in Docker; with much less, UCX crashes in MPI_Init
            enter, root = stack.enter_context(namespace("mount", "mount -t tmpfs -o size=64m tmpfs /dev/shm"))
            run = Program([*enter, f"--wd={root}{tmp_path}", *run.words], tmp_path, run.environment)
        elif obstacle == "a limit on file size":
            run = with_last_rank(run, 2, "ulimit -f 40000")
        elif IS_HYDRA:
            pytest.skip("only Open MPI can be told to offer no shared windows")
        else:
            run.environment = run.environment | {"OMPI_MCA_osc": "^sm"}
        found, summary = made(run, tmp_path, *arguments)
    assert found == made(program, tmp_path, *arguments)[0]
    assert sharing(summary) == [False, False]


def test_unlike_ranks_use_the_arithmetic_that_all_have(program, mpirun, tmp_path):
    arguments = ("--count", 12, "--batch", 2, "--dtype", "float32", *CPU)
    run = with_last_rank(mpirun(2), 2, 'set -- "$@" --kernels portable')
    found, summary = made(run, tmp_path, *arguments)
    assert found == made(program, tmp_path, *arguments, "--kernels", "portable")[0]
    assert summary["arithmetic"] == "cpu portable"


def test_kernels_of_one_arithmetic_give_the_same_bytes(program, tmp_path):
    arguments = ("--count", 5, "--dtype", "float32", *CPU)
    best, summary = made(program, tmp_path, *arguments)
    for family in ("avx2", "portable"):
        found, other = made(program, tmp_path, *arguments, "--kernels", family)
        assert found == best or other["arithmetic"] != summary["arithmetic"]


@pytest.mark.parametrize(
    "source", [("--count", 47), ("--latents", "z.npy"), ("--count", 5, "--interpolate", 9)]
)
def test_ranks_write_the_files_that_rank_0_would(program, mpirun, tmp_path, device, source):
    np.save(tmp_path / "z.npy", np.random.default_rng(0).uniform(-1, 1, (47, 100)))
    arguments = ("generate", *source, "--shard-size", 5, "--batch", 7, "-o", "out/%d.npz", "-o", "out/%d.tar")
    program(*arguments, "--devices", device)
    (tmp_path / "out").rename(tmp_path / "alone")
    summary = json.loads(mpirun(3)(*arguments, "--devices", device, "--write", "ranks", "--json").stdout)
    assert contents(tmp_path / "out") == contents(tmp_path / "alone")
    assert summary["images"] == sum(device["images"] for device in summary["devices"]) > 0


@WRITERS
@pytest.mark.parametrize("labels", [(), ("--labels", "labels.npy")], ids=["default", "file"])
def test_labels_travel_with_their_latents(program, mpirun, shared, tmp_path, writer, labels):
    np.save(tmp_path / "labels.npy", np.random.default_rng(0).integers(0, 10, 41))
    model = ("--model", shared / "onnx/mnist-cwgan-dynamo/model.onnx")
    arguments = ("generate", *model, "--count", 41, *labels, "--shard-size", 6, "--batch", 4, *CPU)
    program(*arguments, "-o", "alone/%d.npz")
    mpirun(2)(*arguments, "-o", "out/%d.npz", "--write", writer)
    assert contents(tmp_path / "out") == contents(tmp_path / "alone")


@WRITERS
def test_resuming_on_other_ranks_makes_exactly_what_is_missing(program, mpirun, tmp_path, writer):
    """Ranks that each list the finished shards would disagree, and skip some."""
    arguments = ("generate", "--count", 50, "--shard-size", 4, "-o", "out/%d.npy", *CPU)
    program(*arguments)
    expected = contents(tmp_path / "out")
    for shard in (0, 5, 6, 12):
        (tmp_path / f"out/{shard}.npy").unlink()
    for missing in (14, 0):
        summary = json.loads(mpirun(3)(*arguments, "--resume", "--write", writer, "--json").stdout)
        assert (summary["images"], summary["images_skipped"]) == (missing, 50 - missing)
        assert contents(tmp_path / "out") == expected


@pytest.mark.parametrize("count", [140, pytest.param(1400, marks=pytest.mark.slow)])
def test_no_message_can_overflow_an_int(mpirun, tmp_path, count):
    """An image is 4 MiB, so the batch asked for is 2.3 GiB. The slow run also gathers that much."""
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 8, opset_import: ["" : 13]>
        wide (float[N, 4] z) => (float[N, 4, 512, 512] image)
        <int64[4] shape = {-1, 4, 1, 1}, float[4] scales = {1, 1, 512, 512}>
        { map = Reshape(z, shape)  bounded = Tanh(map)  image = Resize(bounded, , scales) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "wide.onnx")
    arguments = ("--model", "wide.onnx", "--dtype", "float32", "--count", count, "--batch", 600, "--discard")
    summary = json.loads(mpirun(2)("generate", *arguments, "--json", *CPU).stdout)
    assert summary["images"] == count
    assert [device["batch"] for device in summary["devices"]] == [64, 64]
    assert summary["devices"][1]["images"] > 0


@pytest.mark.parametrize("words", [("--help",), ("--version",), ("inspect", *CPU)])
def test_only_rank_0_prints(mpirun, words):
    lines = mpirun(3)(*words).stdout.splitlines()
    assert lines.count(lines[0]) == 1


def test_bad_usage_is_said_once(mpirun):
    assert "--cuont" in mpirun(3).fails("generate", "--cuont", 1)


def test_copies_that_all_think_they_are_rank_0_refuse(program, tmp_path):
    """What srun without --mpi=pmix sets. A batch script sets only SLURM_NTASKS, and may run one copy."""
    arguments = ("generate", "--count", 1, "-o", "a.npy", *CPU)
    step = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
    assert "4 copies that each think they are rank 0" in program.fails(*arguments, env=step)
    assert program(*arguments, status=2, env=step | {"SLURM_PROCID": "1"}).stderr == ""
    assert not list(tmp_path.iterdir())
    assert "Made 1 image" in program(*arguments, "--no-mpi", env=step | {"SLURM_PROCID": "1"}).stderr
    program(*arguments, env={"SLURM_NTASKS": "4", "SLURM_PROCID": "0"})


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_rank_bound_to_one_core_is_named(mpirun):
    arguments = ("generate", "--count", 1, "--discard", *CPU)
    assert "bound to one core" in mpirun(1, binding="hwthread")(*arguments).stderr
    assert "bound to one core" not in mpirun(1)(*arguments).stderr


def test_unbound_ranks_divide_the_cores(mpirun, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    devices = json.loads(mpirun(2)("inspect", "--json", *CPU).stdout)["devices"]
    assert [device["rank_threads"] for device in devices] == [max(1, len(os.sched_getaffinity(0)) // 2)] * 2


def test_allocated_but_unusable_gpus_are_an_error(program):
    allocation = {"SLURM_GPUS_ON_NODE": "2", "CUDA_VISIBLE_DEVICES": ""}
    arguments = ("generate", "--count", 1, "--discard")
    assert "GPUs were allocated (SLURM_GPUS_ON_NODE=2)" in program.fails(*arguments, status=3, env=allocation)
    program(*arguments, *CPU, env=allocation)


def test_one_rank_failing_to_start_ends_all(mpirun, tmp_path):
    """If only that rank left MPI, the others would wait for it for ever."""
    run = with_last_rank(mpirun(3), 3, "export SLURM_GPUS_ON_NODE=1 CUDA_VISIBLE_DEVICES=")
    assert "rank 2: GPUs were allocated" in run.fails("generate", "--count", 9, "-o", "a.npy", status=3)
    assert not list(tmp_path.iterdir())


def test_a_device_failing_on_another_rank_ends_all(mpirun, tmp_path, device):
    latents = np.zeros((200, 100), np.float32)
    latents[7] = 3e38  # in the second chunk, which goes to rank 1
    np.save(tmp_path / "z.npy", latents)
    (tmp_path / "a.npy").write_text("earlier")
    error = mpirun(3).fails(
        "generate", "--latents", "z.npy", "--batch", 5, "-o", "a.npy", "--devices", device
    )
    assert "rank 1: " in error and "image 7" in error
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.npy", "z.npy"]
    assert (tmp_path / "a.npy").read_text() == "earlier"


def test_a_writer_failing_on_another_rank_ends_all(mpirun, tmp_path):
    with running(mpirun(2).start(*ENDLESS, "--write", "ranks")) as job:
        wait_until((tmp_path / "out/2.npy").exists)
        resource.prlimit(ranks(job)[1], resource.RLIMIT_FSIZE, (50000, 50000))
        errors = job.communicate(timeout=60)[1]
    assert (job.returncode, len(re.findall("facegen: rank 1: .*File too large", errors))) == (3, 1), errors
    assert_whole_shards(tmp_path / "out")


@WRITERS
@pytest.mark.parametrize("victim", [0, -1])
def test_a_killed_rank_ends_the_job(mpirun, tmp_path, writer, victim):
    with running(mpirun(3).start(*ENDLESS, "--write", writer)) as job:
        wait_until((tmp_path / "out/2.npy").exists)
        os.kill(ranks(job)[victim], signal.SIGKILL)
        assert job.wait(10) != 0
    assert all(np.load(path).shape == (20, 64, 64, 3) for path in (tmp_path / "out").glob("*.npy"))


@WRITERS
def test_a_full_disk_ends_the_job(mpirun, tmp_path, writer):
    (tmp_path / "out").mkdir()
    with namespace("mount", f"mount -t tmpfs -o size=260m tmpfs {tmp_path}/out") as (enter, root):
        out = root / tmp_path.relative_to("/") / "out"
        two = mpirun(2)
        run = Program([*enter, f"--wd={root}{tmp_path}", *two.words], tmp_path, two.environment)
        with running(run.start(*ENDLESS, "--write", writer)) as job:
            wait_until((out / "2.npy").exists)
            with open(out / "filler", "wb", buffering=0) as filler, pytest.raises(OSError, match="No space"):
                while True:
                    filler.write(bytes(1 << 20))
            errors = job.communicate(timeout=10)[1]
        assert (job.returncode, errors.count("No space left on device")) == (3, 1), errors
        assert_whole_shards(out)


def test_bench_measures_the_gather(mpirun, device):
    arguments = ("--devices", device, "--layers", "8,16x16x3", "--batch", 100, "--seconds", 0.01, "--json")
    host = json.loads(mpirun(3)("bench", *arguments).stdout)["gather"]["host"]
    assert host["chunk_bytes"] == 100 * 16 * 16 * 3
    assert host["bytes_per_second"] > 0 and host["bare_bytes_per_second"] > 0


def cuda_aware(mpirun):
    run = mpirun(2)
    run.environment = run.environment | {"OMPI_MCA_opal_cuda_support": "1"}
    probe = run("inspect", "--json", status=None)
    if probe.returncode != 0 or not json.loads(probe.stdout)["mpi_cuda_aware"]:
        pytest.skip(f"{MPIRUN} is not CUDA-aware")
    return run


def test_device_buffers_need_a_cuda_aware_mpi(mpirun):
    run = mpirun(2)
    if json.loads(run("inspect", "--json", *CPU).stdout)["mpi_cuda_aware"]:
        pytest.skip(f"{MPIRUN} is CUDA-aware")
    assert "not CUDA-aware" in run.fails("generate", "--count", 1, "--discard", "--mpi-buffers", "device")


@pytest.mark.parametrize("buffers", ["host", "device"])
def test_a_gpus_images_are_whole_before_they_are_sent(program, mpirun, gpu, tmp_path, buffers):
    """Every buffer is used many times over, so one sent too early would hold another chunk's images."""
    run = cuda_aware(mpirun) if buffers == "device" else mpirun(2)
    found, summary = made(run, tmp_path, "--count", 30000, "--batch", 500, "--mpi-buffers", buffers)
    assert summary["devices"][1]["images"] > 0
    assert found == made(program, tmp_path, "--count", 30000, "--devices", gpu)[0]


@pytest.mark.gpu
@pytest.mark.parametrize(
    "tuning", ["--memory=pageable", "--memory=managed", "--memory=prefetch", "--streams=1"]
)
def test_every_kind_of_memory_gives_the_same_bytes(program, tmp_path, tuning):
    arguments = ("--count", 3000, "--batch", 200)
    assert made(program, tmp_path, *arguments, tuning)[0] == made(program, tmp_path, *arguments)[0]


@pytest.mark.gpu
@WRITERS
def test_shards_filled_side_by_side_hold_their_own_images(program, mpirun, tmp_path, writer):
    """Only a GPU's images are dealt to several open shards."""
    mpirun(2)("generate", "--count", 20500, "--shard-size", 1000, "--write", writer, "-o", "out/%d.npy")
    program("generate", "--count", 20500, "-o", "whole.npy")
    shards = [np.load(tmp_path / f"out/{shard}.npy") for shard in range(21)]
    assert np.array_equal(np.concatenate(shards), np.load(tmp_path / "whole.npy"))


@pytest.mark.gpu
def test_a_rank_without_a_gpu_is_named(mpirun):
    run = with_last_rank(mpirun(2), 2, "export CUDA_VISIBLE_DEVICES=")
    assert "rank 1: has no GPU" in run.fails("generate", "--count", 9, "--discard", status=3)


@pytest.mark.gpu
def test_a_cpu_beside_a_gpu_gets_less(program):
    summary = json.loads(
        program("generate", "--count", 10**6, "--discard", "--devices", "cpu,0", "--json").stdout
    )
    assert 0 < summary["devices"][0]["images"] < summary["devices"][1]["images"] / 10
