// What the attention kernels share: their operands as float16 parts, and a softmax that takes the keys a few
// at a time. With two planes, each product is the three of the split scheme.
#pragma once

#include "cuda/epilogue.cuh"

template <typename Sizes>
struct AttentionProblem {
    fg_float_call call;
    Sizes sizes;
    fg_map out;
    const float *out_scales;
    uint4 *packed;
    uint8_t *flags;
    int matrices; // of all images

    AttentionProblem(const fg_attention_call &from, fg_launch launch)
        : call(from.floats), sizes(call.node), out(from.out), out_scales(from.out_scales.scales),
          packed(static_cast<uint4 *>(from.scratch)), flags(launch.flags),
          matrices(launch.count * call.node.out.height) {}
};

// One matrix of queries, keys or values. The queries are so scaled that a score is a power of two.
struct Matrix {
    const float *data;
    uint8_t *flag;
    float factor;
    bool in_range = true;
    int summed_size, other_size, summed_stride, other_stride;

    // `matrix` is counted across images.
    __device__ Matrix(const fg_float_call &call, int slot, int matrix, uint8_t *flags) {
        const fg_access &access = call.node.accesses[slot];
        const int image = matrix / call.node.out.height, summed_axis = slot == FG_OPERAND_A ? 2 : 1;
        data = call.operands[slot].data + image * call.operands[slot].stride +
               matrix % call.node.out.height * access.strides[0];
        flag = flags + image;
        factor = slot == FG_OPERAND_A ? call.node.factor * 1.4426950408889634f : 1;
        summed_size = access.sizes[summed_axis], other_size = access.sizes[3 - summed_axis];
        summed_stride = access.strides[summed_axis], other_stride = access.strides[3 - summed_axis];
    }

    // A test after each load would keep the next from starting.
    __device__ void flag_if_out_of_range() const {
        if (!in_range)
            *flag = 1;
    }

    // Two neighbours along the summed axis; zeros outside the matrix.
    __device__ __forceinline__ Parts pair(int summed, int other) {
        float values[2];
        UNROLLED_FOR (int i = 0; i < 2; i++) {
            const bool real = summed + i < summed_size && other < other_size;
            const float value =
                __ldg(data + (real ? (summed + i) * summed_stride + other * other_stride : 0));
            values[i] = real ? factor * value : 0;
            in_range &= fabsf(values[i]) <= activation_limit(FG_SCHEME_SPLIT);
        }
        return round_pair(FG_SCHEME_SPLIT, false, values[0], values[1]);
    }
};

// A lane's part of a warp's 16 x 16 operand.
template <int Planes>
struct Fragment {
    uint32_t registers[Planes][4];

    __device__ __forceinline__ void set(int index, Parts parts) {
        registers[Planes - 1][index] = parts.correction;
        registers[0][index] = parts.high;
    }
};

// A warp's 16 queries. A lane has two of them: elements 0 and 1 of each four scores or sums, and 2 and 3.
template <int Count>
struct Softmax {
    float sums[Count] = {}; // of the weighted values
    float largest[2] = {-INFINITY, -INFINITY}, shares[2] = {};

    __device__ static constexpr int place(int row, int k) {
        return k / 2 * 4 + 2 * row + k % 2;
    }

    __device__ static int column(int k) {
        return k / 2 * 8 + threadIdx.x % 4 * 2 + k % 2;
    }

    // The sums shrink by as much as the largest score rises.
    template <int Size>
    __device__ __forceinline__ void find_largest(const float (&scores)[Size]) {
        UNROLLED_FOR (int row = 0; row < 2; row++) {
            float peak = largest[row];
            UNROLLED_FOR (int k = 0; k < Size / 2; k++)
                peak = fmaxf(peak, scores[place(row, k)]);
            peak = fmaxf(peak, __shfl_xor_sync(whole_warp, peak, 1));
            peak = fmaxf(peak, __shfl_xor_sync(whole_warp, peak, 2));
            const float shrink = ptx::exp2_quick(largest[row] - peak);
            largest[row] = peak;
            shares[row] *= shrink;
            UNROLLED_FOR (int k = 0; k < Count / 2; k++)
                sums[place(row, k)] *= shrink;
        }
    }

