"""Seeded latents in NumPy, written from docs/formats.md. It shares no code with the program."""

import numpy as np

LOG = [0.0874394551, -0.143773302, 0.149490952, -0.165606961, 0.199569777, -0.250021547, 0.333341837,
       -0.499999881, 1.0]  # fmt: skip
CENTRE = [-1.23599877e-08, 3.29311582e-08, 6.5821564e-07, -4.89792546e-06, -7.01413637e-06, 0.000308789167,
          -0.00177165377, -0.00590772135, 0.34880203, 2.12331343]  # fmt: skip
TAILS = [-5.55499535e-11, 7.03140379e-10, -2.75781264e-09, -6.25439256e-09, 4.35163514e-07, -1.07188034e-05,
         0.000219914844, -0.00503815711, 0.219342679, 4.34758377]  # fmt: skip


def philox(seed, counter):
    low, shift = np.uint64(0xFFFFFFFF), np.uint64(32)
    a, b, c, d = counter
    for turn in range(10):
        key_low = np.uint64((seed + turn * 0x9E3779B9) % 2**32)
        key_high = np.uint64(((seed >> 32) + turn * 0xBB67AE85) % 2**32)
        left, right = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = (right >> shift) ^ b ^ key_low, right & low, (left >> shift) ^ d ^ key_high, left & low
    return np.stack([a, b, c, d], axis=-1)


def uniform(words):
    return (((words >> np.uint64(8)) + 0.5) / 2**23 - 1).astype(np.float32)


def normal(u):
    single = np.float32
    fraction, exponent = np.frexp((1 - u) * (1 + u))
    small = fraction < single(0.5**0.5)
    t = np.where(small, 2 * fraction, fraction) - 1
    w = -(np.polyval(single(LOG), t) * t + (exponent - small).astype(single) * single(np.log(2)))
    centre, tails = np.polyval(single(CENTRE), w - single(2.5)), np.polyval(single(TAILS), w - single(10.5))
    return np.where(w < 5, centre, tails) * u


def seeded_latents(seed, indices, size, distribution):
    images, blocks = np.meshgrid(np.uint64(indices), np.arange(-(-size // 4), dtype=np.uint64), indexing="ij")
    words = philox(seed, (blocks, 0 * blocks, images & np.uint64(0xFFFFFFFF), images >> np.uint64(32)))
    values = uniform(words.reshape(len(indices), -1)[:, :size])
    if distribution == "truncated":
        return normal(values * np.float32(0.954499722))
    return normal(values) if distribution == "normal" else values
