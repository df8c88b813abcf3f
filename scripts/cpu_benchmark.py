#!/usr/bin/env python3
"""Prints a table of facegen beside PyTorch and ONNX Runtime on the CPU, for generators with branches.

All get the same threads, and each peer its best batch size and layout. The last column is facegen making one
image at a time. Needs PyTorch, onnx and ONNX Runtime."""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch

from gpu_benchmark import ROOT, print_table, rounded
from peers.generators import GENERATORS, build, export, inputs_for
from peers.timing import sustained_rate


def best_rate(net: Any, options: argparse.Namespace, run: Callable[..., Any]) -> float:
    batches: list[int] = options.batches
    return max(
        batch * sustained_rate(partial(run, *inputs_for(net, batch)), lambda _: None, options.seconds)
        for batch in batches
    )


def runtime_rate(net: Any, path: Path, options: argparse.Namespace) -> float:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    settings.log_severity_level = 3  # it would warn at each run that the output was declared for one image
    session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    names = [entry.name for entry in session.get_inputs()]

    def run(*inputs: Any) -> Any:
        return session.run(None, {name: values.numpy() for name, values in zip(names, inputs, strict=True)})

    return best_rate(net, options, run)


def bench(path: Path, options: argparse.Namespace, *words: object) -> Any:
    command = [options.program, "bench", "--json", "--model", path, "--devices", "cpu"]
    command += ["--threads", options.threads, *words]
    return json.loads(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout)


def table_row(name: str, path: Path, options: argparse.Namespace) -> list[str]:
    net = build(name)
    export(net, path)
    with torch.inference_mode():
        layouts = (torch.contiguous_format, torch.channels_last)
        pytorch = max(best_rate(net, options, net.to(memory_format=layout)) for layout in layouts)
    runtime = runtime_rate(net, path, options)
    result = bench(path, options)
    ours, alone = (
        result["host_images_per_second"],
        bench(path, options, "--batch", 1)["host_images_per_second"],
    )
    ratio, error = f"{ours / max(pytorch, runtime):.1f}×", f"{result['max_abs_error']:.1e}"
    return [name, rounded(pytorch), rounded(runtime), rounded(ours), ratio, error, rounded(alone)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "names",
        nargs="*",
        default=["stylegan2-64", "biggan-64", "sngan-32"],
        help=f"of {', '.join(GENERATORS)}",
    )
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="default: %(default)s")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 4, 16], help="that the peers try")
    parser.add_argument("--seconds", type=float, default=1, help="for each rate of a peer")
    parser.add_argument("--program", type=Path, default=ROOT / "build/facegen")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    header = [
        f"Images/s, {options.threads} threads",
        "PyTorch",
        "ONNX Runtime",
        "facegen",
        "Against the best",
    ]
    with tempfile.TemporaryDirectory() as folder:
        rows = (table_row(name, Path(folder) / "model.onnx", options) for name in options.names)
        print_table([*header, "Largest error", "`--batch 1`"], rows)


if __name__ == "__main__":
    main()
