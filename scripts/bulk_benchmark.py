"""Times bulk output and prints the tables for REPORT.md.

shards     A million images to npy shards, beside the device's rate and that of parallel dd.
flushing   The same with every shard flushed, beside the device's rate and that of dd conv=fsync.
processes  50,000 images to an npz and to a tar of PNGs, as whole processes beside bulk_torch.py.
delivery   Tar shards on four threads, and the gather to rank 0, each beside the rate that limits it.
large      Tar shards of a large generator beside bulk_torch.py. Needs a C compiler for torch.compile.

Only `flushing` waits for the disk; the other sections write to the page cache.
Every output is checked, then deleted.
"""

import argparse
import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gpu_benchmark import BUNDLED, ROOT, print_table

TORCH_SCRIPT = [sys.executable, ROOT / "scripts/bulk_torch.py"]
IMAGE_BYTES = 64 * 64 * 3
CORES = len(os.sched_getaffinity(0))
SHARDS = 100
FEW_THREADS = 4  # what a cluster often gives a GPU
SIMULATED_RANKS, SIMULATED_RATE = 8, 1_200_000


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
    flushes: bool = False

    def report(self, command: str, *words: object, ranks: int = 1) -> Any:
        launcher = ["mpirun", "-np", ranks, "--oversubscribe", "--bind-to", "none"] if ranks > 1 else []
        scratch = ["--no-flush"] if "-o" in words and not self.flushes else []
        seconds, text = run([*launcher, self.facegen, command, "--quiet", "--json", *words, *scratch])
        return json.loads(text) | {"process_seconds": seconds}

    def clear(self) -> None:
        shutil.rmtree(self.folder)
        self.folder.mkdir()
        if self.flushes:  # so that the next measurement does not wait for the disk to free these blocks
            run(["sync", "--file-system", self.folder])

    def image_alone(self, index: int, *model: object) -> Any:
        self.report("generate", "--indices", index, *model, "-o", self.folder / "alone.npy")
        return np.load(self.folder / "alone.npy")[0]

    def dd_rate(self, count: int) -> float:
        """As images a second, with a file for each core."""
        megabytes = -(-count * IMAGE_BYTES // (CORES << 20))
        words = ["dd", "if=/dev/zero", "bs=1M", f"count={megabytes}", "status=none"]
        words += ["conv=fsync"] if self.flushes else []
        start = time.perf_counter()
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(run, [[*words, f"of={self.folder}/{core}"] for core in range(CORES)]))
        seconds = time.perf_counter() - start
        self.clear()
        return CORES * (megabytes << 20) / IMAGE_BYTES / seconds

    def write_shards(
        self, count: int, ending: str, model: Sequence[object], *words: object, ranks: int = 1
    ) -> Any:
        """`model` has the options that change the images."""
        output = ["--shard-size", -(-count // SHARDS), "-o", self.folder / f"faces-%03d.{ending}"]
        report = self.report("generate", "--count", count, *model, *words, *output, ranks=ranks)
        shards = json.loads((self.folder / f"faces.{ending}.manifest.json").read_text())["shards"]
        require(sum(shard["count"] for shard in shards) == count, "the manifest's count")
        shard = shards[len(shards) // 2]
        path = self.folder / shard["file"]
        require(f"{zlib.crc32(path.read_bytes()):08x}" == shard["crc32"], f"the checksum of {path}")
        check_file(path, shard["count"], self.image_alone(shard["first"] + shard["count"] - 1, *model))
        self.clear()
        return report

    def shard_row(self, count: int, precision: str, repeats: int, *other_model: object) -> list[str]:
        model = ["--precision", precision, *other_model]
        delivered, copied, written, whole = [], [], [], []
        for _ in range(repeats):
            delivered.append(
                self.report("generate", "--count", count, *model, "--discard")["images_per_second"]
            )
            copied.append(self.dd_rate(count))
            report = self.write_shards(count, "npy", model)
            written.append(report["images_per_second"])
            whole.append(report["process_seconds"])
        share = statistics.median(written) / min(statistics.median(delivered), statistics.median(copied))
        rates = [summary(values, ",.0f") for values in (delivered, copied, written)]
        return [precision, *rates, f"{share:.0%}", f"{statistics.median(whole):.2f} s"]

    def process_row(self, count: int, ending: str, repeats: int) -> list[str]:
        path = self.folder / f"samples.{ending}"
        theirs, _ = run([*TORCH_SCRIPT, BUNDLED, count, path])
        their_bytes = path.stat().st_size
        check_file(path, count)
        ours = []
        for _ in range(repeats):
            self.clear()
            ours.append(self.report("generate", "--count", count, "-o", path)["process_seconds"])
        check_file(path, count, self.image_alone(count - 1))
        sizes = [f"{size / 1e6:.0f} MB" for size in (their_bytes, path.stat().st_size)]
        self.clear()
        ratio = theirs / statistics.median(ours)
        return [ending, f"{theirs:.2f}", summary(ours, ".2f"), f"{ratio:.1f}×", *sizes]

    def delivery_rows(self, count: int, repeats: int) -> Iterator[list[str]]:
        def rates(ending: str, *words: object, ranks: int = 1) -> list[float]:
            reports = (self.write_shards(count, ending, [], *words, ranks=ranks) for _ in range(repeats))
            return [report["images_per_second"] for report in reports]

        def row(job: str, measured: list[float], limit_name: str, limit: float) -> list[str]:
            share = statistics.median(measured) / limit
            return [job, summary(measured, ",.0f"), limit_name, f"{limit:,.0f}", f"{share:.0%}"]

        device = self.report("bench", "--dtype", "uint8")["device_images_per_second"]
        for encoding in ("png", "jpeg"):
            written = rates("tar", "--encoding", encoding, "--threads", FEW_THREADS)
            yield row(
                f"Tar shards of {encoding.upper()}s, {FEW_THREADS} threads", written, "The device", device
            )
        apart = statistics.median(rates("npy", "--write", "ranks", ranks=4))
        yield row("Four ranks, rank 0 writes npy shards", rates("npy", ranks=4), "`--write ranks`", apart)
        stand_ins = Path(self.facegen).parent / "tests/stand_in_gpus"
        launcher = ["mpirun", "-np", SIMULATED_RANKS, "--oversubscribe", "--bind-to", "none"]
        simulation = json.loads(run([*launcher, stand_ins, "rate", SIMULATED_RATE, 1])[1])
        yield row(
            f"{SIMULATED_RANKS} ranks with simulated GPUs, gathered",
            [simulation["gathered_images_per_second"]],
            "Their sum",
            SIMULATED_RANKS * SIMULATED_RATE,
        )

    def large_row(self, name: str, onnx: Path, count: int, precision: str, encoding: str) -> list[str]:
        path = self.folder / "samples.tar"
        fast = ["--fast"] if precision == "fast" else []
        theirs = float(run([*TORCH_SCRIPT, name, count, path, "--encoding", encoding, *fast])[1])
        check_file(path, count)
        self.clear()
        model = ["--model", onnx, "--precision", precision]
        ours = self.write_shards(count, "tar", model, "--encoding", encoding)["images_per_second"]
        return [precision, encoding.upper(), f"{theirs:,.0f}", f"{ours:,.0f}", f"{ours / theirs:.1f}×"]


def check_file(path: Path, count: int, last_image: Any = None) -> None:
    """A JPEG must show what Pillow's JPEG of the image shows."""
    if path.suffix == ".tar":
        names = run(["tar", "tf", path])[1].split()
        names = [name for name in names if not name.endswith(".cls")]
        require(len(set(names)) == count, f"the names in {path}")
        run(["tar", "xf", path, "-C", path.parent, names[-1]])
        with Image.open(path.parent / names[-1]) as picture:
            found = np.asarray(picture)
        if last_image is not None and picture.format == "JPEG":
            expected = io.BytesIO()
            Image.fromarray(last_image).save(expected, "JPEG", quality=95)
            last_image = np.asarray(Image.open(expected))
    else:
        images = np.load(path, mmap_mode="r") if path.suffix == ".npy" else np.load(path)["arr_0"]
        require(len(images) == count, f"the shape in {path}")
        found = images[-1]
    require(last_image is None or np.array_equal(found, last_image), f"the last image of {path}")


def shards_section(bench: Bench, options: argparse.Namespace) -> None:
    bench.dd_rate(options.shard_images)  # a virtual machine's memory is slow when first touched
    print(f"{options.shard_images:,} images to {SHARDS} npy shards: images/s after start-up (range)\n")
    print_table(
        ["Precision", "Delivered", f"{CORES} × dd", "Written", "Of the lower limit", "Whole process"],
        (bench.shard_row(options.shard_images, name, options.repeats) for name in options.precision),
    )


def flushing_section(bench: Bench, options: argparse.Namespace) -> None:
    """A short trial sizes the job, so that each measurement takes about `--seconds` on any machine."""
    bench.flushes = True
    precision, trial = options.precision[0], 40_000
    model = ["--model", options.model] if options.model else []
    device = bench.report(
        "bench", "--dtype", "uint8", "--precision", precision, "--seconds", 0.2, "--check", 0, *model
    )
    count = int(options.seconds * min(bench.dd_rate(trial), device["device_images_per_second"]))
    count = min(max(count, SHARDS), options.shard_images)
    print(f"{count:,} images to {SHARDS} flushed npy shards: images/s after start-up (range)\n")
    print_table(
        [
            "Precision",
            "Delivered",
            f"{CORES} × dd conv=fsync",
            "Written",
            "Of the lower limit",
            "Whole process",
        ],
        [bench.shard_row(count, precision, options.repeats, *model)],
    )


def processes_section(bench: Bench, options: argparse.Namespace) -> None:
    run([sys.executable, "-c", "import torch"])  # so that it starts from the page cache, as facegen does
    print(f"{options.process_images:,} images, exact: seconds of the whole process\n")
    print_table(
        ["Format", "PyTorch", "facegen", "Ratio", "PyTorch's file", "facegen's file"],
        (bench.process_row(options.process_images, end, options.repeats) for end in ("npz", "tar")),
    )


def delivery_section(bench: Bench, options: argparse.Namespace) -> None:
    bench.dd_rate(options.shard_images)
    print(f"{options.shard_images:,} images, exact: images/s after start-up (range)\n")
    print_table(
        ["Job", "Images/s", "Limit", "Its images/s", "Of the limit"],
        bench.delivery_rows(options.shard_images, options.repeats),
    )


def large_section(bench: Bench, options: argparse.Namespace) -> None:
    from peers.generators import build, export  # the other sections need no PyTorch in this process

    print(f"{options.large_images:,} images of {options.large_model} to tars: images/s after start-up\n")
    with tempfile.TemporaryDirectory() as folder:
        onnx = Path(folder) / "model.onnx"
        export(build(options.large_model), onnx)
        print_table(
            ["Precision", "Encoding", "PyTorch", "facegen", "Ratio"],
            (
                bench.large_row(options.large_model, onnx, options.large_images, precision, encoding)
                for precision in options.precision
                for encoding in options.encoding
            ),
        )


SECTIONS = {
    "shards": shards_section,
    "flushing": flushing_section,
    "processes": processes_section,
    "delivery": delivery_section,
    "large": large_section,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--facegen", type=Path, default=ROOT / "build/facegen")
    parser.add_argument("--folder", type=Path, help="on the disk to measure (default: the temporary folder)")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--precision", nargs="+", default=["exact", "fast"], help="of shards and large")
    parser.add_argument("--encoding", nargs="+", default=["png", "jpeg"], help="of large")
    parser.add_argument("--shard-images", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=1.5, help="of each measurement of flushing")
    parser.add_argument(
        "--model", help="of flushing: one whose images are 64×64×3 (default: the bundled one)"
    )
    parser.add_argument("--process-images", type=int, default=50_000)
    parser.add_argument("--large-model", default="stylegan2-1024", help="a name in peers/generators.py")
    parser.add_argument("--large-images", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        for name in options.only:
            SECTIONS[name](Bench(options.facegen, Path(folder)), options)


if __name__ == "__main__":
    main()
