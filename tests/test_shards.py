"""Shards, their manifests, and runs that are killed, run out of disk or meet each other."""

import json
import os
import random
import re
import shutil
import signal
import sys
import time
import zlib

import numpy as np
import pytest

from conftest import Program
from odd_disk import odd_disk
from small_models import read_tree, save_model
from waiting import namespace, running, wait_until

SHARDED = [
    word
    for ending in [".npy", ".npz", ".tar", ".txt", ".png", ".bmp", "/"]
    for word in ("-o", f"out/a-%03d{ending}")
]


@pytest.fixture
def small(tmp_path):
    return save_model(tmp_path / "small.onnx", (16, 16, 3), classes=4)


@pytest.fixture(scope="session")
def network_disk(tmp_path_factory):
    """The environment in which folders behave as on NFS."""
    return odd_disk(tmp_path_factory, network=True)


@pytest.fixture(params=["local", "network"])
def disk(request):
    return request.getfixturevalue("network_disk") if request.param == "network" else {}


def take_tree(folder):
    tree = read_tree(folder)
    shutil.rmtree(folder)
    return tree


def test_manifests_describe_the_shards(program, tmp_path, small):
    program(*small, "--count", 25, "--seed", 7, "--shard-size", 10, *SHARDED)
    tree = read_tree(tmp_path / "out")
    manifests = [json.loads(content) for name, content in tree.items() if name.endswith(".manifest.json")]
    assert len(manifests) == 7 and "a.tar.manifest.json" in tree
    for manifest in manifests:
        assert manifest["version"] == 2 and manifest["complete"] and manifest["settings"]["seed"] == "7"
        assert [(shard["first"], shard["count"]) for shard in manifest["shards"]] == [
            (0, 10),
            (10, 10),
            (20, 5),
        ]
        for shard in manifest["shards"]:
            inside = (tree[name] for name in sorted(tree) if name.startswith(shard["file"] + "/"))
            content = tree[shard["file"]] or b"".join(inside)
            assert (shard["bytes"], shard["crc32"]) == (len(content), f"{zlib.crc32(content):08x}")


@pytest.mark.parametrize(("count", "shard_size"), [(2600, 100), (150, 1)])
def test_shards_join_to_the_whole(program, tmp_path, small, device, count, shard_size):
    run = [*small, "--devices", device, "--count", count, "--first", 5]
    program(*run, "-o", "whole.npy")
    program(*run, "--shard-size", shard_size, "-o", "out/%04d.npy")
    shards = [np.load(path) for path in sorted((tmp_path / "out").glob("*.npy"))]
    np.testing.assert_array_equal(np.concatenate(shards), np.load(tmp_path / "whole.npy"))


def test_files_are_the_same_whoever_writes(program, mpirun, tmp_path, small, device):
    run = [*small, "--devices", device, "--count", 205, "--shard-size", 20, *SHARDED]
    program(*run, "--threads", 1, "--batch", 7)
    expected = take_tree(tmp_path / "out")
    mpirun(3)(*run, "--write", "ranks")
    assert read_tree(tmp_path / "out") == expected
    (tmp_path / "out/a-004.tar").unlink()
    mpirun(2)(*run, "--resume")
    assert read_tree(tmp_path / "out") == expected


def test_resume_makes_only_what_is_missing_or_damaged(program, tmp_path, small):
    run = [*small, "--count", 65, "--shard-size", 10, "--resume", "--json", *SHARDED]
    out = tmp_path / "out"
    program(*run)
    expected, intact = read_tree(out), (out / "a-001.npy").stat()
    (out / "a-000.npz").unlink()
    (out / "a-003/000000033.png").unlink()
    os.truncate(out / "a-004.tar", 5000)
    flipped = bytearray(expected["a-006.npy"])
    flipped[999] ^= 1
    (out / "a-006.npy").write_bytes(flipped)
    result = program(*run)
    assert (
        json.loads(result.stdout)["images"] == 35
        and "4 finished shards are missing or damaged" in result.stderr
    )
    assert read_tree(out) == expected and (out / "a-001.npy").stat().st_ino == intact.st_ino
    assert json.loads(program(*run).stdout)["images"] == 0


@pytest.mark.parametrize(
    "change",
    ["--seed 1", "--count 10", "--first 1", "--shard-size 5", "--truncate 0.5", "--distribution uniform",
     "--label 2", "--dtype float32", "--quantize truncate", "--precision fast", "--model other.onnx",
     "--range 0,1"],
)  # fmt: skip
def test_resume_names_the_difference(program, tmp_path, small, change):
    save_model(tmp_path / "other.onnx", (16, 16, 3), classes=4, seed=1)
    run = [*small, "--count", 20, "--shard-size", 10, "-o", "out/%d.npy"]
    program(*run)
    before = read_tree(tmp_path)
    assert f"the earlier run had {change.split()[0][2:]} " in program.fails(*run, *change.split(), "--resume")
    assert read_tree(tmp_path) == before


