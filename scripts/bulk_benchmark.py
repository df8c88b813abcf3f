"""Times bulk output and prints the tables for REPORT.md.

A million images go to npy shards, beside the two limits of that: the rate at which the device delivers them
and the rate of parallel dd. Then 50,000 go to an npz and to a tar of PNGs, timed as whole processes beside
bulk_torch.py. Nobody flushes to disk, so all write to the page cache. Every output is checked, then deleted.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from gpu_benchmark import BUNDLED, ROOT, print_table

IMAGE_SHAPE = (64, 64, 3)
IMAGE_BYTES = 64 * 64 * 3
CORES = len(os.sched_getaffinity(0))


def run(words: Sequence[object]) -> tuple[float, str]:
    """Returns the seconds and the standard output."""
    start = time.perf_counter()
    result = subprocess.run([str(word) for word in words], stdout=subprocess.PIPE, text=True, check=True)
    return time.perf_counter() - start, result.stdout


def require(condition: bool, what: str) -> None:
    if not condition:
        sys.exit(f"wrong output: {what}")


def summary(values: Sequence[float], form: str) -> str:
    middle = format(statistics.median(values), form)
    return f"{middle} ({min(values):{form}} to {max(values):{form}})" if len(values) > 1 else middle


@dataclass
class Bench:
    facegen: Path
    folder: Path

    def generate(self, *words: object) -> tuple[float, str]:
        return run([self.facegen, "generate", "--quiet", "--json", *words])

    def clear(self) -> None:
        shutil.rmtree(self.folder)
        self.folder.mkdir()

    def image_alone(self, index: int, precision: str = "exact") -> bytes:
        self.generate("--indices", index, "--precision", precision, "-o", self.folder / "alone.npy")
        return bytes(np.load(self.folder / "alone.npy").tobytes())

    def dd_rate(self, count: int) -> float:
        """As images a second, with a file for each core."""
        megabytes = -(-count * IMAGE_BYTES // (CORES << 20))
        words = ["dd", "if=/dev/zero", "bs=1M", f"count={megabytes}", "status=none"]
        start = time.perf_counter()
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(run, [[*words, f"of={self.folder}/{core}"] for core in range(CORES)]))
        seconds = time.perf_counter() - start
        self.clear()
        return CORES * (megabytes << 20) / IMAGE_BYTES / seconds

    def check_shards(self, count: int, precision: str) -> None:
        shards = json.loads((self.folder / "faces.npy.manifest.json").read_text())["shards"]
        require(sum(shard["count"] for shard in shards) == count, "the manifest's count")
        shard = shards[len(shards) // 2]
        path = self.folder / shard["file"]
        require(f"{zlib.crc32(path.read_bytes()):08x}" == shard["crc32"], f"the checksum of {path}")
        alone = self.image_alone(shard["first"] + shard["count"] - 1, precision)
        require(np.load(path, mmap_mode="r")[-1].tobytes() == alone, f"the last image of {path}")

    def shard_row(self, count: int, precision: str, repeats: int) -> list[str]:
        job = ["--count", count, "--precision", precision]
        delivered, copied, written, whole = [], [], [], []
        for repeat in range(repeats):
            delivered.append(json.loads(self.generate(*job, "--discard")[1])["images_per_second"])
            copied.append(self.dd_rate(count))
            seconds, text = self.generate(
                *job, "--shard-size", count // 100, "-o", self.folder / "faces-%03d.npy"
            )
            written.append(json.loads(text)["images_per_second"])
            whole.append(seconds)
            if repeat == repeats - 1:
                self.check_shards(count, precision)
            self.clear()
        share = statistics.median(written) / min(statistics.median(delivered), statistics.median(copied))
        rates = [summary(values, ",.0f") for values in (delivered, copied, written)]
        return [precision, *rates, f"{share:.0%}", f"{statistics.median(whole):.2f} s"]

    def process_row(self, count: int, ending: str, repeats: int) -> list[str]:
        path = self.folder / f"samples.{ending}"
        theirs, _ = run([sys.executable, ROOT / "scripts/bulk_torch.py", BUNDLED, count, path])
        their_bytes = path.stat().st_size
        last_image(path, count)
        ours = []
        for _ in range(repeats):
            self.clear()
            ours.append(self.generate("--count", count, "-o", path)[0])
        require(last_image(path, count) == self.image_alone(count - 1), f"the last image of {path}")
        sizes = [f"{size / 1e6:.0f} MB" for size in (their_bytes, path.stat().st_size)]
        self.clear()
        ratio = theirs / statistics.median(ours)
        return [ending, f"{theirs:.2f}", summary(ours, ".2f"), f"{ratio:.1f}×", *sizes]


def last_image(path: Path, count: int) -> bytes:
    """Also checks the number of images."""
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            images = arrays["arr_0"]
        require(images.shape == (count, *IMAGE_SHAPE), f"the shape in {path}")
        return bytes(images[-1].tobytes())
    names = run(["tar", "tf", path])[1].split()
    require(len(set(names)) == count, f"the names in {path}")
    run(["tar", "xf", path, "-C", path.parent, names[-1]])
    with Image.open(path.parent / names[-1]) as picture:
        return picture.tobytes()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--facegen", type=Path, default=ROOT / "build/facegen")
    parser.add_argument("--folder", type=Path, help="on the disk to measure (default: the temporary folder)")
    parser.add_argument("--only", choices=["shards", "processes"])
    parser.add_argument("--precision", nargs="+", default=["exact", "fast"], help="of the shards")
    parser.add_argument("--shard-images", type=int, default=1_000_000)
    parser.add_argument("--process-images", type=int, default=50_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        bench = Bench(options.facegen, Path(folder))
        if options.only != "processes":
            bench.dd_rate(options.shard_images)  # a virtual machine's memory is slow when first touched
            print(f"{options.shard_images:,} images to 100 npy shards: images/s after start-up (range)\n")
            print_table(
                ["Precision", "Delivered", f"{CORES} × dd", "Written", "Of the lower limit", "Whole process"],
                (bench.shard_row(options.shard_images, name, options.repeats) for name in options.precision),
            )
        if options.only != "shards":
            run(
                [sys.executable, "-c", "import torch"]
            )  # so that it starts from the page cache, as facegen does
            print(f"{options.process_images:,} images, exact: seconds of the whole process\n")
            print_table(
                ["Format", "PyTorch", "facegen", "Ratio", "PyTorch's file", "facegen's file"],
                (bench.process_row(options.process_images, end, options.repeats) for end in ("npz", "tar")),
            )


if __name__ == "__main__":
    main()
