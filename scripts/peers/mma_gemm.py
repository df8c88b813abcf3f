"""A plain float16 GEMM in Triton that is held to `mma.sync`, the instruction of GPUs other than Hopper."""

import os
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl

from peers.timing import sustained_rate

SIDE = 8192
TILES = [(128, 128, 64, 4), (128, 128, 64, 8), (128, 256, 64, 8)]  # rows, columns, depth, warps
STAGES = 3


def gemm(a, b, c, side: tl.constexpr, rows: tl.constexpr, columns: tl.constexpr, depth: tl.constexpr):  # type: ignore[no-untyped-def]
    """c = a @ b.T, for square matrices of whole tiles."""
    m = tl.program_id(0) * rows + tl.arange(0, rows)
    n = tl.program_id(1) * columns + tl.arange(0, columns)
    k = tl.arange(0, depth)
    left, right = a + m[:, None] * side + k[None, :], b + n[None, :] * side + k[:, None]
    sums = tl.zeros((rows, columns), tl.float32)
    for _ in range(side // depth):
        sums = tl.dot(tl.load(left), tl.load(right), sums)
        left += depth
        right += depth
    tl.store(c + m[:, None] * side + n[None, :], sums.to(tl.float16))


def mma_gemm_flops(seconds: float) -> float:
    """With the best of TILES."""
    os.environ["DISABLE_MMA_V3"] = "1"
    kernel: Any = triton.jit(gemm)
    a, b, c = torch.randn(3, SIDE, SIDE, device="cuda", dtype=torch.float16)
    expected, rates = a @ b.T, []
    for rows, columns, depth, warps in TILES:
        launch = kernel[SIDE // rows, SIDE // columns]
        run = partial(launch, a, b, c.zero_(), SIDE, rows, columns, depth, num_warps=warps, num_stages=STAGES)
        code = run().asm["ptx"]
        if "mma.sync" not in code or "wgmma.mma_async" in code:
            raise RuntimeError("Triton did not keep to mma.sync")
        torch.testing.assert_close(c, expected, rtol=1e-2, atol=0.5)
        rates.append(sustained_rate(run, lambda _: torch.cuda.synchronize(), seconds))
    del os.environ["DISABLE_MMA_V3"]
    return max(rates) * 2 * SIDE**3
