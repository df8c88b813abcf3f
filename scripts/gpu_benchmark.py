#!/usr/bin/env python3
"""Runs facegen beside its peers on one GPU, and prints the tables of REPORT.md.

The peers need PyTorch, Triton, JAX and onnx, and the plot Matplotlib.
Each section takes up to a few minutes."""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
BUNDLED = ROOT / "data" / "network.bin"
IMAGE_VALUES = 64 * 64 * 3
SWEEP_BATCHES = [1, 16, 256, 2048, 8192]
PRECISIONS = [("exact", "float32", "float32"), ("fast", "uint8", "float16")]  # with its dtype and its peers


@dataclass(frozen=True)
class Setup:
    program: Path
    scratch: Path
    plot: Path

    def output(self, *arguments: object) -> str:
        command = [str(word) for word in (self.program, *arguments, "--devices", "0", "--quiet")]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def bench(self, *arguments: object) -> Any:
        return json.loads(self.output("bench", "--json", *arguments))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print("| " + " | ".join(header) + " |\n|" + " --- |" * len(header))
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)
    print()


def rounded(rate: float) -> str:
    return f"{float(f'{rate:.3g}'):,g}" if rate < 100 else f"{float(f'{rate:.3g}'):,.0f}"


def measure_peer(form: Any, latents: Any, truth: Any) -> tuple[float, float]:
    """Images a second, and the largest error of the first images of a timed batch."""
    from peers.timing import sustained_rate

    uploaded = form.upload(latents)
    rate = sustained_rate(lambda: form.run(uploaded), form.finish) * len(latents)
    return rate, float(np.abs(form.download(form.run(uploaded)[: len(truth)]) - truth).max())


def latents_and_truth(layers: Any, batch: int, checked: int, uniform: bool) -> tuple[Any, Any]:
    from peers.forms import torch_form
    from peers.networks import LATENT_SIZE, Plain

    generator, shape = np.random.default_rng(1), (batch, LATENT_SIZE)
    drawn = generator.uniform(-1, 1, shape) if uniform else generator.normal(size=shape)
    latents = drawn.astype(np.float32)
    reference = torch_form("reference", "float64", Plain(layers))
    return latents, reference.download(reference.run(reference.upload(latents[:checked])))


def compare_with_peers(setup: Setup, layers: Any, model: Path, batch: int, checked: int) -> list[Any]:
    import torch

    from peers.forms import all_forms

    latents, truth = latents_and_truth(layers, batch, checked, uniform=model == BUNDLED)
    best: dict[str, float] = {}
    results = []

    def rows() -> Iterable[list[str]]:
        for form in all_forms(layers):
            rate, error = measure_peer(form, latents, truth)
            best[form.kind] = max(rate, best.get(form.kind, 0))
            torch.cuda.empty_cache()
            yield [form.name, rounded(rate), f"{error:.1e}", ""]
        for precision, _, kind in PRECISIONS:
            results.append(setup.bench("--model", model, "--precision", precision, "--check", checked))
            rate, error = results[-1]["device_images_per_second"], results[-1]["max_abs_error"]
            ratio = f"**{rate / best[kind]:.2f}×** the best {kind}"
            yield [f"**facegen `{precision}`**", f"**{rounded(rate)}**", f"{error:.1e}", ratio]

    print_table(["On the device", "Images/s", "Largest error", "Against the peers"], rows())
    return results


def gemm_flops(device: str = "cuda", seconds: float = 1) -> float:
    import torch

    from peers.timing import sustained_rate

    side = 8192
    a, b = torch.randn(2, side, side, device=device, dtype=torch.float16)
    return sustained_rate(lambda: a @ b.T, lambda _: torch.cuda.synchronize(device), seconds) * 2 * side**3


def tensor_flops(layer: Any) -> float:
    """An image's operations on the tensor cores, where a precise product takes several."""
    products = {"half": 1, "paired": 2, "split": 3}.get(layer["kernel"].split()[-1], 0)
    return float(products * layer["flops_per_image"])


