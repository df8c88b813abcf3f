#!/usr/bin/env python3
"""Prints REPORT.md's tables of facegen beside PyTorch on full-size networks, on one GPU.

A generator makes whole images, and a diffusion or feature network is timed on single evaluations.
Every form of every network has a process of its own. All compile at the same time, while one process
at a time has the GPU to tune or to be timed. Latents and images stay on the device. Needs PyTorch and
onnx, and for some networks torchvision, diffusers or transformers."""

import argparse
import fcntl
import json
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import product
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import numpy as np

from gpu_benchmark import PRECISIONS, ROOT, gemm_flops, print_table, rounded
from peers.evaluations import SAMPLE_SHAPES, TRANSFORMERS, inputs_for
from peers.generators import GENERATORS
from peers.worker import COMPILE_THREADS, Form, export_network, serve

BATCHES = {  # of the peers
    "sngan-32": {"float32": 256, "float16": 1024},
    "biggan-128": {"float32": 32, "float16": 128},
    "stylegan2-256": {"float32": 16, "float16": 64},
    "stylegan2-1024": {"float32": 4, "float16": 16},
    "taesd-512": {"float32": 4, "float16": 16},
    "dit-xl": {"float32": 32, "float16": 128},
    "ddpm-cifar": {"float32": 512, "float16": 512},
    "sd15-unet": {"float32": 8, "float16": 16},
    "sd-vae": {"float32": 16, "float16": 32},
    "inception": {"float32": 256, "float16": 256},
    "dinov2-l": {"float32": 64, "float16": 128},
}
NAMES = [*GENERATORS, *SAMPLE_SHAPES]
OTHER_BATCH = 16
# Without tensor cores, cuDNN has its Winograd and FFT algorithms for the default layout.
GENERATOR_FORMS = [
    Form("float32", compiled=False, channels_last=False),
    Form("float32", compiled=False, channels_last=False, merge="transposed"),
    Form("float32", compiled=True, merge="transposed"),
    Form("float16", compiled=False, merge="transposed"),
    Form("float16", compiled=True),
    Form("float16", compiled=True, merge="transposed"),
    Form("float16", compiled=True, merge="sub-pixel"),
]
MAX_TIMING_SECONDS = 30
MIN_LISTED_SHARE = 0.01
PROCESSES = multiprocessing.get_context("forkserver")


@dataclass
class Peer:
    network: str
    form: Form
    batch: int
    process: Any
    pipe: Connection
    error: float = 0
    rate: float = 0
    left_out: str = ""  # why
    is_preparing: bool = True

    def receive(self, seconds: float) -> float:
        """Ends the process, and notes why, if no answer comes in time."""
        try:
            if self.pipe.poll(max(seconds, 0)):
                return float(self.pipe.recv())
            self.left_out = "left out: not ready in time"
        except (EOFError, OSError):
            self.left_out = "left out: failed"
        end(self.process)
        return 0

    def measure(self, seconds: float) -> None:
        if not self.left_out:
            with suppress(OSError):  # receive() reports a process that has ended
                self.pipe.send(seconds)
            self.rate = self.receive(seconds + MAX_TIMING_SECONDS)


@dataclass
class Result:
    """Of facegen, on one network in one precision."""

    bench: Any
    one_image_seconds: float = math.nan
    error: float = math.nan


def end(process: Any) -> None:
    if process.is_alive():
        with suppress(ProcessLookupError):  # it has not made its group yet
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()


def start(stack: ExitStack, function: Any, *arguments: object) -> Any:
    process = PROCESSES.Process(target=function, args=arguments)
    process.start()
    stack.callback(end, process)
    return process


def forms_of(network: str) -> list[Form]:
    if network in SAMPLE_SHAPES:
        # Compiling never loses on these, and a transformer in float32 is nearly all products.
        float32 = Form("float32", compiled=network not in TRANSFORMERS, channels_last=False)
        return [float32, Form("float16", compiled=True)]
    if network.startswith("stylegan2"):
        return list(dict.fromkeys(replace(form, merge="") for form in GENERATOR_FORMS))
    return GENERATOR_FORMS


def start_peers(stack: ExitStack, network: str, options: argparse.Namespace) -> Iterator[Peer]:
    for form in forms_of(network):
        batch = options.batch or BATCHES.get(network, {}).get(form.dtype, OTHER_BATCH)
        ours, theirs = PROCESSES.Pipe()
        with theirs:
            process = start(stack, serve, network, form, batch, options.torch_device, options.lock, theirs)
        yield Peer(network, form, batch, process, ours)


