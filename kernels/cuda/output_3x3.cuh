// The products of a last 3x3 convolution to at most four channels. Each pixel of the input is multiplied
// once, by 40 columns: the nine taps of each channel. The products are then added to the neighbours that they
// belong to.
//
// A lane has eight channels of each of four pixels, and gets all taps of output channel lane % 4 for those
// pixels.
#pragma once

#include "cuda/epilogue.cuh"

struct OutputProducts {
    static constexpr int tap_count = 9, tiles = 5;
    float sums[2][4 * tiles] = {};

    // Where a lane's weights for 32 channels lie in a plane, or -1 for the tenth tap. Column n of a tile is
    // channel n / 2, and the tile's first or second tap.
    __device__ static int weights_at(int tile, unsigned lane, int pitch) {
        const int tap = tile * 2 + lane / 4 % 2, channel = lane / 8, first = lane % 4 * group_channels;
        return tap < tap_count ? (tap * fg_pitch(FG_OUTPUT_MAX_CHANNELS) + channel) * pitch + first : -1;
    }

    // Both operands have their 32 channels in the same order, which is that of the lanes' 16 bytes.
    __device__ __forceinline__ void add(int tile, const uint4 (&pixels)[site_count], const uint4 &weights) {
        UNROLLED_FOR (int m = 0; m < 2; m++) {
            const uint4 &first = pixels[2 * m], &second = pixels[2 * m + 1];
            auto &own = reinterpret_cast<float(&)[4]>(sums[m][4 * tile]);
            ptx::mma(own, {first.x, second.x, first.y, second.y}, weights.x, weights.y);
            ptx::mma(own, {first.z, second.z, first.w, second.w}, weights.z, weights.w);
        }
    }

    __device__ __forceinline__ float at(int pixel, int ky, int kx) const {
        return sums[pixel / 2][(3 * ky + kx) / 2 * 4 + pixel % 2 * 2 + (3 * ky + kx) % 2];
    }
};