def bundled(setup: Setup) -> None:
    from peers.networks import load_course

    exact, fast = compare_with_peers(setup, load_course(BUNDLED), BUNDLED, 4096, 256)
    gemm = gemm_flops()
    print(f"Float16 GEMM of 8192³: {gemm / 1e12:.0f} TFLOP/s\n")

    def cells(layer: Any) -> list[str]:
        share = tensor_flops(layer) / layer["seconds_per_image"] / gemm
        return [f"`{layer['kernel']}`", f"{layer['seconds_per_image'] * 1e9:.0f}", f"{share:.0%}"]

    print_table(
        ["Layer", "MFLOP", "`exact`", "ns/image", "Of GEMM", "`fast`", "ns/image", "Of GEMM"],
        (
            [f"{index} {left['kind']}", f"{left['flops_per_image'] / 1e6:.1f}", *cells(left), *cells(right)]
            for index, (left, right) in enumerate(zip(exact["layers"], fast["layers"], strict=True))
        ),
    )


def mma_sync(setup: Setup) -> None:
    from peers.mma_gemm import mma_gemm_flops

    gemm = mma_gemm_flops(seconds=0.5)
    print(f"Float16 GEMM of 8192³ in Triton, held to `mma.sync`: {gemm / 1e12:.0f} TFLOP/s\n")

    def row(precision: str) -> list[str]:
        result = setup.bench("--kernels", "mma", "--precision", precision, "--seconds", 0.5)
        rate = result["device_images_per_second"]
        flops = rate * sum(map(tensor_flops, result["layers"]))
        return [f"`{precision}`", rounded(rate), f"{flops / 1e12:.0f}", f"**{flops / gemm:.0%}**"]

    print_table(
        ["`--kernels mma`", "Images/s", "TFLOP/s, counting products", "Of that GEMM"],
        (row(precision) for precision, _, _ in PRECISIONS),
    )


def wide_latents(setup: Setup) -> None:
    """Normal latents are wider than the bundled network's own, and twice those are too wide for `paired`."""

    def rate(*options: str) -> float:
        summary = setup.output("generate", "--discard", "--json", "--count", 1_000_000, *options)
        return float(json.loads(summary)["images_per_second"])

    forms = ["--kernels split", "--distribution normal", "--distribution normal --truncate 2"]
    rates = [rate(*form.split()) for form in forms]
    print_table(
        ["`generate --discard`", "Images/s", "Of the first"],
        (
            [f"`{form}`", rounded(own), f"**{own / rates[0]:.0%}**"]
            for form, own in zip(forms, rates, strict=True)
        ),
    )


def export(setup: Setup, layers: Any) -> Path:
    import torch

    from peers.networks import LATENT_SIZE, torch_module

    path = setup.scratch / "generator.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(torch_module(layers), (torch.zeros(1, LATENT_SIZE),), path, dynamo=False)
    return path


def other_networks(setup: Setup) -> None:
    from peers.networks import random_network

    for channels, batch, checked in (
        ([512, 256, 128, 64, 3], 4096, 64),
        ([1024, 512, 256, 128, 64, 32, 3], 512, 16),
    ):
        layers = random_network(channels, kernel=4)
        print(f"Channels {channels}, kernel 4:\n")
        compare_with_peers(setup, layers, export(setup, layers), batch, checked)


def through_onnx(setup: Setup) -> None:
    from peers.networks import load_course, random_network

    def row(name: str, layers: Any, *direct: object) -> list[str]:
        models = direct, ("--model", export(setup, layers))
        rates = [setup.bench(*model)["device_images_per_second"] for model in models]
        return [name, *map(rounded, rates), f"{rates[1] / rates[0]:.1%}"]

    tutorial = "100,4x4x512,k4:256,k4:128,k4:64,k4:3"
    print_table(
        ["`exact`, on the device", "Built directly", "From ONNX", "Ratio"],
        [
            row("The bundled network", load_course(BUNDLED), "--model", BUNDLED),
            row("The tutorial's DCGAN", random_network([512, 256, 128, 64, 3], 4), "--layers", tutorial),
        ],
    )


def delivery(setup: Setup) -> None:
    def row(precision: str, dtype: str) -> list[str]:
        options = ["--precision", precision, "--dtype", dtype]
        result = setup.bench(*options)
        device, host = result["device_images_per_second"], result["host_images_per_second"]
        link = result["link_bytes_per_second"] / (IMAGE_VALUES * np.dtype(dtype).itemsize)
        summary = json.loads(
            setup.output("generate", "--discard", "--json", "--count", int(2 * host), *options)
        )
        rates = [rounded(rate) for rate in (device, link, host)]
        share = f"**{host / min(device, link):.1%}**"
        return [f"`{precision}` as {dtype}", *rates, share, rounded(summary["images_per_second"])]

    print_table(
        ["Images/s", "On the device", "Link's limit", "To the host", "Of the lower", "`generate --discard`"],
        (row(precision, dtype) for precision, dtype, _ in PRECISIONS),
    )


