#!/usr/bin/env python3
"""Prints REPORT.md's tables of facegen beside PyTorch on full-size networks, on one GPU.

A generator makes whole images, and a diffusion or feature network is timed on single evaluations.
Every form of every network has a process of its own. All compile at the same time, and are then timed one
after another. Latents and images stay on the device. Needs PyTorch and onnx, and for
some networks torchvision, diffusers or transformers."""

import argparse
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from gpu_benchmark import PRECISIONS, ROOT, gemm_flops, print_table, rounded
from peers.evaluations import SAMPLE_SHAPES, inputs_for
from peers.generators import GENERATORS
from peers.worker import Form, export_network, serve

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
FURTHER_INPUTS = {"t": 500, "label": 1, "text": 0.5}
OTHER_BATCH = 16
FORMS = [
    Form("float32", compiled=False),
    Form("float32", compiled=False, merge="transposed"),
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


def start_peers(stack: ExitStack, network: str, options: argparse.Namespace) -> Iterator[Peer]:
    upsamples = network in GENERATORS and not network.startswith("stylegan2")
    for form in dict.fromkeys(form if upsamples else replace(form, merge="") for form in FORMS):
        batch = options.batch or BATCHES.get(network, {}).get(form.dtype, OTHER_BATCH)
        ours, theirs = PROCESSES.Pipe()
        lock = options.folder / "tuning.lock"
        with theirs:
            process = start(stack, serve, network, form, batch, options.torch_device, lock, theirs)
        yield Peer(network, form, batch, process, ours)


def model_path(network: str, options: argparse.Namespace) -> Path:
    """Each has a folder, since the files of two large networks' weights may have the same names."""
    return Path(options.folder, network, "model.onnx")


def bench(network: str, precision: str, options: argparse.Namespace) -> Any:
    """What `facegen bench` reports, or None if it fails."""
    command = [options.program, "bench", "--json", "--quiet", "--model", model_path(network, options)]
    command += ["--devices", options.device, "--precision", precision]
    command += ["--seconds", options.seconds, "--check", options.check]
    if network in SAMPLE_SHAPES:
        for name in list(inputs_for(network, 1))[1:]:
            command += ["--input", f"{name}={FURTHER_INPUTS[name]}"]
    run = subprocess.run(list(map(str, command)), check=False, stdout=subprocess.PIPE, text=True)
    if run.returncode != 0:
        return None
    (options.folder / f"{network}-{precision}.json").write_text(run.stdout)
    return json.loads(run.stdout)


def measure(
    peers: list[Peer], results: dict[tuple[str, str], Any], options: argparse.Namespace
) -> Iterator[list[str]]:
    """Yields a row for each measurement, and keeps facegen's in `results` by network and precision."""
    for network in options.names:
        for precision, _, dtype in PRECISIONS:
            for peer in peers_of(peers, network, dtype):
                peer.measure(options.seconds)
                cells = [peer.left_out, ""] if peer.left_out else [rounded(peer.rate), f"{peer.error:.1e}"]
                yield [f"`{network}`", f"PyTorch {dtype}, {peer.form}", str(peer.batch), *cells]
            cells = ["", "failed", ""]
            if result := bench(network, precision, options):
                results[network, precision] = result
                cells = [str(result["batch"]), rounded(result["device_images_per_second"]), error_of(result)]
            yield [f"`{network}`", f"facegen `{precision}`", *cells]


def peers_of(peers: list[Peer], network: str, dtype: str) -> list[Peer]:
    return [peer for peer in peers if (peer.network, peer.form.dtype) == (network, dtype)]


def error_of(result: Any) -> str:
    return "" if result["max_abs_error"] is None else f"{result['max_abs_error']:.1e}"


def time_by_kind(result: Any) -> str:
    seconds: dict[str, float] = defaultdict(float)
    for layer in result["layers"]:
        seconds[layer["kind"]] += layer["seconds_per_image"]
    shares = sorted(((part / sum(seconds.values()), kind) for kind, part in seconds.items()), reverse=True)
    return ", ".join(f"{kind} {share:.0%}" for share, kind in shares if share >= MIN_LISTED_SHARE)


def summary(peers: list[Peer], results: dict[tuple[str, str], Any], gemm: float) -> Iterator[list[str]]:
    dtypes = {precision: dtype for precision, _, dtype in PRECISIONS}
    for (network, precision), result in results.items():
        rate = result["device_images_per_second"]
        best = max(peers_of(peers, network, dtypes[precision]), key=lambda peer: peer.rate)
        against = [f"{rounded(best.rate)} ({best.form})", f"**{rate / best.rate:.2f}×**"] if best.rate else []
        share = f"{rate * result['flops_per_image'] / gemm:.0%}" if gemm else ""
        cells = [rounded(rate), *(against or ["", ""]), error_of(result), share, time_by_kind(result)]
        yield [f"`{network}`", f"`{precision}`", *cells]


def run(stack: ExitStack, options: argparse.Namespace) -> bool:
    """Whether facegen ran every network."""
    began = time.monotonic()
    PROCESSES.set_forkserver_preload(["torch"])
    exports = [
        start(stack, export_network, name, options.torch_device, model_path(name, options))
        for name in options.names
    ]
    peers = [peer for name in options.names for peer in start_peers(stack, name, options)]
    for peer in peers:
        peer.error = peer.receive(began + options.compile_limit - time.monotonic())
    for process in exports:
        process.join()
    print(f"Exporting, compiling and tuning took {time.monotonic() - began:.0f} s", file=sys.stderr)

    gemm = 0 if options.device == "cpu" else gemm_flops(options.torch_device, options.seconds)
    if gemm:
        print(f"Float16 GEMM of 8192³: {gemm / 1e12:.0f} TFLOP/s\n")
    results: dict[tuple[str, str], Any] = {}
    print_table(["Network", "Form", "Batch", "Images/s", "Largest error"], measure(peers, results, options))
    print("A peer's error is against its network in float32, and facegen's against float64.\n")
    header = ["Network", "Precision", "Images/s", "Best peer", "Ratio", "Largest error", "Of GEMM", "Time"]
    print_table(header, summary(peers, results, gemm))
    print("`exact` stands against float32 and `fast` against float16. Of GEMM counts each product once.")
    return len(results) == len(options.names) * len(PRECISIONS)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", default=list(BATCHES), help=f"of {', '.join(NAMES)} (default: full size)")
    add("--device", default="0", help="a GPU's number (default: 0), or cpu to try the script")
    add("--seconds", type=float, default=0.5, help="for each rate (default: %(default)s)")
    add("--compile-limit", type=float, default=600, metavar="SECONDS", help="later forms are left out")
    add("--check", type=int, default=1, help="images that facegen compares with float64; 0 for none")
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
        sys.exit(0 if run(stack, options) else "facegen failed on some networks")


if __name__ == "__main__":
    main()