def model_path(network: str, options: argparse.Namespace) -> Path:
    """Each has a folder, since the files of two large networks' weights may have the same names."""
    return Path(options.folder, network, "model.onnx")


@contextmanager
def gpu_alone(options: argparse.Namespace) -> Iterator[None]:
    with options.lock.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def facegen(network: str, precision: str, options: argparse.Namespace, *words: object) -> str | None:
    """What the command prints, or None if it fails."""
    command = [options.program, *words, "--quiet", "--model", model_path(network, options)]
    command += ["--devices", options.device, "--precision", precision]
    run = subprocess.run(list(map(str, command)), check=False, stdout=subprocess.PIPE, text=True)
    return run.stdout if run.returncode == 0 else None


def named_inputs(network: str, options: argparse.Namespace) -> list[str]:
    names = inputs_for(network, 1) if network in SAMPLE_SHAPES else ["z", "label"]
    paths = sorted(model_path(network, options).parent.glob("input-*.npy"))
    return [
        f"--labels={path}" if name == "label" else f"--input={name}={path}"
        for name, path in list(zip(names, paths, strict=False))[1:]
    ]


def bench(network: str, precision: str, options: argparse.Namespace) -> Result | None:
    words = ["bench", "--json", "--seconds", options.seconds, "--check", 0]
    words += [word for word in named_inputs(network, options) if word.startswith("--input")]
    with gpu_alone(options):
        report = facegen(network, precision, options, *words)
    if report is None:
        return None
    (options.folder / f"{network}-{precision}.json").write_text(report)
    return Result(json.loads(report))


def make_one_image(network: str, precision: str, result: Result, options: argparse.Namespace) -> None:
    folder = model_path(network, options).parent
    words = ["generate", "--count", 1, "--latents", folder / "input-0.npy", *named_inputs(network, options)]
    began = time.monotonic()
    if (
        facegen(network, precision, options, *words, "--dtype=float32", "-o", folder / "image.npy")
        is not None
    ):
        result.one_image_seconds = time.monotonic() - began
        result.error = float(np.abs(np.load(folder / "image.npy") - np.load(folder / "truth.npy")).max())


def wait_for_peers(peers: list[Peer], most_left: int, deadline: float) -> None:
    """Until no more than `most_left` are still compiling or tuning."""
    while len(preparing := [peer for peer in peers if peer.is_preparing]) > most_left:
        ready = wait([peer.pipe for peer in preparing], max(deadline - time.monotonic(), 0))
        for peer in preparing:
            if peer.pipe in ready or not ready:
                peer.error, peer.is_preparing = peer.receive(0), False