def techniques(setup: Setup) -> None:
    variants = {
        "The defaults: pinned memory, three streams, latents made on the device": [],
        "Pageable memory": ["--memory", "pageable"],
        "Managed memory": ["--memory", "managed"],
        "Managed memory with prefetch": ["--memory", "prefetch"],
        "One stream": ["--streams", "1"],
        "Latents uploaded": ["--upload-latents"],
        "Three products, not two": ["--kernels", "split"],
        "`mma.sync`, not `wgmma`": ["--kernels", "mma"],
        "No tensor cores": ["--kernels", "fp32"],
    }

    def row(name: str, options: list[str]) -> list[str]:
        result = setup.bench("--dtype", "float32", *options)
        rates = [rounded(result[f"{place}_images_per_second"]) for place in ("device", "host")]
        return [name, f"`{' '.join(options)}`" if options else "", *rates, f"{result['max_abs_error']:.1e}"]

    print_table(
        ["`bench --dtype float32`", "Option", "On the device", "To the host", "Largest error"],
        (row(name, options) for name, options in variants.items()),
    )


def course(setup: Setup) -> None:
    latents, outputs = setup.scratch / "input.txt", [setup.scratch / name for name in ("out.txt", "out.bmp")]
    np.savetxt(
        latents, np.random.default_rng(2).uniform(-1, 1, (1000, 100)), "%.6f", header="1000", comments=""
    )
    timers, wholes = [], []
    for _ in range(7):
        began = time.perf_counter()
        printed = setup.output(BUNDLED, latents, *outputs)
        wholes.append(time.perf_counter() - began)
        timers.append(float(re.findall(r"Elapsed time : (\S+)", printed)[0]))
    print_table(
        ["1,000 images, 7 runs", "Median", "Lowest", "Highest"],
        (
            [name, *(f"{1e3 * pick(times):.1f} ms" for pick in (statistics.median, min, max))]
            for name, times in (("`Elapsed time`", timers), ("The whole process", wholes))
        ),
    )


def sweep(setup: Setup) -> None:
    from matplotlib.figure import Figure

    from peers.forms import eager_forms
    from peers.networks import load_course

    layers = load_course(BUNDLED)
    latents, truth = latents_and_truth(layers, max(SWEEP_BATCHES), 1, uniform=True)
    series: dict[str, list[float]] = {}

    def row(name: str, rates: Iterable[float]) -> list[str]:
        series[name] = list(rates)
        return [name, *map(rounded, series[name])]

    def rows() -> Iterable[list[str]]:
        for precision, _, _ in PRECISIONS:
            options = ["--precision", precision, "--check", 1, "--batch"]
            results = (setup.bench(*options, batch) for batch in SWEEP_BATCHES)
            yield row(f"facegen {precision}", (result["device_images_per_second"] for result in results))
        for form in eager_forms(layers, "float32")[0], eager_forms(layers, "float16")[1]:
            yield row(form.name, (measure_peer(form, latents[:batch], truth)[0] for batch in SWEEP_BATCHES))

    print_table(["Batch", *map(str, SWEEP_BATCHES)], rows())

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, rates in series.items():
        axes.loglog(SWEEP_BATCHES, rates, "o-" if name.startswith("facegen") else "s--", label=name)
    axes.set(xlabel="Batch size", ylabel="Images a second, on the device")
    axes.set_xticks(SWEEP_BATCHES, labels=[str(batch) for batch in SWEEP_BATCHES])
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(setup.plot, dpi=110)


SECTIONS: dict[str, Callable[[Setup], None]] = {
    section.__name__: section
    for section in (
        course,
        delivery,
        techniques,
        bundled,
        mma_sync,
        wide_latents,
        other_networks,
        through_onnx,
        sweep,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--program", type=Path, default=ROOT / "build" / "facegen")
    parser.add_argument("--plot", type=Path, default=Path("batch.png"), help="of sweep")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown section {unknown.pop()}")
    query = ["nvidia-smi", "--query-gpu=name,driver_version,power.limit", "--format=csv,noheader"]
    print(subprocess.run(query, check=True, stdout=subprocess.PIPE, text=True).stdout)
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.sections or SECTIONS:
            print(f"## {name}\n", flush=True)
            SECTIONS[name](Setup(arguments.program, Path(scratch), arguments.plot))


if __name__ == "__main__":
    main()
