"""The script that facegen replaces, written well: seeded samples from PyTorch to an npz or a tar of PNGs.

The GPU makes uint8 images in float32, the precision that passes the course's check, while earlier batches are
written. PNGs are encoded at zlib's quickest level by a process on every core. bulk_benchmark.py times it.

    python3 scripts/bulk_torch.py data/network.bin 50000 samples.npz
"""

import argparse
import io
import multiprocessing
import os
import tarfile
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from peers.networks import load_course, torch_module

BATCH = 1000
PNGS_PER_TASK = 125

Images = NDArray[np.uint8]


def sample(network: Path, count: int) -> Iterator[Images]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.allow_tf32 = False
    generator = torch_module(load_course(network)).to(device).eval()
    torch.manual_seed(0)
    for first in range(0, count, BATCH):
        with torch.inference_mode():
            values = generator(torch.rand(min(BATCH, count - first), 100, device=device) * 2 - 1)
            pixels = (values * 127.5 + 128).clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1)
        yield pixels.contiguous().cpu().numpy()


def write_npz(network: Path, count: int, path: Path) -> None:
    header = {"descr": "|u1", "fortran_order": False, "shape": (count, 64, 64, 3)}
    with (
        zipfile.ZipFile(path, "w") as archive,
        archive.open("arr_0.npy", "w", force_zip64=True) as member,
        ThreadPoolExecutor(1) as writer,
    ):
        np.lib.format.write_array_header_1_0(member, header)
        writes = [writer.submit(member.write, images.reshape(-1).data) for images in sample(network, count)]
        for write in writes:
            write.result()


def encode_members(first: int, images: Images) -> bytes:
    parts = []
    for index, image in enumerate(images, first):
        png = io.BytesIO()
        Image.fromarray(image).save(png, "PNG", compress_level=1)
        member = tarfile.TarInfo(f"{index:09}.png")
        member.size = png.tell()
        parts += [member.tobuf(), png.getvalue(), bytes(-member.size % tarfile.BLOCKSIZE)]
    return b"".join(parts)


def write_tar(network: Path, count: int, path: Path) -> None:
    """The workers are forked before CUDA starts, and so need not import anything again."""
    workers = multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0)))
    with workers, path.open("wb") as file, ThreadPoolExecutor(1) as writer:
        writes = []
        for batch, images in enumerate(sample(network, count)):
            for first in range(0, len(images), PNGS_PER_TASK):
                part = (batch * BATCH + first, images[first : first + PNGS_PER_TASK])
                encoding = workers.apply_async(encode_members, part)
                writes.append(writer.submit(lambda task: file.write(task.get()), encoding))
        for write in writes:
            write.result()
        file.write(bytes(2 * tarfile.BLOCKSIZE))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("network", type=Path)
    parser.add_argument("count", type=int)
    parser.add_argument("output", type=Path, help="ends in .npz or .tar")
    arguments = parser.parse_args()
    write = write_npz if arguments.output.suffix == ".npz" else write_tar
    write(arguments.network, arguments.count, arguments.output)


if __name__ == "__main__":
    main()
