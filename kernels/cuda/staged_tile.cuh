// A tile of patch_block.cuh in shared memory, where TMA brings its residual and takes its output. Its
// warpgroup then waits for neither, and goes on to the next tile's products.
//
// Layout  [32 channels][position], swizzled as rows of 64 bytes. The positions have the order of a patch's.
// Ring    The tile has the turn after its last patch, in that ring of two slots. It is larger than a patch,
//         so the slots lie apart, and it also takes the gap between them. TMA has read it before the next
//         tile's second patch comes, and so before the gap is needed again.
#pragma once

#include "cuda/sm90.cuh"

constexpr int staged_channels = 32, staged_row_bytes = staged_channels * sizeof(uint16_t),
              staged_group_bytes = FG_PATCH_ROWS * staged_row_bytes;

// `strip_planes` are those of Winograd's form, or 0. A tile of two planes would leave too little for weights.
__host__ __device__ constexpr bool can_stage_tiles(fg_epilogue_kind kind, int strip_planes) {
    return kind == FG_EPILOGUE_TILE && strip_planes == 1;
}

struct Staging {
    CUtensorMap output, residual; // as (channel, the three sides of a patch, phase)
    bool has_output, has_residual;
    int second_offset; // of a tile in the ring's second slot

    __device__ uint32_t tile_in(const Ring &ring) const {
        return ring.slots + ring.stage * second_offset;
    }
};

// A thread's part.
struct StagedTile {
    uint8_t *top; // its first channels, at the top of its strip
    int down;     // in bytes

    __device__ static StagedTile of_strip(uint8_t *tile, const fg_patch_tiling &tiling, fg_position strip) {
        const int row = tiling.pixel_stride > 1
                            ? (strip.y * tiling.width + strip.x) * tiling.images + strip.image
                            : (strip.image * tiling.height + strip.y) * tiling.width + strip.x;
        return {tile + row * staged_row_bytes + (threadIdx.x ^ row / 2) % 4 * sizeof(uint4),
                tiling.width * tiling.pixel_stride * staged_row_bytes};
    }

    __device__ uint4 &at(int group, int y) const {
        return *reinterpret_cast<uint4 *>(top + y * down + group * staged_group_bytes);
    }
};