    // Turns scores into weights, of which the first `keys` are real. A weight may be above 1, so the largest
    // score is sought only at the start, and again where weights would outgrow float16.
    template <int Planes, int Tiles, template <int> typename Weights>
    __device__ __forceinline__ void take(float (&scores)[8 * Tiles], int keys, bool are_first,
                                         Weights<Planes> (&weights)[Tiles]) {
        constexpr float weight_limit = 1 << 14;
        if (keys < 16 * Tiles)
            UNROLLED_FOR (int i = 0; i < 8 * Tiles; i++)
                if (column(i / 2) >= keys)
                    scores[place(i % 2, i / 2)] = -INFINITY;
        float added[2];
        bool seeks = are_first;
#pragma unroll 1
        do {
            if (seeks)
                find_largest(scores);
            UNROLLED_FOR (int i = 0; i < 4 * Tiles; i++) {
                const float first = ptx::exp2_quick(scores[2 * i] - largest[i % 2]),
                            second = ptx::exp2_quick(scores[2 * i + 1] - largest[i % 2]);
                added[i % 2] = i < 2 ? first + second : added[i % 2] + (first + second);
                weights[i / 4].set(
                    i % 4, round_pair(Planes > 1 ? FG_SCHEME_SPLIT : FG_SCHEME_HALF, false, first, second));
            }
            seeks = !seeks && __any_sync(whole_warp, fmaxf(added[0], added[1]) > weight_limit);
        } while (seeks);
        shares[0] += added[0];
        shares[1] += added[1];
    }

    template <fg_map_format Format, typename Problem>
    __device__ __forceinline__ void store_as(const Problem &p, int matrix, int first_query,
                                             int first_column) const {
        const fg_shape shape = p.call.node.out;
        const int pitch = Format == FG_FORMAT_FLOAT ? shape.channels : fg_pitch(shape.channels);
        float scales[Count / 2];
        UNROLLED_FOR (int k = 0; k < Count / 2; k++) // the sums of the padding are zeros
            scales[k] = Format == FG_FORMAT_FLOAT
                            ? 1
                            : __ldg(p.out_scales + min(first_column + column(k), shape.channels - 1));
        Peak peak;
        UNROLLED_FOR (int row = 0; row < 2; row++) {
            const int query = first_query + 8 * row + threadIdx.x % warp_size / 4;
            float total = shares[row] + __shfl_xor_sync(whole_warp, shares[row], 1);
            total += __shfl_xor_sync(whole_warp, total, 2);
            const float share = query < shape.width ? 1 / total : 0;
            const int columns = query < shape.width ? pitch - first_column - column(0) : 0;
            auto *to = elements_of<Format>(p.out) +
                       ((matrix * shape.width + query) * pitch + first_column + column(0));
            UNROLLED_FOR (int k = 0; k < Count / 2; k += 2) {
                const float first = sums[place(row, k)] * share * scales[k],
                            second = sums[place(row, k + 1)] * share * scales[k + 1];
                const int at = 4 * k;
                if constexpr (Format == FG_FORMAT_FLOAT) {
                    ptx::store_if(at < columns, to + at, __float_as_uint(first));
                    ptx::store_if(at + 1 < columns, to + at + 1, __float_as_uint(second));
                } else {
                    const Parts parts = round_pair(Format, false, first, second);
                    peak.add(parts.high, 0);
                    ptx::store_if(at < columns, to + at, parts.high);
                    if (Format != FG_SCHEME_HALF)
                        ptx::store_if(at < columns, to + p.out.plane_size + at, parts.correction);
                }
            }
        }
        if (peak.exceeds(Format))
            p.flags[matrix / shape.height] = 1;
    }

    template <typename Problem>
    __device__ __forceinline__ void store(const Problem &p, int matrix, int first_query,
                                          int first_column) const {
        with_constant<0, FG_FORMAT_BYTE>(p.out.format, [&](auto format) {
            store_as<static_cast<fg_map_format>(format.value)>(p, matrix, first_query, first_column);
        });
    }
};
