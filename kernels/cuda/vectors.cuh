// Eight neighbouring values of a map in any format but bytes, for the kernels that only stream maps.
#pragma once

#include "cuda/epilogue.cuh"

// The bits as they were loaded. `IsHalf` says that the map is in `half`, which needs half the registers.
template <bool IsHalf>
struct Vector {
    uint4 words[IsHalf ? 1 : 2];

    // `index` counts elements, and is a multiple of 8. Gives zeros unless `real`.
    __device__ __forceinline__ void load(const fg_map &map, unsigned index, bool real = true) {
        const bool floats = !IsHalf && map.format == FG_FORMAT_FLOAT;
        const uint4 *from = static_cast<const uint4 *>(map.data) + index / (floats ? 4 : 8);
        words[0] = real ? __ldg(from) : uint4{};
        if constexpr (!IsHalf)
            words[1] = real && map.format != FG_SCHEME_HALF ? __ldg(from + (floats ? 1 : map.plane_size / 8))
                                                            : uint4{};
    }

    // The values still have the map's scales.
    __device__ __forceinline__ void unpack_to(const fg_map &map, Group &values) const {
        if constexpr (IsHalf) {
            unpack_halves(words[0], values);
        } else if (map.format == FG_FORMAT_FLOAT) {
            unpack(reinterpret_cast<const float4 &>(words[0]), reinterpret_cast<const float4 &>(words[1]),
                   values);
        } else {
            Group corrections;
            unpack_halves(words[0], values);
            unpack_halves(words[1], corrections);
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                values[c] = fmaf(values[c], fg_high_share(map.format), corrections[c]);
        }
    }
};

// One code for `paired` and `split`, which differ only in the high part's share.
__device__ __forceinline__ void store_two_planes(const fg_map &map, unsigned index, bool wanted,
                                                 const Group &values, Peak &peak) {
    uint32_t high[4], corrections[4];
    UNROLLED_FOR (int i = 0; i < 4; i++) {
        const Parts parts = round_pair(map.format == FG_SCHEME_PAIRED ? FG_SCHEME_PAIRED : FG_SCHEME_SPLIT,
                                       false, values[2 * i], values[2 * i + 1]);
        high[i] = parts.high;
        corrections[i] = parts.correction;
    }
    peak.add(high[0], high[1]);
    peak.add(high[2], high[3]);
    ptx::store_if(wanted, static_cast<uint16_t *>(map.data) + index, high);
    ptx::store_if(wanted, static_cast<uint16_t *>(map.data) + index + map.plane_size, corrections);
}

// The values already have the map's scales.
template <bool IsHalf = false>
__device__ __forceinline__ void store_vector(const fg_map &map, unsigned index, bool wanted,
                                             const Group &values, Peak &peak) {
    if (IsHalf || map.format == FG_SCHEME_HALF)
        store_values<FG_SCHEME_HALF>(elements_of<FG_SCHEME_HALF>(map) + index, 0, wanted, values, peak);
    else if (map.format != FG_FORMAT_FLOAT)
        store_two_planes(map, index, wanted, values, peak);
    else
        store_values<FG_FORMAT_FLOAT>(elements_of<FG_FORMAT_FLOAT>(map) + index, 0, wanted, values, peak);
}

__device__ __forceinline__ void load_floats(const float *from, Group &values) {
    unpack(__ldg(reinterpret_cast<const float4 *>(from)), __ldg(reinterpret_cast<const float4 *>(from) + 1),
           values);
}

// The elements from one pixel to the next.
__host__ __device__ inline int pixel_stride(const fg_map &map, int channels) {
    return fg_is_scheme(map.format) ? map.pitch : channels;
}
