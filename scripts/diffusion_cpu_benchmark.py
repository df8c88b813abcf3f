"""Compares facegen with diffusers on the CPU: DDIM on a UNet pipeline, with the same threads.

    python scripts/diffusion_cpu_benchmark.py [--model google/ddpm-cifar10-32] [--threads 2]

The two take turns. A rate leaves out start-up, and is the median of the rounds.
"""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import diffusers
import torch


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

    def facegen_rate() -> float:
        words = [options.program, "generate", "--model", options.model, "--sampler", "ddim"]
        words += ["--steps", options.steps, "--count", options.count, "--threads", options.threads]
        words += ["--devices", "cpu", "--discard", "--quiet", "--json"]
        summary = subprocess.run(list(map(str, words)), check=True, stdout=subprocess.PIPE).stdout
        return float(json.loads(summary)["images_per_second"])

    def diffusers_rate(layout: Any) -> float:
        pipeline.unet.to(memory_format=layout)
        pipeline(batch_size=options.count, num_inference_steps=1)
        began = time.perf_counter()
        pipeline(batch_size=options.count, num_inference_steps=options.steps, output_type="np")
        return float(options.count / (time.perf_counter() - began))

    rates: dict[str, Callable[[], float]] = {
        "facegen": facegen_rate,
        "diffusers": partial(diffusers_rate, torch.contiguous_format),
        "diffusers, channels last": partial(diffusers_rate, torch.channels_last),
    }
    rounds = [{name: rate() for name, rate in rates.items()} for _ in range(options.rounds)]
    for name in rates:
        print(f"{name}: {options.steps * statistics.median(own[name] for own in rounds):.1f} evaluations/s")


if __name__ == "__main__":
    main()