def test_other_latents_never_mix_with_earlier_shards(program, tmp_path, small):
    run = [*small, "--latents", "z.npy", "--shard-size", 2, "-o", "out/%d.npy"]
    np.save(tmp_path / "z.npy", np.zeros((4, 8)))
    program(*run)
    program(*run)
    np.save(tmp_path / "z.npy", np.ones((4, 8)))
    assert "had latents 4 rows, crc32" in program.fails(*run, "--resume")
    assert "delete its shards" in program.fails(*run)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:200], "line "),
        (lambda text: text.replace('"version": 2', '"version": 3'), "manifest version 3"),
        (lambda text: text.replace('"shard": 1', '"shard": 2'), "below shard_count"),
        (lambda text: text.replace('"shard_count": 2', '"shard_count": 99999999999'), "smaller number"),
        (lambda text: '{"a": ' + "[" * 100000, "nesting"),
        (lambda text: text.replace("true", "ture"), "expected a value"),
        (lambda text: text.replace('"first": 0', '"first": 00'), "a comma"),
        (lambda text: text.replace('"first": 0', '"first": 1.e3'), "expected a value"),
        (lambda text: text.replace("0.npy", "0\\x.npy"), "an escape"),
        (lambda text: text.replace("0.npy", "0\t.npy"), "the end of a string"),
        (lambda text: text.replace('"seed"', '"seed": "1", "seed"'), "each of them once"),
        (lambda text: text + "{}", "expected the end"),
        (lambda text: "{}", "not a facegen manifest"),
    ],
)
def test_damaged_manifest_is_refused(program, tmp_path, small, damage, cause):
    run = [*small, "--count", 4, "--shard-size", 2, "--resume", "-o", "%d.npy"]
    program(*run)
    manifest = tmp_path / "npy.manifest.json"
    manifest.write_text(damage(manifest.read_text()))
    assert cause in program.fails(*run)


def test_any_file_name_stays_text_and_resumes(program, tmp_path, small):
    name = os.fsdecode(b'q"\\\n\xff\xc3\xa9 100%')
    run = [*small, "--count", 4, "--shard-size", 2, "--resume", "--json", "-o", name + "-%d.npy"]
    program(*run, "--quiet")
    path = tmp_path / f"{name}.npy.manifest.json"
    manifest = json.loads(path.read_bytes().decode())
    assert manifest["shards"][1]["file"] == 'q"\\\n\ufffdé 100%-1.npy'
    path.write_text(json.dumps(manifest, sort_keys=True))
    assert json.loads(program(*run).stdout)["images"] == 0


def test_sigkill_and_resume_give_an_unbroken_run(program, tmp_path, small, disk):
    run = [*small, "--count", 600, "--shard-size", 15, "--batch", 8, "--resume", *SHARDED]
    out = tmp_path / "out"
    program(*run)
    expected = take_tree(out)
    moments, kills = random.Random(5), 0
    for shard in sorted(moments.sample(range(30), 8)):
        with running(program.start(*run, env=disk)) as process:
            wait_until((out / f"a-{shard:03}.npy").exists)
            time.sleep(moments.random() * 0.01)
            process.kill()
            process.wait()
        kills += process.returncode == -signal.SIGKILL
        for name, content in read_tree(out).items():
            assert ".facegen-" in name or name.endswith(".json") or content == expected[name]
    program(*run, env=disk)
    assert kills > 0 and read_tree(out) == expected


def test_second_run_is_refused_and_a_killed_one_frees_the_name(program, tmp_path, small, disk):
    (tmp_path / "out").mkdir()
    slow = ["generate", "--devices", "cpu", "--threads", 1, "--count", 20_000, "-o", "out/a.npy"]
    with running(program.start(*slow, env=disk)) as first:
        wait_until(lambda: writes_in(first, tmp_path / "out"))
        assert "out/a.npy: is in use" in program.fails(*small, "--count", 1, "-o", "out/a.npy", env=disk)
        program(*small, "--count", 1, "-o", "out/b.npy", env=disk)
    hidden = [".a.npy.facegen-lock", ".a.npy.facegen-partial"] if disk else []
    assert {re.sub(r"\.[0-9a-f]{8}$", "", name) for name in os.listdir(tmp_path / "out")} == {
        *hidden,
        "b.npy",
    }
    program(*small, "--count", 1, "-o", "out/a.npy", env=disk)
    assert set(os.listdir(tmp_path / "out")) == {"a.npy", "b.npy"}


