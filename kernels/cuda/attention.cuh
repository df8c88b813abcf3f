// What the attention kernels share: the online softmax of FlashAttention (Dao et al., 2022), and the store of
// its output. With two planes, each product is the three of the split scheme.
#pragma once

#include <cfloat>

#include "cuda/epilogue.cuh"

// A lane's part of a warp's 16 x 16 operand.
template <int Planes>
struct Fragment {
    uint32_t registers[Planes][4];

    __device__ __forceinline__ void set(int index, Parts parts) {
        registers[Planes - 1][index] = parts.correction;
        registers[0][index] = parts.high;
    }
};

// A warp's accumulator has 16 rows. A lane holds two of them, 8 apart, and in each two of every 8 columns.
namespace accumulator {

// Where the lane keeps its element `k` of its row 0 or 1.
__device__ constexpr int index(int row, int k) {
    return k / 2 * 4 + 2 * row + k % 2;
}

__device__ inline int row(int own_row) {
    return 8 * own_row + threadIdx.x % warp_size / 4;
}

__device__ inline int column(int k) {
    return k / 2 * 8 + threadIdx.x % 4 * 2 + k % 2;
}

} // namespace accumulator

// Which 16 queries a warp has.
struct Queries {
    int image, head, first;
};

// Makes scores S * scale + mask, where the softmax could not apply the scale itself. The results, like the
// scale, are exponents of two.
template <int Size>
__device__ __forceinline__ void add_mask(const fg_float_call &call, Queries queries, int first_key,
                                         float scale, float (&scores)[Size]) {
    const fg_node &node = call.node;
    const fg_floats mask = call.operands[FG_OPERAND_MASK];
    UNROLLED_FOR (int row = 0; row < 2; row++)
        UNROLLED_FOR (int k = 0; k < Size / 2; k++) {
            const int query = min(queries.first + accumulator::row(row), fg_product_shape(&node).width - 1);
            const int key = min(first_key + accumulator::column(k), node.product.keys - 1);
            const float bias = mask.data ? __ldg(mask.data + queries.image * mask.stride +
                                                 fg_mask_position(&node, queries.head, query, key))
                                         : 0;
            float &score = scores[accumulator::index(row, k)];
            score = fmaf(score, scale, bias * log2_e);
        }
}

// The state of a warp's 16 queries, with `Count` of O's values in each lane.
template <int Count>
struct Softmax {
    float output[Count] = {}; // O, before its division by the row's sum
    float row_max[2] = {-FLT_MAX, -FLT_MAX}, row_sum[2] = {};

    // O and the sum shrink by as much as the maximum rises. The maximum is kept a little low, which lifts
    // small probabilities out of float16's subnormal range.
    template <int Size>
    __device__ __forceinline__ void update_max(const float (&scores)[Size], float scale) {
        constexpr float lift = 4;
        UNROLLED_FOR (int row = 0; row < 2; row++) {
            float peak = scores[accumulator::index(row, 0)];
            UNROLLED_FOR (int k = 1; k < Size / 2; k++)
                peak = fmaxf(peak, scores[accumulator::index(row, k)]);
            peak = fmaxf(peak, __shfl_xor_sync(whole_warp, peak, 1));
            peak = fmaxf(peak, __shfl_xor_sync(whole_warp, peak, 2));
            peak = fmaxf(row_max[row], fmaf(peak, scale, -lift));
            const float rescale = ptx::exp2_quick(row_max[row] - peak);
            row_max[row] = peak;
            row_sum[row] *= rescale;
            UNROLLED_FOR (int k = 0; k < Count / 2; k++)
                output[accumulator::index(row, k)] *= rescale;
        }
    }

