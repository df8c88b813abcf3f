"""The script that facegen replaces, written well: seeded samples from PyTorch to an npz or a tar of images.

The GPU makes uint8 images while earlier batches are written. It computes in float32, which passes the
course's check, or with --fast in float16 through torch.compile. A process on every core encodes PNG at
zlib's quickest level, or JPEG. The script prints its images a second after start-up, for bulk_benchmark.py.

    python3 scripts/bulk_torch.py data/network.bin 50000 samples.npz
    python3 scripts/bulk_torch.py stylegan2-1024 1000 samples.tar --encoding jpeg --fast
"""

import argparse
import io
import multiprocessing
import os
import tarfile
import time
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from peers.generators import GENERATORS, build, inputs_for
from peers.networks import LATENT_SIZE, load_course, torch_module

COURSE_BATCH, GENERATOR_BATCH = 1000, 16
TASKS_PER_BATCH = 8
ENCODINGS: dict[str, tuple[str, dict[str, Any]]] = {
    "png": (".png", {"format": "PNG", "compress_level": 1}),
    "jpeg": (".jpg", {"format": "JPEG", "quality": 95}),
}

Images = NDArray[np.uint8]


class Sampler:
    """Makes whole batches only, so that nothing is compiled or tuned twice."""

    def __init__(self, network: str, fast: bool) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.is_course, self.fast = network not in GENERATORS, fast
        self.batch = COURSE_BATCH if self.is_course else GENERATOR_BATCH
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = not self.is_course  # tuning takes longer than the course's job
        self.module = (torch_module(load_course(network)) if self.is_course else build(network)).to(
            self.device
        )
        self.make_pixels = torch.compile(self.pixels) if fast else self.pixels
        torch.manual_seed(0)

    def pixels(self, *inputs: Any) -> Any:
        with torch.autocast(self.device, torch.float16, enabled=self.fast):
            values = self.module(*inputs)
        return (values.float() * 127.5 + 128).clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1).contiguous()

    def sample(self, count: int) -> Iterator[Images]:
        for first in range(0, count, self.batch):
            with torch.inference_mode():
                if self.is_course:
                    inputs = [torch.rand(self.batch, LATENT_SIZE, device=self.device) * 2 - 1]
                else:
                    inputs = inputs_for(self.module, self.batch, self.device)
                pixels = self.make_pixels(*inputs)[: count - first]
                host = torch.empty_like(
                    pixels, device="cpu", pin_memory=pixels.is_cuda and not self.is_course
                )
                images = host.copy_(pixels).numpy()
            yield images


def write_npz(batches: Iterator[Images], shape: tuple[int, ...], path: Path) -> None:
    with (
        zipfile.ZipFile(path, "w") as archive,
        archive.open("arr_0.npy", "w", force_zip64=True) as member,
        ThreadPoolExecutor(1) as writer,
    ):
        np.lib.format.write_array_header_1_0(member, {"descr": "|u1", "fortran_order": False, "shape": shape})
        writes = [writer.submit(member.write, images.reshape(-1).data) for images in batches]
        for write in writes:
            write.result()


def encode_members(first: int, images: Images, encoding: str) -> bytes:
    ending, settings = ENCODINGS[encoding]
    parts = []
    for index, image in enumerate(images, first):
        file = io.BytesIO()
        Image.fromarray(image).save(file, **settings)
        member = tarfile.TarInfo(f"{index:09}{ending}")
        member.size = file.tell()
        parts += [member.tobuf(), file.getvalue(), bytes(-member.size % tarfile.BLOCKSIZE)]
    return b"".join(parts)


def write_tar(batches: Iterator[Images], encoding: str, workers: Pool, path: Path) -> None:
    with workers, path.open("wb") as file, ThreadPoolExecutor(1) as writer:
        writes, first = [], 0
        for images in batches:
            for part in np.array_split(images, TASKS_PER_BATCH):
                members = workers.apply_async(encode_members, (first, part, encoding))
                writes.append(writer.submit(lambda task: file.write(task.get()), members))
                first += len(part)
        for write in writes:
            write.result()
        file.write(bytes(2 * tarfile.BLOCKSIZE))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("network", help=f"the course's file, or one of {', '.join(GENERATORS)}")
    parser.add_argument("count", type=int)
    parser.add_argument("output", type=Path, help="ends in .npz or .tar")
    parser.add_argument("--encoding", choices=ENCODINGS, default="png")
    parser.add_argument("--fast", action="store_true")
    options = parser.parse_args()

    # The workers are forked before CUDA starts, and so need not import anything again.
    cores = len(os.sched_getaffinity(0))
    workers = multiprocessing.get_context("fork").Pool(cores) if options.output.suffix == ".tar" else None
    sampler = Sampler(options.network, options.fast)
    [[image]] = sampler.sample(1)
    start = time.perf_counter()
    if workers:
        write_tar(sampler.sample(options.count), options.encoding, workers, options.output)
    else:
        write_npz(sampler.sample(options.count), (options.count, *image.shape), options.output)
    print(options.count / (time.perf_counter() - start))


if __name__ == "__main__":
    main()
