"""Compares facegen with diffusers on the CPU: DDIM on a UNet pipeline, with the same threads.

    python scripts/diffusion_cpu_benchmark.py [--model google/ddpm-cifar10-32] [--threads 2]

The two take turns. A rate leaves out start-up, and is the median of the rounds. It is given by the clock, and
by the processor time used, which other work on the machine disturbs less.
"""

import argparse
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import diffusers
import torch


def measure(run: Callable[[int], Any], steps: int) -> tuple[float, float]:
    """The seconds on the clock and of the processors that `steps` more steps take."""
    costs = []
    for count in (1, 1 + steps):
        clock, used = time.perf_counter(), sum(os.times()[:4])
        run(count)
        costs.append((time.perf_counter() - clock, sum(os.times()[:4]) - used))
    return costs[1][0] - costs[0][0], costs[1][1] - costs[0][1]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--program", default="build/facegen")
    parser.add_argument("--model", default="google/ddpm-cifar10-32")
    for name, default in {"threads": 2, "count": 8, "steps": 8, "rounds": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    library: Any = diffusers
    pipeline = library.DDIMPipeline.from_pretrained(options.model, use_safetensors=True)
    pipeline.set_progress_bar_config(disable=True)

    def run_facegen(steps: int) -> None:
        words = [
            "generate",
            "--model",
            options.model,
            "--sampler",
            "ddim",
            "--steps",
            steps,
            "--devices",
            "cpu",
        ]
        words += ["--count", options.count, "--threads", options.threads, "--discard", "--quiet"]
        subprocess.run([options.program, *map(str, words)], check=True)

    def run_diffusers(layout: Any, steps: int) -> None:
        pipeline.unet.to(memory_format=layout)
        pipeline(batch_size=options.count, num_inference_steps=steps, output_type="np")

    runs: dict[str, Callable[[int], Any]] = {
        "facegen": run_facegen,
        "diffusers": partial(run_diffusers, torch.contiguous_format),
        "diffusers, channels last": partial(run_diffusers, torch.channels_last),
    }
    for run in runs.values():
        run(1)
    rounds = [
        {name: measure(run, options.steps) for name, run in runs.items()} for _ in range(options.rounds)
    ]
    evaluations = options.count * options.steps
    for name in runs:
        clock, used = (statistics.median(costs[name][kind] for costs in rounds) for kind in range(2))
        print(f"{name}: {evaluations / clock:.2f} evaluations/s, {evaluations / used:.2f} by processor time")


if __name__ == "__main__":
    main()