def measure(
    peers: list[Peer], results: dict[tuple[str, str], Result], options: argparse.Namespace
) -> Iterator[list[str]]:
    """Times the peers and facegen's single images. Both need idle cores, so most compilers end first."""
    deadline = options.began + options.compile_limit
    wait_for_peers(peers, (os.cpu_count() or 1) // (2 * COMPILE_THREADS), deadline)
    late = {peer.network for peer in peers if peer.is_preparing}
    for network in sorted(options.names, key=lambda name: name in late):
        for precision, _, dtype in PRECISIONS:
            cells = ["", "failed", ""]
            if result := results.get((network, precision)):
                with gpu_alone(options):
                    make_one_image(network, precision, result, options)
                rate = result.bench["device_images_per_second"]
                cells = [str(result.bench["batch"]), rounded(rate), f"{result.error:.1e}"]
            yield [f"`{network}`", f"facegen `{precision}`", *cells]
            wait_for_peers(peers_of(peers, network, dtype), 0, deadline)
            for peer in peers_of(peers, network, dtype):
                with gpu_alone(options):
                    peer.measure(options.seconds)
                cells = [peer.left_out, ""] if peer.left_out else [rounded(peer.rate), f"{peer.error:.1e}"]
                yield [f"`{network}`", f"PyTorch {dtype}, {peer.form}", str(peer.batch), *cells]


def peers_of(peers: list[Peer], network: str, dtype: str) -> list[Peer]:
    return [peer for peer in peers if (peer.network, peer.form.dtype) == (network, dtype)]


def time_by_kind(result: Any) -> str:
    seconds: dict[str, float] = defaultdict(float)
    for layer in result["layers"]:
        seconds[layer["kind"]] += layer["seconds_per_image"]
    shares = sorted(((part / sum(seconds.values()), kind) for kind, part in seconds.items()), reverse=True)
    return ", ".join(f"{kind} {share:.0%}" for share, kind in shares if share >= MIN_LISTED_SHARE)


def summary(
    peers: list[Peer], results: dict[tuple[str, str], Result], gemm: float, options: argparse.Namespace
) -> Iterator[list[str]]:
    for network, (precision, _, dtype) in product(options.names, PRECISIONS):
        if not (result := results.get((network, precision))):
            continue
        rate = result.bench["device_images_per_second"]
        best = max(peers_of(peers, network, dtype), key=lambda peer: peer.rate, default=None)
        against = ["", ""]
        if best and best.rate:
            against = [f"{rounded(best.rate)} ({best.form})", f"**{rate / best.rate:.2f}×**"]
        share = f"{rate * result.bench['flops_per_image'] / gemm:.0%}" if gemm else ""
        weights = int(model_path(network, options).with_name("weights.txt").read_text())
        held = result.bench.get("device_weight_bytes")
        loading = [f"{result.one_image_seconds:.2f}", f"{held / weights:.1f}" if held else ""]
        cells = [rounded(rate), *against, f"{result.error:.1e}", *loading, share, time_by_kind(result.bench)]
        yield [f"`{network}`", f"`{precision}`", *cells]


def bench_when_exported(
    exports: dict[Any, str], options: argparse.Namespace
) -> Iterator[tuple[tuple[str, str], Result]]:
    """`exports` has each network by its process's sentinel."""
    while exports:
        network = exports.pop(wait(list(exports))[0])
        for precision, _, _ in PRECISIONS:
            if result := bench(network, precision, options):
                rate, seconds = result.bench["device_images_per_second"], time.monotonic() - options.began
                print(f"After {seconds:.0f} s: {network}, {precision}, {rate:.1f} a second", file=sys.stderr)
                yield (network, precision), result


def run(stack: ExitStack, options: argparse.Namespace) -> bool:
    """Whether facegen ran every network."""
    PROCESSES.set_forkserver_preload(["torch"])
    names = [] if options.no_peers else options.names
    peers = [peer for name in names for peer in start_peers(stack, name, options)]
    exports = {
        start(stack, export_network, name, options.torch_device, model_path(name, options)).sentinel: name
        for name in options.names
    }
    results = dict(bench_when_exported(exports, options))
    gemm = 0.0
    if options.device != "cpu":
        with gpu_alone(options):
            gemm = gemm_flops(options.torch_device, options.seconds)
        print(f"Float16 GEMM of 8192³: {gemm / 1e12:.0f} TFLOP/s\n")
    print_table(["Network", "Form", "Batch", "Images/s", "Largest error"], measure(peers, results, options))
    print("A peer's error is against its network in float32, and facegen's against float64, in one image.\n")
    header = ["Network", "Precision", "Images/s", "Best peer", "Ratio", "Largest error"]
    header += ["Seconds to one image", "Bytes for each weight", "Of GEMM", "Time"]
    print_table(header, summary(peers, results, gemm, options))
    print("`exact` stands against float32 and `fast` against float16. Of GEMM counts each product once.")
    print(f"The benchmark took {time.monotonic() - options.began:.0f} s.")
    return sum(math.isfinite(result.error) for result in results.values()) == len(options.names) * len(
        PRECISIONS
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", default=list(BATCHES), help=f"of {', '.join(NAMES)} (default: full size)")
    add("--device", default="0", help="a GPU's number (default: 0), or cpu to try the script")
    add("--seconds", type=float, default=0.5, help="for each rate (default: %(default)s)")
    add("--compile-limit", type=float, default=600, metavar="SECONDS", help="later forms are left out")
    add("--no-peers", action="store_true", help="time facegen alone")
    add("--batch", type=int, help="of the peers (default: by network)")
    add("--folder", type=Path, help="keeps the ONNX files and facegen's reports")
    add("--program", type=Path, default=ROOT / "build/facegen")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"unknown network {unknown.pop()}")
    options.torch_device = "cpu" if options.device == "cpu" else f"cuda:{options.device}"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # so that the processes are ended
    with ExitStack() as stack:
        options.folder = options.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        options.folder.mkdir(parents=True, exist_ok=True)
        options.lock, options.began = options.folder / "gpu.lock", time.monotonic()
        sys.exit(0 if run(stack, options) else "facegen failed on some networks")


if __name__ == "__main__":
    main()
