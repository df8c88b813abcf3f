"""Ranks with stand-ins for GPUs: tests/cluster/stand_in_gpus.c."""

import json

import pytest

from conftest import BUILD, Program


@pytest.fixture
def stand_ins(mpirun):
    def on_ranks(ranks):
        run = mpirun(ranks)
        return Program([*run.words[:-1], BUILD / "tests/stand_in_gpus"], run.folder, run.environment)

    return on_ranks


def test_the_gather(stand_ins):
    """Pinning that fails, the CUDA context that UCX needs, and overlapping transfers."""
    stand_ins(3)()


def test_a_gpu_that_never_finishes_ends_the_job(stand_ins):
    """Its rank still sends heartbeats."""
    error = stand_ins(2).fails("hang", 3, status=3)
    assert "rank 1 has made no progress for 3 s while waiting for gpu" in error


def test_a_long_batch_that_gets_further_is_no_stall(stand_ins):
    assert "no progress" not in stand_ins(2)("slow", 2).stderr


def test_the_benchmark_of_the_gather_runs(stand_ins):
    result = json.loads(stand_ins(2)("rate", 100_000, 2).stdout)
    assert result["simulated_gpus"] == 4 and result["gathered_images_per_second"] > 0
