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

// From a lane's element 0 to its element `k`.
__device__ constexpr int column_step(int k) {
    return k / 2 * 8 + k % 2;
}

__device__ inline int column(int k) {
    return threadIdx.x % 4 * 2 + column_step(k);
}

// Word i of a row's lane j changes places with word j of its lane i.
__device__ __forceinline__ void transpose_among_lanes(uint32_t (&words)[4]) {
    UNROLLED_FOR (int distance = 1; distance <= 2; distance *= 2)
        UNROLLED_FOR (int pair = 0; pair < 2; pair++) {
            uint32_t &low = words[pair * (3 - distance)], &high = words[pair * (3 - distance) + distance];
            const bool is_high = threadIdx.x & distance;
            const uint32_t got = __shfl_xor_sync(whole_warp, is_high ? low : high, distance);
            low = is_high ? got : low;
            high = is_high ? high : got;
        }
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

// Where a query's results go.
struct OutputRow {
    float factor;
    int start, columns; // there are no columns past the last query
};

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
        if (keys < 16 * Tiles) {
            const int keys_from_own = keys - accumulator::column(0);
            UNROLLED_FOR (int i = 0; i < 8 * Tiles; i++)
                if (accumulator::column_step(i / 2) >= keys_from_own)
                    scores[accumulator::index(i % 2, i / 2)] = -INFINITY;
        }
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
    __device__ __forceinline__ void store(const fg_attention_call &call, Queries queries, int first_column,
                                          float factor, uint8_t *flags) const {
        const fg_node &node = call.floats.node;
        const fg_shape shape = fg_product_shape(&node);
        const bool side_by_side = node.product.interleaves_heads && shape.height > 1;
        const int pitch =
            call.out.format == FG_FORMAT_FLOAT || side_by_side ? shape.channels : fg_pitch(shape.channels);
        OutputRow rows[2];
        UNROLLED_FOR (int row = 0; row < 2; row++) {
            const int query = queries.first + accumulator::row(row);
            float total = row_sum[row] + __shfl_xor_sync(whole_warp, row_sum[row], 1);
            total += __shfl_xor_sync(whole_warp, total, 2);
            const int line =
                queries.image * shape.height * shape.width +
                (side_by_side ? query * shape.height + queries.head : queries.head * shape.width + query);
            rows[row] = {query < shape.width ? factor / total : 0, line * pitch + first_column,
                         query < shape.width ? pitch - first_column : 0};
        }
        if (call.out.format == FG_FORMAT_FLOAT)
            return store_floats(elements_of<FG_FORMAT_FLOAT>(call.out), rows);
        const float *scales =
            call.out_scales.scales + (side_by_side ? queries.head * shape.channels : 0) + first_column;
        const Peak peak = call.out.format == FG_SCHEME_HALF
                              ? store_scheme<1>(call.out, rows, scales, shape.channels - first_column)
                              : store_scheme<2>(call.out, rows, scales, shape.channels - first_column);
        if (peak.exceeds(call.out.format))
            flags[queries.image] = 1;
    }

    __device__ __forceinline__ void store_floats(float *to, const OutputRow (&rows)[2]) const {
        UNROLLED_FOR (int row = 0; row < 2; row++)
            UNROLLED_FOR (int k = 0; k < Count / 2; k++)
                ptx::store_if(accumulator::column(k) < rows[row].columns,
                              to + rows[row].start + accumulator::column(k),
                              __float_as_uint(output[accumulator::index(row, k)] * rows[row].factor));
    }

    // Stores of four bytes took longer than a short head's products. So the four lanes of a row take four
    // groups of eight columns at a time, and each collects and stores one. The last two groups of O are taken
    // for both rows at once.
    template <int Planes>
    __device__ __forceinline__ Peak store_scheme(const fg_map &map, const OutputRow (&rows)[2],
                                                 const float *scales, int channels) const {
        constexpr int groups = Count / 4;
        const fg_scheme scheme = Planes == 1                      ? FG_SCHEME_HALF
                                 : map.format == FG_SCHEME_PAIRED ? FG_SCHEME_PAIRED
                                                                  : FG_SCHEME_SPLIT;
        const int lane = threadIdx.x % 4, channels_from_own = channels - accumulator::column(0);
        const float *own_scales = opaque(scales + accumulator::column(0));
        Peak peak;
        UNROLLED_FOR (int first = 0; first < groups; first += 4) {
            const int width = FG_MIN(groups - first, 4);
            float column_scales[8];
            UNROLLED_FOR (int k = 0; k < 2 * width; k++) {
                const int step = accumulator::column_step(2 * first + k);
                column_scales[k] = step < channels_from_own ? __ldg(own_scales + step) : 0;
            }
            UNROLLED_FOR (int first_row = 0; first_row < 2; first_row += 4 / width) {
                uint32_t planes[2][4];
                UNROLLED_FOR (int i = 0; i < 4; i++) {
                    const int row = first_row + i / width;
                    auto scaled = [&](int k) {
                        return output[accumulator::index(row, 2 * first + k)] * rows[row].factor *
                               column_scales[k];
                    };
                    const Parts parts =
                        round_pair(scheme, false, scaled(i % width * 2), scaled(i % width * 2 + 1));
                    planes[0][i] = parts.high, planes[1][i] = parts.correction;
                }
                peak.add(planes[0][0], planes[0][1]);
                peak.add(planes[0][2], planes[0][3]);
                const bool is_lower = first_row + lane / width;
                const int column = (first + lane % width) * group_channels;
                uint16_t *to =
                    elements_of<FG_SCHEME_HALF>(map) + (is_lower ? rows[1].start : rows[0].start) + column;
                UNROLLED_FOR (int plane = 0; plane < Planes; plane++) {
                    accumulator::transpose_among_lanes(planes[plane]);
                    ptx::store_if(column < (is_lower ? rows[1].columns : rows[0].columns),
                                  to + plane * map.plane_size, planes[plane]);
                }
            }
        }
        return peak;
    }
};
