// The products of a last 3x3 convolution, made by a warpgroup from a tile of its input that is still in
// registers.
//
// The weights stay in shared memory, as [plane][32 channels][word of a lane's four][column][lane % 4]. The
// sums of the tile then serve as the other operand without leaving their lanes.
#pragma once

#include "cuda/output_3x3.cuh"
#include "cuda/sm90.cuh"

// Where a thread's sites are a strip (see fg_tiling_has_strips), the row of a site, and also the site of a
// row.
__device__ constexpr int place_in_strip(int site) {
    return site / 2 + site % 2 * 2;
}

struct OutputWeights {
    uint32_t address; // in the block's shared memory
    int plane_bytes;
};

struct FusedOutputConv : OutputProducts {
    static constexpr int columns = 8 * tiles, group_words = 4 * columns * 4,
                         group_bytes = group_words * sizeof(uint32_t);

    __host__ __device__ static int groups_of(const fg_tensor_call &call) {
        return call.packed.columns.per_phase * call.packed.columns.width / FG_PITCH_UNIT;
    }

    __host__ __device__ static int planes_of(const fg_epilogue_call &call) {
        return (call.out.data ? call.out : call.fused_out).format == FG_SCHEME_HALF ? 1 : 2;
    }

    // By all threads of the block, which must then wait for each other.
    __device__ static void stage_weights(const fg_tensor_call &call, uint32_t *to) {
        const int groups = groups_of(call), pitch = call.packed.columns.pitch;
        for (int i = threadIdx.x; i < planes_of(call.epilogue) * groups * tiles * warp_size;
             i += blockDim.x) {
            const int slot = i % (tiles * warp_size), slice = i / (tiles * warp_size),
                      channel = slice % groups * FG_PITCH_UNIT;
            const int at = weights_at(slot / warp_size, slot % warp_size, pitch);
            const uint4 words = ptx::load_if(call.epilogue.output_weights[slice / groups] + at + channel,
                                             at >= 0 && channel < pitch);
            uint32_t *own = to + slice * group_words + slot;
            own[0] = words.x, own[4 * columns] = words.y, own[8 * columns] = words.z,
            own[12 * columns] = words.w;
        }
        ptx::fence_async();
    }

    // `weights` is the address of the high parts for the first group, and their low parts lie `plane_bytes`
    // further on.
    template <int Planes, int Groups>
    __device__ __forceinline__ void multiply(const uint4 (&parts)[Planes][Groups][site_count],
                                             uint32_t weights, int plane_bytes) {
        uint32_t rows[Planes][Groups][2][2][4];
        UNROLLED_FOR (int i = 0; i < Planes * Groups * 2; i++) {
            const uint4 *pair = parts[i / 2 / Groups][i / 2 % Groups] + i % 2 * 2;
            auto &to = rows[i / 2 / Groups][i / 2 % Groups][i % 2];
            to[0][0] = pair[0].x, to[0][1] = pair[1].x, to[0][2] = pair[0].y, to[0][3] = pair[1].y;
            to[1][0] = pair[0].z, to[1][1] = pair[1].z, to[1][2] = pair[0].w, to[1][3] = pair[1].w;
        }
        ptx::wgmma_fence();
        UNROLLED_FOR (int product = 2 * Planes - 2; product >= 0; product--)
            UNROLLED_FOR (int step = 0; step < 2 * Groups; step++)
                UNROLLED_FOR (int m = 0; m < 2; m++)
                    ptx::wgmma(sums[m], rows[product / 2][step / 2][m][step % 2],
                               ptx::wgmma_unswizzled_operand(weights + product % 2 * plane_bytes, columns) +
                                   step * group_bytes / 2 / 16,
                               product < 2 * Planes - 2 || step > 0);
        ptx::wgmma_commit();
        ptx::wgmma_wait<0>();
        ptx::wgmma_pin(sums[0]);
        ptx::wgmma_pin(sums[1]);
    }

    __device__ __forceinline__ void clear(int pixel) {
        UNROLLED_FOR (int i = 0; i < 2 * tiles; i++)
            sums[pixel / 2][i / 2 * 4 + pixel % 2 * 2 + i % 2] = 0;
    }

    // For a warp whose pixels are a block of FG_OUTPUT_BLOCK_HEIGHT x FG_OUTPUT_BLOCK_WIDTH: leaves its share
    // of the outputs as kernels.h describes.
    __device__ __forceinline__ void store_block(float *block, bool wanted) const {
        constexpr int row_size = (FG_OUTPUT_BLOCK_WIDTH + 2) * FG_OUTPUT_MAX_CHANNELS;
        const unsigned lane = opaque(threadIdx.x) % warp_size;
        const bool leftmost = lane < 4, rightmost = lane >= warp_size - 4;
        UNROLLED_FOR (int row = 0; row < FG_OUTPUT_BLOCK_HEIGHT + 2; row++) {
            float shares[3] = {-0.f, -0.f, -0.f};
            UNROLLED_FOR (int kx = 0; kx < 3; kx++)
                UNROLLED_FOR (int ky = 0; ky < 3; ky++)
                    if (const int y = row + ky - 2; y >= 0 && y < FG_OUTPUT_BLOCK_HEIGHT)
                        shares[kx] += at(place_in_strip(y), ky, kx);
            const float left = __shfl_up_sync(whole_warp, shares[0], 4),
                        right = __shfl_down_sync(whole_warp, shares[2], 4);
            float *to = block + row * row_size + lane;
            ptx::store_if(wanted, to + FG_OUTPUT_MAX_CHANNELS,
                          __float_as_uint((leftmost ? 0 : left) + shares[1] + (rightmost ? 0 : right)));
            ptx::store_if(wanted && (leftmost || rightmost), to + (leftmost ? 0 : 2 * FG_OUTPUT_MAX_CHANNELS),
                          __float_as_uint(leftmost ? shares[2] : shares[0]));
        }
    }
};

static_assert(FG_OUTPUT_BLOCK_HEIGHT == site_count &&
                  FG_OUTPUT_BLOCK_WIDTH * FG_OUTPUT_MAX_CHANNELS == warp_size,
              "a lane has one column of one channel");