def writes_in(process, folder):
    """Whether it has written to a file there, named or not."""
    try:
        files = [
            entry
            for entry in os.scandir(f"/proc/{process.pid}/fd")
            if os.readlink(entry).startswith(f"{folder}/")
        ]
        return any(entry.stat().st_size for entry in files)
    except FileNotFoundError:
        return False


def test_second_run_on_shards_is_refused(program, tmp_path):
    run = [
        "generate",
        "--devices",
        "cpu",
        "--threads",
        1,
        "--count",
        100_000,
        "--shard-size",
        5000,
        "-o",
        "%d.npy",
    ]
    with running(program.start(*run)):
        wait_until((tmp_path / "npy.manifest.json").exists)
        assert "is in use" in program.fails(*run, "--resume")


def test_outputs_are_named_together_or_not_at_all(program, tmp_path, small, network_disk):
    program(*small, "--count", 2, "-o", "a.npy", "-o", "c.png")
    before = read_tree(tmp_path)
    outputs = ["-o", "a.npy", "-o", "b.tar", "-o", "c.png", "--save-latents", "z.npy"]
    line = program.fails(
        *small, "--count", 3, *outputs, status=3, env=network_disk | {"REFUSED_NAME": "c.png"}
    )
    assert "c.png: cannot write" in line and read_tree(tmp_path) == before


def test_full_disk_and_resume_give_an_unbroken_run(program, tmp_path, small):
    """How well PNGs shrink is not known early, so this run starts on a disk that is a little too small."""
    run = [*small, "--count", 2000, "--shard-size", 100, "--resume", "--json", "-o", tmp_path / "out/%d.tar"]
    program(*run)
    expected = take_tree(tmp_path / "out")
    (tmp_path / "out").mkdir()
    with namespace("mount", f"mount -t tmpfs -o size=4500k none {tmp_path}/out") as (enter, root):
        inside, out = Program([*enter, *program.words], tmp_path), root / tmp_path.relative_to("/") / "out"
        errors = inside(*run, status=3).stderr
        assert "may fill" in errors and "No space left" in errors
        assert all(
            name.endswith(".json") or content == expected[name] for name, content in read_tree(out).items()
        )
        Program(enter, tmp_path)("mount", "-o", "remount,size=9m", tmp_path / "out")
        assert json.loads(inside(*run).stdout)["images_skipped"] > 0
        assert read_tree(out) == expected


def peak_kilobytes(program, *arguments):
    """A child's peak starts at its parent's size, so a fresh, small Python starts the program."""
    script = """
import os, resource, sys
status = os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""
    launcher = Program([sys.executable, "-S", "-c", script, *program.words], program.folder)
    return int(launcher(*arguments, env={"ASAN_OPTIONS": "quarantine_size_mb=0:detect_leaks=0"}).stdout)


@pytest.mark.parametrize("source", ["seed", "npy", "txt"])
def test_memory_does_not_grow_with_the_count(program, tmp_path, source):
    model = save_model(tmp_path / "model.onnx", (8, 8, 3), latent_size=64)
    peaks = []
    for count in [12_000, 120_000]:
        np.save(tmp_path / "given.npy", np.zeros((count, 64), "f4"))
        (tmp_path / "given.txt").write_text((".5 " * 64 + "\n") * count)
        latents = ["--count", count] if source == "seed" else ["--latents", f"given.{source}"]
        peaks.append(
            peak_kilobytes(
                program,
                *model,
                *latents,
                "-o",
                "a.npz",
                "-o",
                "a.png",
                "-o",
                "a.zip",
                "--save-latents",
                "z.npy",
            )
        )
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["seed", "npy"])
def test_memory_on_a_gpu(program, tmp_path, gpu, source):
    run = ["generate", "--devices", gpu, "--shard-size", 10_000, "-o", "out/%d.npy"]
    peaks = []
    for count in [10_000, 100_000, 1_000_000]:
        np.lib.format.open_memmap(tmp_path / "given.npy", "w+", "f4", (count, 100))
        latents = ["--count", count] if source == "seed" else ["--latents", "given.npy"]
        peaks.append(peak_kilobytes(program, *run, *latents))
        shutil.rmtree(tmp_path / "out")
    print("Peak kilobytes:", peaks)
    assert peaks[1] < 1.2 * peaks[0] and peaks[2] < 1.2 * peaks[1] and peaks[2] < 2 << 20
