// The shared-memory layout of conv_mma.cu and output_mma.cu: rows of 32 float16 channels.
#pragma once

#include "cuda/kernels.h"
#include "cuda/ptx.cuh"

// Below sm_80 these kernels are empty and never launched, which leaves their helpers unused.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#pragma nv_diag_suppress declared_but_not_referenced
#endif

constexpr int row_channels = FG_PITCH_UNIT, row_bytes = 2 * row_channels;
constexpr int chunk_channels = 8, row_chunks = row_channels / chunk_channels;

// Where a row's 16-byte chunk lies. Any eight rows in sequence cover all banks once.
__device__ inline uint32_t chunk_offset(int row, int chunk) {
    return row * row_bytes + (chunk ^ (row / 2 % row_chunks)) * 16;
}

// The A operand of 16 rows from `row` on, for the first or second 16 channels.
__device__ inline void load_rows(uint32_t (&to)[4], uint32_t tile, int row, int half) {
    int lane = threadIdx.x % 32;
    ptx::load_matrices(to, tile + chunk_offset(row + lane % 16, 2 * half + lane / 16));
}

// The B operands of 8 rows from `row` on: registers 0 and 1 for the first 16 channels, 2 and 3 for the
// second.
__device__ inline void load_columns(uint32_t (&to)[4], uint32_t tile, int row) {
    int lane = threadIdx.x % 32;
    ptx::load_matrices(to, tile + chunk_offset(row + lane % 8, lane / 8));
}
