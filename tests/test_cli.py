"""The command line: help, bad usage, `inspect` and what a run says about itself."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from conftest import ROOT, Program
from waiting import contents, running

CPU = ("--devices", "cpu")
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_every_command_has_help_with_examples(program):
    commands = re.findall(r"^  facegen ([a-z]+) .*\n {6}", program("--help").stdout, re.MULTILINE)
    assert {"generate", "inspect"} <= set(commands)
    for command in commands:
        text = program(command, "--help").stdout
        assert f"facegen {command}" in text.split("Examples:")[1]
        assert "--kernels" not in text


def test_the_manual_lists_every_option(program):
    manual = (ROOT / "docs/commands.md").read_text()
    for option in re.findall(r"^  (?:-., )?(--[a-z-]+)", program("generate", "--help").stdout, re.MULTILINE):
        assert option in manual


def test_version_names_what_is_built_in(program):
    text = program("--version").stdout
    assert re.match(r"facegen \d+\.\d+\.\d+\nCUDA: (none|\d+.*\nGPU architectures: \S)", text)
    assert re.search(r"^MPI: \w", text, re.MULTILINE)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", "no command"),
        ("genrate", "genrate: unknown command"),
        ("a.bin in.txt out.txt", "found 3 of 4 arguments"),
        ("generate --count 1 -o a.npy extra", "extra: unexpected argument"),
        ("generate --cuont 1", "--cuont: unknown option"),
        ("inspect --count 1", "--count: not an option of this command"),
        ("generate --count", "--count: needs a value"),
        ("generate --count 1 -o --quiet", "--output: needs a value"),
        ("generate --count 0", "found '0' (expected a whole number from 1"),
        ("generate --count -5", "found '-5'"),
        ("generate --count 1e3", "found '1e3'"),
        ("generate --seed 18446744073709551616", "--seed: found"),
        ("generate --truncate nan", "found 'nan'"),
        ("generate --range 1,1", "the lower first"),
        ("generate --image-shape 28,28", "expected H,W,C"),
        ("generate --precision fas", "expected exact|fast|fp32"),
        ("generate --quiet=yes", "takes no value"),
        ("generate -o a.npy", "no latents were named"),
        ("generate --count 1", "no output was named"),
        ("generate --latents z.npy --seed 1 -o a.npy", "--seed cannot be used with --latents"),
        ("generate --indices 1 --count 1 -o a.npy", "--count cannot be used with --indices"),
        ("generate --count 1 -o a.npy --resume", "--resume needs shards"),
        ("generate --count 1 -o a.npy --write ranks", "--write ranks needs shards"),
        ("generate --count 1 -o a.npy --devices cpu,", "devices: found ''"),
        ("generate --count 1 -o a.npy --devices gpu", "devices: found 'gpu'"),
        ("generate --count 1 -o a.npy --trace a.npy", "a.npy"),
        ("generate --count 1 -o a.npy --trace /proc/none/t.json", "/proc/none"),
    ],
)
def test_bad_usage_is_one_line(program, tmp_path, line, expected):
    assert expected in program.fails(*line.split())
    assert not list(tmp_path.iterdir())


def test_values_may_follow_an_equals_sign(program, tmp_path):
    program("generate", "--count=2", "--seed=18446744073709551615", "--output=a.npy", "--devices=cpu")
    assert np.load(tmp_path / "a.npy").shape == (2, 64, 64, 3)


def test_a_failed_standard_output_is_a_failure(program):
    with open("/dev/full", "w") as full:
        assert "standard output" in program.fails("--version", status=3, stdout=full)


@pytest.mark.parametrize("closed", ["0>&-", ">&- 2>&-", "2>&-", "0>&- >&- 2>&-"])
def test_no_message_lands_in_a_file_that_took_a_closed_descriptor(program, executable, tmp_path, closed):
    arguments = ("generate", "--count", 3, "--verbose", *CPU)
    for folder in ("closed", "open"):
        (tmp_path / folder).mkdir()
    shell = Program(["sh", "-c", f'exec "$0" "$@" {closed}', executable], tmp_path)
    shell(*arguments, "-o", "closed/a.npy", "-o", "closed/a.tar", "-o", "closed/a.png")
    program(*arguments, "-o", "open/a.npy", "-o", "open/a.tar", "-o", "open/a.png")
    assert contents(tmp_path / "closed") == contents(tmp_path / "open")


@pytest.mark.parametrize("output", ["a.npy", "a.tar"])
def test_threads_that_cannot_start_are_a_failure(executable, tmp_path, output):
    """Stacks of 1 GiB make the limit bite in the same place on any machine."""
    capped = Program(["sh", "-c", 'ulimit -v 4000000; exec "$0" "$@"', executable], tmp_path)
    if capped("--version", status=None).returncode != 0:
        pytest.skip("a sanitizer needs more address space")
    arguments = ("generate", "--count", 64, "-o", output, *CPU)
    stacks = {"OMP_STACKSIZE": "1G"}
    assert "cannot start 8 threads" in capped.fails(*arguments, "--threads", 8, status=3, env=stacks)
    assert not list(tmp_path.iterdir())
    for threads in (2, 3):  # The device's team then fits, but perhaps not another.
        assert capped(*arguments, "--threads", threads, status=None, env=stacks).returncode in (0, 3)


def test_help_and_version_do_not_wait_for_other_tasks(program):
    step = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "PMIX_RANK": "0", "PMIX_NAMESPACE": "none"}
    for words in (["--version"], ["--help"], ["generate", "--help"]):
        assert "facegen" in program(*words, env=step).stdout


def test_inspect_lists_layers_and_devices(program, device):
    facts = json.loads(program("inspect", "--json", "--devices", f"{device},{device}").stdout)
    assert (facts["latent_size"], facts["image"], len(facts["devices"])) == (100, [64, 64, 3], 2)
    assert [layer["output"][2] for layer in facts["layers"]] == [512, 256, 128, 64, 3]
    assert facts["layers"][0]["flops"] == 2 * 100 * 8192
    text = program("inspect", ROOT / "data/network.bin", "--devices", device).stdout
    assert all(layer["kernel"] in text and layer["reason"] in text for layer in facts["layers"])
    assert ("not CUDA-aware" not in text) == facts["mpi_cuda_aware"]


def test_the_bundled_network_is_found_in_a_moved_installation(executable, tmp_path):
    (tmp_path / "bin").mkdir()
    installed = Program([shutil.copy(executable, tmp_path / "bin")], "/")
    assert "bundled network" in installed.fails("inspect", *CPU)
    (tmp_path / "share/facegen").mkdir(parents=True)
    network = shutil.copy(ROOT / "data/network.bin", tmp_path / "share/facegen")
    assert json.loads(installed("inspect", "--json", *CPU).stdout)["model"] == network


def test_falling_back_to_the_cpu_is_said_unless_quiet(program):
    arguments = ("generate", "--count", 1, "--discard")
    assert "note: using the CPU" in program(*arguments, env=NO_GPU).stderr
    assert program(*arguments, "--quiet", env=NO_GPU).stderr == ""
    assert "GPU 0 cannot be used" in program.fails(*arguments, "--devices", 0, status=3, env=NO_GPU)


def test_the_summary_tells_what_was_done(program, tmp_path):
    result = program("generate", "--count", 30, "-o", 'a "b".npy', "--devices", "cpu,cpu", "--json")
    summary = json.loads(result.stdout)
    assert (summary["complete"], summary["images"], summary["outputs"]) == (True, 30, ['a "b".npy'])
    assert summary["bytes_written"] == (tmp_path / 'a "b".npy').stat().st_size
    assert [device["images"] for device in summary["devices"]] == [15, 15]
    assert re.search(rf"Made 30 images .* on 2 x CPU.*the limit was {summary['limit']}", result.stderr)


def test_discard_writes_nothing(program, tmp_path):
    arguments = ("--count", 5, "--shard-size", 2, "-o", "out/%d.npy", "--discard", "--json", *CPU)
    summary = json.loads(program("generate", *arguments).stdout)
    assert (summary["images"], summary["outputs"], summary["disk_seconds"]) == (5, [], 0)
    assert summary["limit"] != "disk"
    assert not list(tmp_path.iterdir())


def test_a_terminal_gets_a_bar(program):
    ours, theirs = pty.openpty()
    shown = b""
    with running(program.start("generate", "--count", 10**9, "--discard", "--batch", 8, *CPU, stderr=theirs)):
        os.close(theirs)
        while b"left" not in shown:
            shown += os.read(ours, 1000)
    os.close(ours)
    rate = rb"([\d,]+/s|\d\.\d/s|[\d.]+ s an image)"  # a busy machine gives the slower forms
    assert re.search(
        rb"\r\[ {20}\] [\d,]+ of 1,000,000,000 images \(0%\), " + rate + rb", \d+ h \d+ min", shown
    )


@pytest.mark.slow
def test_a_log_gets_plain_lines(program):
    with running(program.start("generate", "--count", 10**9, "--discard", *CPU)) as process:
        assert re.fullmatch(r"[\d,]+ of 1,000,000,000 images .* left\n", process.stderr.readline())


def test_a_trace_covers_every_rank_and_can_be_drawn(mpirun, tmp_path, device):
    np.save(tmp_path / "z.npy", np.zeros((40, 100), np.float32))
    arguments = ("--latents", "z.npy", "--batch", 5, "--devices", device, "-o", "a.npy", "--trace", "t.json")
    mpirun(2)("generate", *arguments)
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    names = [{span["name"] for span in spans if span["pid"] == rank} for rank in (0, 1)]
    on_device = {"layer 0 dense", "layer 4 tconv"} | (set() if device == "cpu" else {"upload", "download"})
    assert names[0] >= {"read", "broadcast", "scatter", "gather", "write"} | on_device
    assert names[1] >= {"scatter", "send"} | on_device

    def starts(name):
        return {span["args"]["position"]: span["ts"] for span in spans if span["name"] == name}

    computed, written = starts("layer 0 dense"), starts("write")
    assert computed.keys() == written.keys()
    assert all(computed[position] < written[position] for position in written)

    pytest.importorskip("matplotlib")
    script = [sys.executable, ROOT / "scripts/draw_trace.py", "t.json", "t.png", "--chunks", "4"]
    subprocess.run(script, cwd=tmp_path, check=True, timeout=120)
    assert (0x00, 0x72, 0xB2) in {
        colour for _, colour in Image.open(tmp_path / "t.png").convert("RGB").getcolors(1 << 20)
    }


def test_the_courses_timer_is_in_its_trace_and_picture(mpirun, tmp_path):
    files = (ROOT / "data/network.bin", ROOT / "data/latents-10.txt", "a.txt", "a.bmp")
    elapsed = float(mpirun(2)(*files, "--trace", "t.json", *CPU).stdout.split()[3])
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    [timer] = [event for event in events if event["name"] == "elapsed time"]
    assert timer["dur"] == pytest.approx(elapsed * 1e6, abs=2)

    pytest.importorskip("matplotlib")
    (tmp_path / "matplotlibrc").write_text("svg.fonttype: none")
    Program([sys.executable, ROOT / "scripts/draw_trace.py"], tmp_path)("t.json", "t.svg")
    texts = re.findall(r">([^<>]+)</text>", (tmp_path / "t.svg").read_text())
    assert {"broadcast", "gather", "write", "layer 0 dense", "layer 4 tconv"} <= set(texts)
    assert any("Elapsed time" in text for text in texts)


@pytest.mark.parametrize("encoding", ["png", "jpeg"])
def test_each_rank_encodes_its_own_images(program, mpirun, tmp_path, device, encoding):
    arguments = ("generate", "--count", 40, "--batch", 4, "--encoding", encoding, "--devices", device)
    # An npy needs pixels, so beside one the writer encodes.
    by_writer = program(*arguments, "-o", "writer.tar", "-o", "a.npy", "--json", status=None)
    if "libjpeg" in by_writer.stderr:
        pytest.skip(by_writer.stderr)
    assert json.loads(by_writer.stdout)["encode_seconds"] == 0
    for way in ([], ["--no-shared-memory"]):
        result = mpirun(2)(*arguments, *way, "-o", "ranks.tar", "--trace", "t.json", "--json")
        assert (tmp_path / "ranks.tar").read_bytes() == (tmp_path / "writer.tar").read_bytes()
        assert json.loads(result.stdout)["encode_seconds"] > 0 and ", encoding " in result.stderr
        events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
        assert {event["pid"] for event in events if event["name"] == "encode"} == {0, 1}
