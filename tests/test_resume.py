"""A finished shard is never made again, and a data set can grow. A shard that is kept keeps its inode."""

import json
import os
import shutil
import signal

import numpy as np
import pytest

from odd_disk import odd_disk
from small_models import read_tree, save_model

OUTPUTS = [word for ending in [".npy", ".tar", ".zip", "/"] for word in ("-o", f"out/a-%d{ending}")]


@pytest.fixture
def run(tmp_path):
    model = save_model(tmp_path / "small.onnx", classes=4)
    return [*model, "--count", 45, "--shard-size", 10, "--batch", 5, "--threads", 1, "--json", *OUTPUTS]


@pytest.fixture(params=["local", "network"])
def disk(request, tmp_path_factory):
    return odd_disk(tmp_path_factory, network=request.param == "network")


def inodes(folder):
    return {path.name: path.stat().st_ino for path in folder.glob("a-*")}


def images_made(result):
    return json.loads(result.stdout)["images"]


def unbroken(program, folder, *run):
    program(*run)
    tree = read_tree(folder)
    shutil.rmtree(folder)
    return tree


@pytest.mark.parametrize("killed_at", ["a-2", "a-2.npy", "a-2.zip"])
def test_a_kill_while_a_shard_gets_its_names_loses_nothing(program, tmp_path, run, disk, killed_at):
    """The shard is whole in every output, but in no manifest, and some of its files are still hidden."""
    out = tmp_path / "out"
    expected = unbroken(program, out, *run)
    program(*run, status=-signal.SIGKILL, env=disk | {"KILLING_NAME": f"out/{killed_at}"})
    kept = inodes(out)
    assert killed_at not in kept and "a-1.zip" in kept
    assert images_made(program(*run, "--resume", env=disk)) == 15
    assert read_tree(out) == expected and kept.items() <= inodes(out).items()


def test_a_shard_that_was_whole_in_one_output_only_gets_no_name(program, tmp_path, run, disk):
    """Or a run that is stopped again would leave a finished file which the next one writes again."""
    out = tmp_path / "out"
    program(*run, status=-signal.SIGKILL, env=disk | {"KILLING_NAME": "out/a-2"})
    next(out.glob(".a-2.zip.facegen-partial.*")).unlink()
    program(*run, "--resume", status=-signal.SIGKILL, env=disk | {"KILLING_NAME": "out/a-2"})
    assert not list(out.glob("a-2*"))


@pytest.mark.parametrize("damage", ["emptied", "zeroed", "deleted"])
def test_shards_outlive_their_manifest(program, tmp_path, run, damage):
    out = tmp_path / "out"
    program(*run)
    skip_without_attributes(out / "a-0.npy")
    expected, kept = read_tree(out), inodes(out)
    for manifest in out.glob("*.json"):
        manifest.write_bytes(bytes(500 if damage == "zeroed" else 0))
        if damage == "deleted":
            manifest.unlink()
    with open(out / "a-3.npy", "r+b") as shard:
        shard.seek(500)
        shard.write(bytes(100))
    assert images_made(program(*run, "--resume")) == 10
    assert read_tree(out) == expected
    assert all(inodes(out)[name] == inode for name, inode in kept.items() if not name.startswith("a-3"))


def skip_without_attributes(path):
    try:
        os.setxattr(path, "user.test", b"")
    except OSError:
        pytest.skip("this file system has no extended attributes")


@pytest.mark.parametrize("change", ["--seed 1", "--quantize truncate", "--kernels portable"])
def test_an_emptied_manifest_lets_no_other_run_in(program, tmp_path, run, change):
    program(*run)
    skip_without_attributes(tmp_path / "out/a-0.npy")
    skip_if_portable(change, tmp_path / "out")
    for manifest in (tmp_path / "out").glob("*.json"):
        manifest.write_text("")
    before = read_tree(tmp_path)
    assert "the earlier run had " in program.fails(*run, *change.split(), "--resume")
    assert read_tree(tmp_path) == before


def test_shards_without_a_checksum_are_not_replaced(program, tmp_path, run, tmp_path_factory):
    program(*run, env=odd_disk(tmp_path_factory, network=True))
    (tmp_path / "out/a.npy.manifest.json").write_text("")
    assert "nothing tells which run made this shard" in program.fails(*run, "--resume")
    assert images_made(program(*run)) == 45


