"""Runs that release 1.0.0 left unfinished resume with their model, and only with it.

That release wrote the fixtures, and was stopped by a failed rename. They must never be made again.
"""

import json
import shutil

import numpy as np
import pytest

from conftest import ROOT
from small_models import read_tree

RUNS = {
    "bundled": "--count 5 --shard-size 2",
    "conditional": "--count 14 --shard-size 5 --model model.onnx",
}
CASES = [("bundled", ".npy"), ("bundled", ".tar")] + [
    ("conditional", ending) for ending in [".npy", ".tar", ".npz", ".txt", ".png", ".bmp", "/"]
]


def stopped_run(name, ending, folder):
    """Copies the fixture, and returns the command that made it."""
    shutil.copytree(ROOT / "tests/stopped-runs" / name, folder, dirs_exist_ok=True)
    return ["generate", "--devices", "cpu", "--seed", 3, *RUNS[name].split(), "-o", f"a-%d{ending}"]


@pytest.mark.parametrize(("name", "ending"), CASES)
def test_it_resumes_with_its_model(program, tmp_path, name, ending):
    run = stopped_run(name, ending, tmp_path)
    before, first = read_tree(tmp_path), tmp_path / f"a-0{ending}"
    inode = first.stat().st_ino
    summary = json.loads(program(*run, "--resume", "--json").stdout)
    assert (summary["images_skipped"], summary["images"]) == ((2, 3) if name == "bundled" else (5, 9))
    after = read_tree(tmp_path)
    assert first.stat().st_ino == inode and all(after[key] == before[key] for key in before if "a-0" in key)
    manifest = json.loads(after[f"a{ending.strip('/')}.manifest.json"])
    assert manifest["version"] == 2 and manifest["complete"]
    assert json.loads(program(*run, "--resume", "--json").stdout)["images"] == 0


def save_similar_model(name, folder):
    """The bundled network with a slightly brighter red, or the conditional one with one class moved."""
    if name == "bundled":
        weights = np.fromfile(ROOT / "data/network.bin", "<f4")
        weights[-3] += 0.005
        weights.tofile(folder / "other")
        return
    onnx = pytest.importorskip("onnx")
    model = onnx.load(folder / "model.onnx")
    table = next(tensor for tensor in model.graph.initializer if tensor.name == "table")
    rows = onnx.numpy_helper.to_array(table).copy()
    rows[2] += 0.03
    table.CopyFrom(onnx.numpy_helper.from_array(rows, "table"))
    onnx.save(model, folder / "other")


@pytest.mark.parametrize(("name", "ending"), CASES)
def test_it_is_refused_with_a_similar_model(program, tmp_path, name, ending):
    run = [*stopped_run(name, ending, tmp_path), "--model", "other"]
    save_similar_model(name, tmp_path)
    before = read_tree(tmp_path)
    assert "the earlier run had model " in program.fails(*run, "--resume")
    assert "the earlier run had model " in program.fails(*run)
    assert read_tree(tmp_path) == before


def test_its_other_settings_still_count(program, tmp_path):
    run = stopped_run("conditional", ".npy", tmp_path)
    assert "the earlier run had seed 3" in program.fails(*run, "--resume", "--seed", 4)


def test_it_grows_and_keeps_to_its_kind_of_device(program, tmp_path):
    run = [*stopped_run("conditional", ".tar", tmp_path), "--resume", "--count", 20, "--json"]
    manifest = tmp_path / "a.tar.manifest.json"
    manifest.write_text(manifest.read_text().replace('"cpu"', '"gpu"'))
    assert "the earlier run had device gpu" in program.fails(*run)
    assert json.loads(program(*run, "--mix-arithmetic").stdout)["images"] == 15
    assert json.loads(manifest.read_text())["settings"]["device"] == "mixed"


def test_old_and_new_shards_join_to_the_whole(program, tmp_path):
    shutil.copytree(ROOT / "tests/unfinished-run", tmp_path, dirs_exist_ok=True)
    run = ["generate", "--devices", "cpu", "--model", "model.onnx", "--count", 10, "--seed", 3]
    result = program(*run, "--shard-size", 4, "--resume", "--json", "-o", "faces-%d.npy")
    assert json.loads(result.stdout)["images_skipped"] == 4
    program(*run, "-o", "whole.npy")
    shards = np.concatenate([np.load(tmp_path / f"faces-{shard}.npy") for shard in range(3)])
    np.testing.assert_allclose(shards, np.load(tmp_path / "whole.npy").astype(int), atol=1)
