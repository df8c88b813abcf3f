"""A sampler's noise and labels in NumPy, written from docs/diffusion.md, and a way to get its floats."""

import math

import numpy as np

from seeded_latents import normal, philox, seeded_latents, uniform


def words_of(seed, indices, stream, block_count):
    images, blocks = np.meshgrid(np.uint64(indices), np.arange(block_count, dtype=np.uint64), indexing="ij")
    streams = np.full_like(blocks, stream)
    words = philox(seed, (blocks, streams, images & np.uint64(0xFFFFFFFF), images >> np.uint64(32)))
    return words.reshape(len(indices), -1)


def start_noise(seed, indices, shape):
    return seeded_latents(seed, indices, math.prod(shape), "normal").reshape(-1, *shape)


def step_noise(seed, indices, step, shape):
    """`step` counts from 0."""
    size = math.prod(shape)
    return normal(uniform(words_of(seed, indices, 1 + step, -(-size // 4))[:, :size])).reshape(-1, *shape)


def random_labels(seed, indices, classes):
    return (words_of(seed, indices, 2**32 - 1, 1)[:, 0] * np.uint64(classes) >> np.uint64(32)).astype(np.int64)


def generate(program, model, *arguments, count=2, device="cpu", **settings):
    words = ["--count", count, "--dtype", "float32", "--devices", device, "-o", "samples.npy"]
    program("generate", "--model", model, *arguments, *words, **settings)
    return np.load(program.folder / "samples.npy")
