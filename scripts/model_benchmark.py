#!/usr/bin/env python3
"""Prints a table of facegen beside PyTorch and ONNX Runtime, on the bundled network and on ONNX files.

On the CPU all get the same threads, and each peer its best batch size and layout. On a GPU `exact` stands
against PyTorch in float32 and `fast` against float16, and latents and images stay on the device.
Needs PyTorch, onnx and ONNX Runtime."""

import argparse
import io
import json
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch

from gpu_benchmark import BUNDLED, PRECISIONS, ROOT, print_table, rounded
from peers.forms import SubPixel
from peers.networks import LATENT_SIZE, Plain, load_course
from peers.onnx_torch import as_tensor, trace
from peers.timing import TOLERANCES, sustained_rate

CPU_BATCHES = [16, 128]
GPU_BATCH = 4096
LAYOUTS = [torch.contiguous_format, torch.channels_last]


def bundled_forms() -> Iterator[Any]:
    """With batch norm folded: as users write it, and with sub-pixel convolutions."""
    layers = load_course(BUNDLED)
    for module in (Plain(layers), SubPixel(layers, fused_relu=False)):
        file: Any = io.BytesIO()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            example = (torch.zeros(2, LATENT_SIZE),)
            torch.onnx.export(
                module.float().eval(), example, file, dynamo=False, input_names=["z"], dynamic_axes={"z": [0]}
            )
        yield onnx.load_from_string(file.getvalue())


def at_any_batch(model: Any) -> Any:
    del model.graph.value_info[:]
    for value in [*model.graph.input, *model.graph.output]:
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


def draw_inputs(session: Any, batch: int) -> dict[str, Any]:
    random = np.random.default_rng(0)
    return {
        entry.name: random.uniform(-1, 1, (batch, *entry.shape[1:])).astype(np.float32)
        if entry.type == "tensor(float)"
        else random.integers(2, size=(batch, *entry.shape[1:]))
        for entry in session.get_inputs()
    }


def torch_rate(run: Callable[[], Any], expected: Any, tolerance: float, seconds: float) -> float:
    """Batches a second. The first images must be ONNX Runtime's."""
    images = run()
    error = np.abs(images[: len(expected)].cpu().numpy() - expected).max()
    if not error < tolerance:
        raise NotImplementedError(f"a result that differs from ONNX Runtime's by {error:.1e}")
    return sustained_rate(
        run, lambda _: torch.cuda.synchronize(images.device) if images.is_cuda else None, seconds
    )


def peer_rates(model: Any, dtype: str, options: argparse.Namespace) -> Iterator[tuple[str, float]]:
    """Images a second for each peer, in each way of running it."""
    device = "cpu" if options.device == "cpu" else f"cuda:{options.device}"
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])
    for batch in CPU_BATCHES if device == "cpu" else [GPU_BATCH]:
        inputs = draw_inputs(session, batch)
        if device == "cpu":
            run = partial(session.run, None, inputs)
            yield "ONNX Runtime", batch * sustained_rate(run, lambda _: None, options.seconds)
        expected = session.run(None, {name: values[:8] for name, values in inputs.items()})[0]
        tensors = {name: as_tensor(values, device, getattr(torch, dtype)) for name, values in inputs.items()}
        for layout in LAYOUTS:
            try:
                traced = trace(model, tensors, getattr(torch, dtype), layout)
                yield "PyTorch", batch * torch_rate(traced, expected, TOLERANCES[dtype], options.seconds)
            except NotImplementedError as reason:
                print(f"PyTorch is left out because of {reason}", file=sys.stderr)


def table_row(
    path: Path, precision: str, dtype: str, peers: list[str], options: argparse.Namespace
) -> list[str]:
    on_cpu = options.device == "cpu"
    best: dict[str, float] = {}
    for model in bundled_forms() if path.resolve() == BUNDLED else [onnx.load(path)]:
        for peer, rate in peer_rates(at_any_batch(model), dtype, options):
            best[peer] = max(rate, best.get(peer, 0))
    command = [options.program, "bench", "--json", "--model", path, "--precision", precision]
    command += ["--devices", options.device, "--threads", options.threads, "--seconds", options.seconds]
    result = json.loads(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout)
    ours = result["host_images_per_second" if on_cpu else "device_images_per_second"]
    name = path.parent.name if path.stem == "model" else path.stem
    if not on_cpu:
        name += f", `{precision}` against {dtype}"
    theirs = [rounded(best[peer]) if peer in best else "" for peer in peers]
    ratio = f"{ours / max(best.values()):.1f}×" if best else ""
    return [name, *theirs, rounded(ours), ratio, f"{result['max_abs_error']:.1e}"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", type=Path, help="ONNX files (default: the bundled network)")
    parser.add_argument("--device", default="cpu", help="cpu (the default) or a GPU's number")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=1, help="for each rate (default: %(default)s)")
    parser.add_argument("--program", type=Path, default=ROOT / "build/facegen")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    peers = ["PyTorch", "ONNX Runtime"] if options.device == "cpu" else ["PyTorch"]
    where = f"--threads {options.threads}" if options.device == "cpu" else f"GPU {options.device}"
    with torch.inference_mode():
        rows = (
            table_row(path, precision, dtype, peers, options)
            for path in options.models or [BUNDLED]
            for precision, _, dtype in (PRECISIONS[:1] if options.device == "cpu" else PRECISIONS)
        )
        print_table([f"Images/s, {where}", *peers, "facegen", "Against the best", "Largest error"], rows)


if __name__ == "__main__":
    main()
