"""Runs that an earlier release left unfinished resume with their model, and only with it.

Both earlier releases call themselves 1.0.0. They wrote the fixtures, which must never be made again. The
first, with manifests of version 1, was stopped by a failed rename. The second, in `second`, was killed while
it named its third shard, on a file system without extended attributes. Its run in `flat` is whole,
and has each shard's attribute in the hidden file for such a file system.
"""

import json
import shutil
import zipfile

import numpy as np
import pytest

from conftest import ROOT
from small_models import read_tree, save_model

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
    assert manifest["shard_versions"] == ["1.0.0", manifest["program_version"]] != ["1.0.0"] * 2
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
    assert "the earlier run had another model" in program.fails(*run, "--resume")
    assert "the earlier run had another model" in program.fails(*run)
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


def edit_manifest(path, settings=None, **changes):
    """Makes the manifest one of release 1.0.0, with these changes."""
    manifest = json.loads(path.read_text()) | {"program_version": "1.0.0"} | changes
    manifest.pop("shard_versions", None)
    manifest["settings"] |= settings or {}
    path.write_text(json.dumps(manifest))


@pytest.mark.parametrize(("count", "classes", "changed"), [(200, 100, 99), (60_000, 3000, 2900)])
def test_a_model_that_differs_in_one_late_class_is_refused(program, tmp_path, count, classes, changed):
    """The larger run is only sampled, and each of its classes has images in one place."""
    onnx = pytest.importorskip("onnx")
    np.save(tmp_path / "labels.npy", np.arange(count) * classes // count)
    run = [
        *save_model(tmp_path / "a.onnx", (2, 2, 1), classes=classes),
        "--labels",
        "labels.npy",
        "--count",
        count,
    ]
    run += ["--shard-size", count // 4, "--resume", "-o", "%d.npy"]
    program(*run)
    edit_manifest(tmp_path / "npy.manifest.json", {"model": "crc32 00000000"}, version=1)
    model = onnx.load(tmp_path / "a.onnx")
    table = next(tensor for tensor in model.graph.initializer if tensor.name == "table")
    rows = onnx.numpy_helper.to_array(table).copy()
    rows[changed] += 1
    table.CopyFrom(onnx.numpy_helper.from_array(rows, "table"))
    onnx.save(model, tmp_path / "b.onnx")
    line = program.fails(*run, "--model", "b.onnx")
    assert f"image {changed * count // classes} differs" in line and "has since been corrected" in line
    program(*run)


SECOND = {
    "a": "--class-folders --with-latents --padding 1 -o a-%d.tar -o a-%d/ -o a-%d.png",
    "b": "--encoding jpeg -o b-%d.zip",
}


def second_releases_run(name, folder):
    shutil.copytree(ROOT / "tests/stopped-runs/second" / name, folder, dirs_exist_ok=True)
    model = ROOT / "tests/stopped-runs/conditional/model.onnx"
    run = ["generate", "--devices", "cpu", "--kernels", "portable", "--model", model, "--json"]
    return [*run, "--count", 8, "--shard-size", 2, *SECOND[name].split()]


@pytest.mark.parametrize("name", SECOND)
def test_the_second_releases_runs_resume_whole(program, tmp_path, name):
    run = second_releases_run(name, tmp_path)
    before = {
        path: content
        for path, content in read_tree(tmp_path).items()
        if path[0] != "." and "json" not in path
    }
    result = program(*run, "--resume")
    assert json.loads(result.stdout)["images_skipped"] == 6 and "were made again and agree" in result.stderr
    after = read_tree(tmp_path)
    assert before.items() <= after.items() and not [path for path in after if ".facegen-" in path]

    for path in tmp_path.glob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            assert archive.namelist()[2:] == ["dataset.json"], "old and new zips are alike"

    def manifests():
        return [json.loads(path.read_text()) for path in tmp_path.glob("*.json")]

    own = program("--version").stdout.split()[1]
    assert all(each["complete"] and each["shard_versions"] == ["1.0.0", own] for each in manifests())
    assert "made again" not in program(*run, "--resume").stderr
    assert manifests()[0]["shard_versions"] == ["1.0.0", own]
    program(*run)
    assert all(each["shard_versions"] == [own] for each in manifests())
    assert read_tree(tmp_path).keys() == after.keys()


@pytest.mark.parametrize("has_manifest", [True, False])
def test_the_order_of_a_flat_output_is_found_from_the_images(program, tmp_path, has_manifest):
    shutil.copytree(ROOT / "tests/stopped-runs/second/flat", tmp_path, dirs_exist_ok=True)
    if not has_manifest:
        (tmp_path / "npy.manifest.json").unlink()
    run = ["generate", "--devices", "cpu", "--kernels", "portable", "--model", "model.onnx", "--json"]
    run += ["--count", 6, "--shard-size", 2, "--resume", "-o", "%d.npy", "--image-shape"]
    assert "image 0 differs" in program.fails(*run, "5,6,3")
    assert json.loads(program(*run, "3,5,6").stdout)["images_skipped"] == 4
    assert "flat-output channels first" in program.fails(*run, "5,6,3")


@pytest.mark.parametrize(
    "output",
    ["-o %d.npy", "--dtype float32 -o %d.npz", "-o %d.raw", "-o %d.txt", "--rgb -o %d.tar", "-o %d.zip",
     "--class-folders -o %d/", "--encoding jpeg -o %d.tar", "--columns 2 -o %d.png", "--scale 2 -o %d.bmp",
     "-o %d.apng"],
)  # fmt: skip
def test_values_that_have_since_been_corrected_are_not_mixed(program, tmp_path, output):
    """Another model stands in for the wrong values, and its manifest is given the right model's checksum."""
    right, wrong = (save_model(tmp_path / f"{seed}.onnx", (8, 8, 1), classes=2, seed=seed) for seed in (0, 1))
    run = ["--count", 10, "--shard-size", 5, *output.split()]
    program(*right, *run)
    (path,) = tmp_path.glob("*.json")
    checksum = json.loads(path.read_text())["settings"]["model"]
    edit_manifest(path)
    program(*right, *run, "--resume")
    path.unlink()
    program(*wrong, *run)
    edit_manifest(path, {"model": checksum})
    before = read_tree(tmp_path)
    line = program.fails(*right, *run, "--resume")
    assert "has since been corrected (run without --resume" in line and read_tree(tmp_path) == before
    program(*right, *run)


def test_a_range_that_has_since_been_corrected_is_named(program, tmp_path):
    run = [*save_model(tmp_path / "a.onnx"), "--shard-size", 2, "--resume", "-o", "%d.npy"]
    program(*run, "--count", 2, "--range", "-2,2")
    edit_manifest(tmp_path / "npy.manifest.json")
    line = program.fails(*run, "--count", 4)
    assert "has since been corrected" in line and "give --range -2,2" in line
    program(*run, "--count", 4, "--range", "-2,2")
