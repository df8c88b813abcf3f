#!/usr/bin/env python3
"""Prints a table of facegen beside PyTorch and ONNX Runtime on one CPU thread, for single evaluations.

The programs take turns in one process, so that other work on the machine disturbs them alike. A rate is by
processor time, and is the median of the rounds. Each peer has its best batch size, and a ratio is the
median of each round's. Needs the facegen package, PyTorch, onnx, ONNX Runtime and transformers."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

import facegen
from gpu_benchmark import print_table, rounded
from peers import evaluations

Run = Callable[[], Any]


def runtime_run(net: Any, inputs: dict[str, Any], path: Path) -> Run:
    """The file is exported for this batch size, which lets ONNX Runtime fold its shapes."""
    evaluations.export(net, inputs, path)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    return partial(session.run, None, {name: values.numpy() for name, values in inputs.items()})


def facegen_run(net: Any, name: str, path: Path) -> Run:
    inputs = evaluations.inputs_for(name, 1)
    evaluations.export(net, inputs, path)
    sample, label = inputs.pop("sample"), inputs.pop("label", None)
    generator = facegen.Generator(path, devices="cpu", threads=1, inputs=list(inputs))
    return partial(generator, sample, label, inputs=inputs, dtype=np.float32)


def rate_of(run: Run, batch: int) -> float:
    began = time.process_time()
    run()
    return batch / (time.process_time() - began)


def table_row(name: str, path: Path, options: argparse.Namespace) -> list[str]:
    trained = options.dinov2 if name == "dinov2-s" else None
    net = evaluations.trained_dinov2(trained) if trained else evaluations.build(name)
    runs = {("facegen", 1): facegen_run(net, name, path)}
    for batch in options.batches:
        inputs = evaluations.inputs_for(name, batch)
        runs["PyTorch", batch] = partial(net, *inputs.values())
        runs["ONNX Runtime", batch] = runtime_run(net, inputs, path)
    for run in runs.values():
        run()
    rounds = [{key: rate_of(run, key[1]) for key, run in runs.items()} for _ in range(options.rounds)]
    medians = {key: statistics.median(rates[key] for rates in rounds) for key in runs}
    best = [
        max((key for key in runs if key[0] == program), key=medians.__getitem__)
        for program in ("PyTorch", "ONNX Runtime", "facegen")
    ]
    peer = max(best[:2], key=medians.__getitem__)
    ratios = [rates["facegen", 1] / rates[peer] for rates in rounds]
    low, middle, high = statistics.quantiles(ratios)

    first = list(evaluations.inputs_for(name, 1).values())
    images = {"facegen": np.asarray(runs["facegen", 1]()), "PyTorch": net(*first).permute(0, 2, 3, 1).numpy()}
    truth = net.double()(*evaluations.converted(first, torch.float64)).permute(0, 2, 3, 1).numpy()
    errors = [f"{np.abs(values - truth).max():.1e}" for values in images.values()]
    rates = [rounded(medians[key]) for key in best]
    return [trained or f"`{name}`", *rates, f"{middle:.2f}× ({low:.2f} to {high:.2f})", *errors]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", default=["dinov2-s", "dit-b"], help=f"of {', '.join(evaluations.SAMPLE_SHAPES)}")
    add("--dinov2", metavar="MODEL", help="trained weights for dinov2-s, such as facebook/dinov2-small")
    add("--batches", type=int, nargs="+", default=[1, 4], help="that the peers try (default: 1 4)")
    add("--rounds", type=int, default=11, help="default: %(default)s")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    header = ["Evaluations/s", "PyTorch", "ONNX Runtime", "facegen", "Against the best (quartiles)"]
    with tempfile.TemporaryDirectory() as folder:
        rows = (table_row(name, Path(folder) / "model.onnx", options) for name in options.names)
        print_table([*header, "Largest error", "PyTorch's"], rows)


if __name__ == "__main__":
    main()