    // P = 2^(S * scale - max), for a positive scale and for the first `keys` columns. Any maximum gives the
    // same result, so it is sought only among the first keys, and again where P would outgrow float16.
    template <int Planes, int Tiles, template <int> typename Operand>
    __device__ __forceinline__ void take(float (&scores)[8 * Tiles], float scale, int keys, bool are_first,
                                         Operand<Planes> (&probabilities)[Tiles]) {
        constexpr float sum_limit = 1 << 15;
        if (keys < 16 * Tiles)
            UNROLLED_FOR (int i = 0; i < 8 * Tiles; i++)
                if (accumulator::column(i / 2) >= keys)
                    scores[accumulator::index(i % 2, i / 2)] = -INFINITY;
        float added[2];
        bool seeks = are_first;
#pragma unroll 1
        do {
            if (seeks)
                update_max(scores, scale);
            UNROLLED_FOR (int i = 0; i < 4 * Tiles; i++) {
                const float first = ptx::exp2_quick(fmaf(scores[2 * i], scale, -row_max[i % 2])),
                            second = ptx::exp2_quick(fmaf(scores[2 * i + 1], scale, -row_max[i % 2]));
                added[i % 2] = i < 2 ? first + second : added[i % 2] + (first + second);
                probabilities[i / 4].set(
                    i % 4, round_pair(Planes > 1 ? FG_SCHEME_SPLIT : FG_SCHEME_HALF, false, first, second));
            }
            seeks = !seeks && __any_sync(whole_warp, fmaxf(added[0], added[1]) > sum_limit);
        } while (seeks);
        row_sum[0] += added[0];
        row_sum[1] += added[1];
    }

    // Stores O * factor / the row's sum. In a scheme, a lone head's padding gets O's zeros.
    template <fg_map_format Format>
    __device__ __forceinline__ void store_as(const fg_attention_call &call, Queries queries, int first_column,
                                             float factor, uint8_t *flags) const {
        const fg_node &node = call.floats.node;
        const fg_shape shape = fg_product_shape(&node);
        const bool side_by_side = node.product.interleaves_heads && shape.height > 1;
        const int pitch =
            Format == FG_FORMAT_FLOAT || side_by_side ? shape.channels : fg_pitch(shape.channels);
        const int own_column = first_column + accumulator::column(0);
        const float *scales = call.out_scales.scales + (side_by_side ? queries.head * shape.channels : 0);
        float factors[2];
        int slots[2], columns[2];
        UNROLLED_FOR (int row = 0; row < 2; row++) {
            const int query = queries.first + accumulator::row(row);
            float total = row_sum[row] + __shfl_xor_sync(whole_warp, row_sum[row], 1);
            total += __shfl_xor_sync(whole_warp, total, 2);
            factors[row] = query < shape.width ? factor / total : 0;
            columns[row] = query < shape.width ? pitch - own_column : 0;
            slots[row] =
                (queries.image * shape.height * shape.width +
                 (side_by_side ? query * shape.height + queries.head : queries.head * shape.width + query)) *
                    pitch +
                own_column;
        }
        // A round's scales are all asked for before its first store, so that their loads overlap.
        constexpr int round = Count / 2 > 32 ? (Count / 2 % 16 ? 8 : 16) : Count / 2;
        float column_scales[round];
        Peak peak;
        UNROLLED_FOR (int k = 0; k < Count / 2; k += 2) {
            const int at = 4 * k;
            UNROLLED_FOR (int i = 0; k % round == 0 && i < round; i++)
                column_scales[i] =
                    Format == FG_FORMAT_FLOAT
                        ? 1
                        : __ldg(scales + min(first_column + accumulator::column(k + i), shape.channels - 1));
            UNROLLED_FOR (int row = 0; row < 2; row++) {
                const float even =
                                output[accumulator::index(row, k)] * factors[row] * column_scales[k % round],
                            odd = output[accumulator::index(row, k + 1)] * factors[row] *
                                  column_scales[k % round + 1];
                auto *to = elements_of<Format>(call.out) + slots[row] + at;
                if constexpr (Format == FG_FORMAT_FLOAT) {
                    ptx::store_if(at < columns[row], to, __float_as_uint(even));
                    ptx::store_if(at + 1 < columns[row], to + 1, __float_as_uint(odd));
                } else {
                    const Parts parts = round_pair(Format, false, even, odd);
                    peak.add(parts.high, 0);
                    ptx::store_if(at < columns[row], to, parts.high);
                    if (Format != FG_SCHEME_HALF)
                        ptx::store_if(at < columns[row], to + call.out.plane_size, parts.correction);
                }
            }
        }
        if (peak.exceeds(Format))
            flags[queries.image] = 1;
    }

    __device__ __forceinline__ void store(const fg_attention_call &call, Queries queries, int first_column,
                                          float factor, uint8_t *flags) const {
        with_constant<0, FG_FORMAT_BYTE>(call.out.format, [&](auto format) {
            store_as<static_cast<fg_map_format>(format.value)>(call, queries, first_column, factor, flags);
        });
    }
};
