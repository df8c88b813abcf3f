"""Measures Generator.sample into a CUDA tensor beside the device rate of `facegen bench`, in one run."""

import argparse
import json
import statistics
import subprocess
import time

import torch

import facegen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="build/facegen")
    parser.add_argument("--model", help="default: the bundled network")
    parser.add_argument("--precision", default="exact")
    parser.add_argument("--seconds", type=float, default=1, help="of each call")
    options = parser.parse_args()

    command = [options.program, "bench", "--json", "--devices", "0", "--precision", options.precision]
    command += ["--seconds", str(options.seconds), *(["--model", options.model] if options.model else [])]
    bench = json.loads(subprocess.check_output(command))
    device_rate = bench["device_images_per_second"]

    generator = facegen.Generator(options.model, devices=0, precision=options.precision)
    count = int(device_rate * options.seconds)
    out = torch.empty(count, *generator.image_shape, dtype=torch.uint8, device="cuda")
    rates = []
    for _ in range(4):
        began = time.perf_counter()
        generator.sample(count, out=out)
        rates.append(count / (time.perf_counter() - began))
    rate = statistics.median(rates[1:])  # the first call starts the GPU
    print(f"{bench['device']}, {options.precision}: bench {device_rate:,.0f} images/s")
    print(f"sample({count:,}, out=cuda_tensor): {rate:,.0f} images/s, {rate / device_rate:.1%} of bench")


if __name__ == "__main__":
    main()
