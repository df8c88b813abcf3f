"""The course's form: its files, its timer, its program names, and what it does with bad files."""

import re

import numpy as np
import pytest

from conftest import ROOT, Program

NETWORK = ROOT / "data/network.bin"
OUTPUTS = ("out.txt", "out.bmp")


def write_input(path, count):
    latents = np.random.default_rng(count).uniform(-1, 1, (count, 100))
    np.savetxt(path, latents, "%.6f", header=str(count), comments="")


@pytest.mark.parametrize("ranks", [0, 1, 2, 3])
def test_the_courses_input_gives_its_expected_output(program, mpirun, shared, tmp_path, device, ranks):
    run = mpirun(ranks) if ranks else program
    result = run(NETWORK, shared / "course/input1.txt", *OUTPUTS, "--devices", device)
    assert re.fullmatch(r"Elapsed time : \d+\.\d{6} sec\n", result.stdout)

    found, expected = (
        path.read_text().split() for path in (tmp_path / "out.txt", shared / "course/expected1.txt")
    )
    assert found[0] == expected[0] == "10"
    assert np.abs(np.array(found, float) - np.array(expected, float)).max() <= 4e-4

    found, expected = (
        np.fromfile(path, np.uint8) for path in (tmp_path / "out.bmp", shared / "course/expected1.bmp")
    )
    assert np.array_equal(found[:54], expected[:54])
    difference = found.astype(int) - expected
    assert np.abs(difference).max() <= 1
    assert np.count_nonzero(difference) < 0.05 * difference.size  # rounding, not truncating, would move half


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_a_job_too_large_to_hold_back_gives_the_same_files(program, mpirun, tmp_path, ranks):
    write_input(tmp_path / "in.txt", 135 * ranks)  # a device has at most 128 buffers
    program(NETWORK, "in.txt", "whole.txt", "whole.bmp", "--devices", "cpu")
    mpirun(ranks)(NETWORK, "in.txt", "a", "b", "--devices", "cpu", "--batch", 1)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "whole.txt").read_bytes()
    assert (tmp_path / "b").read_bytes() == (tmp_path / "whole.bmp").read_bytes()


def test_the_sequential_name_always_uses_the_cpu(executable, tmp_path):
    (tmp_path / "facegen_seq").symlink_to(executable)
    write_input(tmp_path / "in.txt", 1)
    sequential = Program([tmp_path / "facegen_seq"], tmp_path)
    assert "on 1 x CPU" in sequential(NETWORK, "in.txt", *OUTPUTS, env={"SLURM_GPUS_ON_NODE": "4"}).stderr
    assert "NETWORK INPUT OUTPUT.txt OUTPUT.bmp" in sequential.fails()


@pytest.mark.parametrize("ranks", [0, 2])
@pytest.mark.parametrize(
    ("network", "latents", "text", "culprit"),
    [
        ("missing.bin", "in.txt", "out.txt", "missing.bin"),
        ("cut.bin", "in.txt", "out.txt", "cut.bin"),
        ("nan.bin", "in.txt", "out.txt", "nan.bin"),
        (NETWORK, "short.txt", "out.txt", "short.txt"),
        (NETWORK, "word.txt", "out.txt", "word.txt"),
        (NETWORK, "in.txt", "/proc/none/out.txt", "/proc/none"),
        (NETWORK, "in.txt", "in.txt", "in.txt"),
    ],
    ids=["missing", "truncated", "nan", "short", "malformed", "unwritable", "output-is-input"],
)
def test_a_bad_file_is_named_once_and_nothing_is_lost(
    program, mpirun, tmp_path, ranks, network, latents, text, culprit
):
    write_input(tmp_path / "in.txt", 3)
    good = (tmp_path / "in.txt").read_text()
    (tmp_path / "short.txt").write_text(good[:-200])
    (tmp_path / "word.txt").write_text(good[:-4] + "x" + good[-3:])
    if network in ("cut.bin", "nan.bin"):
        weights = np.fromfile(NETWORK, np.float32)
        (weights[:-1] if network == "cut.bin" else np.append(weights[:-1], np.float32("nan"))).tofile(
            tmp_path / network
        )
    for name in OUTPUTS:
        (tmp_path / name).write_text("earlier")
    before = sorted(tmp_path.iterdir())

    assert culprit in (mpirun(ranks) if ranks else program).fails(network, latents, text, "out.bmp")
    assert sorted(tmp_path.iterdir()) == before
    assert [(tmp_path / name).read_text() for name in (*OUTPUTS, "in.txt")] == ["earlier", "earlier", good]
