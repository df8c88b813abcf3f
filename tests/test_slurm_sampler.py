"""slurm/samples.sbatch on the real Slurm cluster of test_slurm.py."""

import numpy as np
import pytest

from conftest import ROOT
from sampler_models import Denoiser, save_decoder
from test_slurm import cluster, finish, slurm, submit  # noqa: F401 (two are fixtures)

pytestmark = pytest.mark.mpi


def test_two_nodes_make_the_samples_of_one_process(slurm, program, tmp_path):  # noqa: F811
    Denoiser(outputs=8, rows=1001, frequency=0.01).save(tmp_path / "net.onnx")
    save_decoder(tmp_path / "decoder.onnx")
    words = ["--model", "net.onnx", "--preset", "dit", "--steps", 3, "--decoder", "decoder.onnx"]
    words += ["--devices", "cpu", "--threads", 1]
    log = finish(slurm, submit(slurm, "samples.sbatch", *words, env={"FACEGEN_SLURM": str(ROOT / "slurm")}))
    assert "on 2 x CPU" in log
    program("generate", *words, "--count", 50000, "-o", "all.npz")
    shards = [dict(np.load(tmp_path / f"samples/{number:03d}.npz")) for number in range(100)]
    with np.load(tmp_path / "all.npz") as expected:
        for name in ("arr_0", "arr_1"):
            assert np.array_equal(np.concatenate([shard[name] for shard in shards]), expected[name])