def test_a_larger_count_grows_the_data_set(program, tmp_path, run, disk):
    out = tmp_path / "out"
    expected = unbroken(program, out, *run, "--count", 72)
    program(*run, env=disk)
    full_shards = {name: inode for name, inode in inodes(out).items() if not name.startswith("a-4")}
    assert "delete its shards" in program.fails(*run, "--count", 72)
    result = program(*run, "--count", 72, "--resume", env=disk)
    assert images_made(result) == 32 and "warning" not in result.stderr
    assert read_tree(out) == expected and full_shards.items() <= inodes(out).items()
    assert "had count 72, and this one has 45" in program.fails(*run, "--resume")


def test_a_run_cannot_grow_if_that_changes_its_finished_shards(program, run):
    program(*run, "--first", 10**9 - 50)
    assert "as many digits" in program.fails(*run, "--first", 10**9 - 50, "--count", 60, "--resume")
    loop = [*run[: -len(OUTPUTS)], "--interpolate", 5, "--loop", "--resume", "-o", "loop-%d.npy"]
    program(*loop, "--count", 4)
    assert "the earlier run had loop" in program.fails(*loop, "--count", 6)


def test_the_model_is_known_by_its_files_and_not_their_names(program, tmp_path, run):
    onnx = pytest.importorskip("onnx")
    onnx.save(
        onnx.load(tmp_path / "small.onnx"),
        tmp_path / "a.onnx",
        save_as_external_data=True,
        location="weights",
    )
    program(*run, "--model", "a.onnx")
    (tmp_path / "a.onnx").rename(tmp_path / "b.onnx")
    assert images_made(program(*run, "--model", "b.onnx", "--resume")) == 0
    weights = np.fromfile(tmp_path / "weights", "<f4")
    weights[-1] = np.nextafter(weights[-1], np.float32(9))
    weights.tofile(tmp_path / "weights")
    assert "the earlier run had model " in program.fails(*run, "--model", "b.onnx", "--resume")


def settings(folder):
    return json.loads((folder / "a.npy.manifest.json").read_text())["settings"]


def skip_if_portable(change, folder):
    if "portable" in change and "portable" in settings(folder)["arithmetic"]:
        pytest.skip("this CPU has only the portable kernels")


def test_other_arithmetic_needs_the_users_word(program, tmp_path, run):
    out = tmp_path / "out"
    program(*run)
    skip_if_portable("portable", out)
    best, portable = settings(out)["arithmetic"], [*run, "--kernels", "portable"]
    line = program.fails(*portable, "--count", 60, "--resume")
    assert f"had arithmetic {best}, and this one has cpu portable" in line and "--mix-arithmetic" in line
    assert images_made(program(*portable, "--count", 60, "--resume", "--mix-arithmetic")) == 20
    program(*run, "--count", 70, "--resume", "--mix-arithmetic")
    assert settings(out)["arithmetic"] == f"{best} + cpu portable"
    assert images_made(program(*portable, "--count", 70)) == 70
    assert settings(out)["arithmetic"] == "cpu portable"


@pytest.mark.parametrize(
    ("output", "change"),
    [("%d.tar", "--encoding jpeg"), ("%d.tar", "--with-latents"), ("%d/", "--class-folders"),
     ("%d.png", "--columns 2"), ("%d.png", "--padding 1"), ("%d.png", "--scale 2"), ("%d.apng", "--fps 5"),
     ("%d.jpg", "--quality 50")],
)  # fmt: skip
def test_every_option_of_a_format_is_a_setting(program, run, output, change):
    own = [*run[: -len(OUTPUTS)], "--resume", "-o", f"out/{output}"]
    program(*own)
    assert f"the earlier run had {change.split()[0][2:]} " in program.fails(*own, *change.split())


def test_class_folders_and_jpegs_are_verified(program, tmp_path, run):
    run = [*run, "--class-folders", "--encoding", "jpeg", "--resume"]
    program(*run)
    expected = read_tree(tmp_path / "out")
    (tmp_path / "out/a-1/2/000000014.jpg").write_text("damaged")
    assert images_made(program(*run)) == 10 and read_tree(tmp_path / "out") == expected


def test_latents_are_saved_for_each_shard(program, mpirun, tmp_path, run):
    program(*run, "--first", 3, "--save-latents", "all.npy")
    shutil.rmtree(tmp_path / "out")
    sharded = [*run, "--first", 3, "--save-latents", "z/%06d.npy", "--resume"]
    mpirun(2)(*sharded, "--write", "ranks")
    (tmp_path / "z/000002.npy").unlink()
    assert images_made(program(*sharded)) == 10
    shards = [np.load(tmp_path / f"z/{shard:06}.npy") for shard in range(5)]
    assert [len(shard) for shard in shards] == [10, 10, 10, 10, 5]
    np.testing.assert_array_equal(np.concatenate(shards), np.load(tmp_path / "all.npy"))
