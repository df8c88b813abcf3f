// An epilogue that runs beside the products of the next tile.
//
// A thread scales and shifts its sums into other registers, and finishes them one *piece* at a time: eight
// channels of its two rows, or eight values and their gates in one row. The code of one piece serves all. It
// has a residual or a gate, and a slope or a gated unit. Without a gate, values for a map in `half` wait as
// float16, which is a rounding that frameworks make too. That leaves registers for wider tiles.
//
// A load from global memory waits behind the operands that TMA has asked for, which takes longer than a
// slot's products. So the table and the residual are copied to shared memory well before they are needed.
#pragma once

#include "cuda/divisor.cuh"
#include "cuda/sizes.h"
#include "cuda/sm90.cuh"
#include "cuda/vectors.cuh"

constexpr int consumer_rows = 64;

// What the host works out for the epilogue. The rows are the pixels of all images, in sequence.
struct QueuedOutput {
    fg_map map;
    uint8_t *flags;
    unsigned rows;
    Divisor by_pixels;
    int stride, residual_stride;   // from one row to the next
    int columns, residual_columns; // that the maps hold
};

// A thread's part of a tile.
struct QueuedTile {
    unsigned row; // the first of its two; the second is 8 further
    int first_column, groups;
};

// `IsHalf` says that the output and the residual are in `half`, and without a gate that the output is
// scaled first. `RowsDiffer` says that a warpgroup's rows belong to images with different tables.
template <int Columns, bool IsHalf, bool IsGated, bool RowsDiffer = false>
struct QueuedEpilogue {
    static constexpr int columns = Columns, pieces = Columns / 32;
    static constexpr bool queues_halves = IsHalf && !IsGated;
    static constexpr int table_rows = FG_ROW_OUT + 1, table_bytes = table_rows * Columns * sizeof(float);
    static constexpr int words = IsHalf ? 1 : 2, word_bytes = warpgroup_size * sizeof(uint4);
    // Of one warpgroup: the tables of two tiles, and each thread's residual for its next piece.
    static constexpr int shared_size = 2 * table_bytes + (IsGated ? 0 : 2 * words * word_bytes);

    static constexpr int row_words = queues_halves ? group_channels / 2 : group_channels; // of a piece

    using Sums = float[Columns / 2];
    using Piece = uint32_t[2][row_words];

    const fg_tensor_call &call;
    const QueuedOutput &out;
    uint8_t *const memory;
    Piece queue[pieces] = {};
    QueuedTile tile = {};
    int next = 0; // the first piece that is not finished
    int table_offset = 0;

    __device__ QueuedEpilogue(const fg_tensor_call &call, const QueuedOutput &out, uint8_t *memory)
        : call(call), out(out), memory(memory) {}

    __device__ static int own_column() {
        return threadIdx.x % 4 * group_channels;
    }

    __device__ bool has_residual() const {
        return !IsGated && call.epilogue.residual.data;
    }

    __device__ const float *global_table(unsigned row) const {
        const fg_floats &table = call.epilogue.table;
        return table.data + min(row, out.rows - 1) / out.by_pixels * table.stride;
    }

    __device__ void load_staged_row(int row, int group, Group &to) const {
        const float4 *from = reinterpret_cast<const float4 *>(memory + table_offset) +
                             (row * Columns + 32 * group + own_column()) / 4;
        unpack(from[0], from[1], to);
    }

    // The residual's second 16 bytes of eight channels lie this many elements further.
    __device__ size_t second_word() const {
        return call.epilogue.residual.format == FG_FORMAT_FLOAT ? 8 : call.epilogue.residual.plane_size;
    }

    __device__ const uint16_t *residual_at(unsigned index) const {
        const fg_map &map = call.epilogue.residual;
        return static_cast<const uint16_t *>(map.data) +
               (!IsHalf && map.format == FG_FORMAT_FLOAT ? 2 * index : index);
    }

    // Before a tile's products: sends for its table, and brings its residual into the L2 cache.
    __device__ __forceinline__ void prepare(QueuedTile coming) const {
        const fg_columns &packed = call.packed.columns;
        const int thread = threadIdx.x % warpgroup_size, column = thread % 64 * 4;
        if (column < 32 * coming.groups) {
            const float *from = global_table(coming.row / consumer_rows * consumer_rows) +
                                fg_gated_channel(&packed, coming.first_column + column);
            UNROLLED_FOR (int i = 0; i < table_rows; i += 2) {
                const int row = i + thread / 64;
                ptx::copy_16(
                    ptx::shared_address(memory) + (table_bytes - table_offset) +
                        (row * Columns + column) * sizeof(float),
                    from + (IsGated && row == FG_ROW_OUT ? FG_ROW_FUSED_MULTIPLY : row) * packed.pitch, true);
            }
        }
        const fg_map_format format = call.epilogue.residual.format;
        const int line = threadIdx.x % 4 * 64;
        UNROLLED_FOR (int down = 0; down <= 8; down += 8)
            if (has_residual() && line < 32 * coming.groups && coming.row + down < out.rows) {
                const uint16_t *from =
                    residual_at((coming.row + down) * out.residual_stride + coming.first_column + line);
                ptx::prefetch(from);
                if (!IsHalf && format != FG_SCHEME_HALF)
                    ptx::prefetch(from + (format == FG_FORMAT_FLOAT ? 64 : second_word()));
            }
    }

    __device__ uint4 *staged_residual(int row, int word) const {
        return reinterpret_cast<uint4 *>(memory + 2 * table_bytes + (row * words + word) * word_bytes) +
               threadIdx.x % warpgroup_size;
    }

    __device__ __forceinline__ void fetch_residual(int piece) {
        const int column = tile.first_column + 32 * piece + own_column();
        UNROLLED_FOR (int i = 0; piece < tile.groups && i < 2; i++) {
            const unsigned row = tile.row + 8 * i;
            const bool is_real = row < out.rows && (IsHalf || column < out.residual_columns);
            const uint16_t *from = residual_at(is_real ? row * out.residual_stride + column : 0);
            ptx::copy_16(ptx::shared_address(staged_residual(i, 0)), from, is_real);
            if (!IsHalf)
                ptx::copy_16(ptx::shared_address(staged_residual(i, 1)), from + second_word(),
                             is_real && call.epilogue.residual.format != FG_SCHEME_HALF);
        }
        ptx::copy_commit();
    }

    // Once the queue is empty, and a tile's last products have begun. finish_products() waits for them.
    // `barrier` is the name of one for this warpgroup.
    template <typename FinishProducts>
    __device__ __forceinline__ void take(Sums &sums, QueuedTile taken, int barrier,
                                         FinishProducts finish_products) {
        ptx::copy_commit();
        ptx::copy_wait<0>();
        ptx::warpgroup_sync(barrier);
        tile = taken;
        table_offset = table_bytes - table_offset;
        next = 0;
        if (has_residual())
            fetch_residual(0);
        auto enqueue = [&](int group, int row, const Group &factors, const Group &terms) {
            auto &to = IsGated ? queue[group / 2 * 2 + row][group % 2] : queue[group][row];
            auto value = [&](int c) { return fmaf(sum_at(sums, sums, group, row, c), factors[c], terms[c]); };
            UNROLLED_FOR (int i = 0; i < FG_LENGTH(to); i++)
                to[i] = queues_halves ? bits_of(__floats2half2_rn(value(2 * i), value(2 * i + 1)))
                                      : __float_as_uint(value(i));
        };
        if (RowsDiffer) {
            finish_products();
            UNROLLED_FOR (int row = 0; row < 2; row++) {
                const float *table = global_table(tile.row + 8 * row) + tile.first_column + own_column();
                UNROLLED_FOR (int group = 0; group < pieces; group++) {
                    const float *own = table + 32 * min(group, tile.groups - 1);
                    Group factors, terms;
                    load_floats(own + FG_ROW_MULTIPLY * call.packed.columns.pitch, factors);
                    load_floats(own + FG_ROW_ADD * call.packed.columns.pitch, terms);
                    enqueue(group, row, factors, terms);
                }
            }
            return;
        }
        constexpr int ahead = pieces / 2; // groups, whose rows have the registers of the empty queue
        Group factors[pieces], terms[pieces];
        auto load_rows = [&](int group) {
            load_staged_row(FG_ROW_MULTIPLY, group, factors[group]);
            load_staged_row(FG_ROW_ADD, group, terms[group]);
        };
        UNROLLED_FOR (int group = 0; group < ahead; group++)
            load_rows(group);
        finish_products();
        UNROLLED_FOR (int group = 0; group < pieces; group++) {
            enqueue(group, 0, factors[group], terms[group]);
            enqueue(group, 1, factors[group], terms[group]);
            if (group + ahead < pieces)
                load_rows(group + ahead);
        }
    }

    // A tree of branches. With a variable index the queue would leave the registers.
    template <int First = 0, int End = pieces>
    __device__ __forceinline__ void copy_next(Piece &to) const {
        if constexpr (End - First == 1) {
            UNROLLED_FOR (int i = 0; i < 2 * row_words; i++)
                to[i / row_words][i % row_words] = opaque(queue[First][i / row_words][i % row_words]);
        } else if (next < (First + End) / 2) {
            copy_next<First, (First + End) / 2>(to);
        } else {
            copy_next<(First + End) / 2, End>(to);
        }
    }

    __device__ __forceinline__ void unpack_next(Group (&values)[2]) const {
        Piece piece;
        copy_next(piece);
        UNROLLED_FOR (int i = 0; i < 2; i++)
            if constexpr (queues_halves) {
                unpack_halves({piece[i][0], piece[i][1], piece[i][2], piece[i][3]}, values[i]);
            } else {
                UNROLLED_FOR (int c = 0; c < group_channels; c++)
                    values[i][c] = __uint_as_float(piece[i][c]);
            }
    }

    // Shared memory is busy with the products, so its loads come first.
    __device__ __forceinline__ void unpack_next_with_residual(Group (&values)[2]) {
        Group factors;
        ptx::copy_wait<0>();
        load_staged_row(FG_ROW_RESIDUAL, next, factors);
        Vector<IsHalf> residuals[2];
        UNROLLED_FOR (int i = 0; i < 2 * words; i++)
            residuals[i / words].words[i % words] = *staged_residual(i / words, i % words);
        unpack_next(values);
        UNROLLED_FOR (int row = 0; row < 2; row++) {
            Group terms;
            residuals[row].unpack_to(call.epilogue.residual, terms);
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                values[row][c] = ptx::fma_in_place(terms[c], factors[c], values[row][c]);
        }
        fetch_residual(next + 1);
    }

    template <int Rows>
    __device__ __forceinline__ void activate(Group (&values)[Rows]) const {
        const fg_function &activation = call.epilogue.steps.activation;
        if (IsHalf)
            apply(values, [gate = QuickGate(activation.kind)](float x) { return x * gate(x); });
        else if (activation.kind == FG_FUNCTION_GELU)
            apply(values, Gelu(FG_FUNCTION_GELU));
        else if (activation.kind == FG_FUNCTION_GELU_TANH)
            apply(values, Gelu(FG_FUNCTION_GELU_TANH));
        else if (IsGated || activation.kind == FG_FUNCTION_SILU)
            apply(values, [](float x) { return silu(x); });
        else if (activation.kind == FG_FUNCTION_RELU)
            apply(values, [](float x) { return larger(x, 0); });
        else
            apply(values, [&](float x) { return larger(x, activation.a * x); });
    }

    template <int Rows>
    __device__ __forceinline__ void flag(const Peak (&peaks)[Rows], unsigned first_row) const {
        const fg_map_format format = IsHalf ? FG_SCHEME_HALF : out.map.format;
        Peak all;
        all.add(peaks[0].pair, peaks[Rows - 1].pair);
        if (__builtin_expect(all.exceeds(format), false))
            UNROLLED_FOR (int i = 0; i < Rows; i++)
                if (first_row + 8 * i < out.rows && peaks[i].exceeds(format))
                    out.flags[(first_row + 8 * i) / out.by_pixels] = 1;
    }

    template <int Rows>
    __device__ __forceinline__ void store(const Group (&values)[Rows], unsigned first_row,
                                          int channel) const {
        Peak peaks[Rows];
        UNROLLED_FOR (int i = 0; i < Rows; i++)
            store_vector<IsHalf>(out.map, (first_row + 8 * i) * out.stride + channel,
                                 first_row + 8 * i < out.rows && (IsHalf || channel < out.columns), values[i],
                                 peaks[i]);
        flag(peaks, first_row);
    }

    __device__ __forceinline__ void finish_gated() {
        Group values[2], factors;
        load_staged_row(FG_ROW_OUT, next / 2 * 2, factors);
        unpack_next(values);
        auto &gates = reinterpret_cast<Group(&)[1]>(values[1]);
        activate(gates);
        UNROLLED_FOR (int c = 0; c < group_channels; c++)
            gates[0][c] *= values[0][c] * factors[c];
        store(gates, tile.row + next % 2 * 8, tile.first_column / 2 + next / 2 * 32 + own_column());
    }

    __device__ __forceinline__ void finish_floats() {
        const fg_epilogue_call &own = call.epilogue;
        Group values[2], factors;
        has_residual() ? unpack_next_with_residual(values) : unpack_next(values);
        auto multiply_by = [&](auto factor_of) {
            UNROLLED_FOR (int i = 0; i < 2 * group_channels; i++)
                values[i / group_channels][i % group_channels] *= factor_of(factors[i % group_channels]);
        };
        const bool is_unit = fg_is_gated_unit(own.steps.activation),
                   scales = is_unit || !own.out_is_scaled_first;
        if (scales)
            load_staged_row(FG_ROW_OUT, next, factors);
        if (is_unit && own.out_is_scaled_first)
            multiply_by([](float scale) { return inverse_of_scale(scale); });
        if (own.steps.activation.kind != FG_FUNCTION_NONE)
            activate(values);
        if (scales)
            multiply_by([](float scale) { return scale; });
        store(values, tile.row, tile.first_column + 32 * next + own_column());
    }

    // Long pieces hold up the products, so the values stay in pairs where they can.
    __device__ __forceinline__ void finish_halves() {
        Piece piece;
        auto set_pairs = [&](auto pair_at) {
            UNROLLED_FOR (int i = 0; i < 2 * row_words; i++)
                piece[i % 2][i / 2] = bits_of(pair_at(i % 2, i / 2));
        };
        if (has_residual()) {
            Group values[2];
            unpack_next_with_residual(values);
            set_pairs([&](int row, int i) {
                return __floats2half2_rn(values[row][2 * i], values[row][2 * i + 1]);
            });
        } else {
            copy_next(piece);
        }
        const fg_function &activation = call.epilogue.steps.activation;
        if (fg_is_gated_unit(activation)) {
            Group scales;
            load_staged_row(FG_ROW_OUT, next, scales);
            set_pairs([&, gate = QuickGate(activation.kind)](int row, int i) {
                // Where the inverse of a scale is too large for float16, the gate is 0 or 1 anyway.
                const __half2 pair = halves_of(piece[row][i]),
                              unscale = __floats2half2_rn(inverse_of_scale(scales[2 * i]),
                                                          inverse_of_scale(scales[2 * i + 1]));
                return pair * gate(pair * __hmin2(unscale, __float2half2_rn(half_largest)));
            });
        } else if (activation.kind == FG_FUNCTION_RELU) {
            set_pairs([&](int row, int i) { return __hmax2_nan(halves_of(piece[row][i]), halves_of(0)); });
        } else if (activation.kind != FG_FUNCTION_NONE) {
            set_pairs([&](int row, int i) {
                const float2 x = __half22float2(halves_of(piece[row][i]));
                return __floats2half2_rn(larger(x.x, activation.a * x.x), larger(x.y, activation.a * x.y));
            });
        }
        Peak peaks[2];
        UNROLLED_FOR (int i = 0; i < 2; i++) {
            const unsigned row = tile.row + 8 * i, column = tile.first_column + 32 * next + own_column();
            peaks[i].add(piece[i][0], piece[i][1]);
            peaks[i].add(piece[i][2], piece[i][3]);
            ptx::store_if(row < out.rows, elements_of<FG_SCHEME_HALF>(out.map) + (row * out.stride + column),
                          piece[i]);
        }
        flag(peaks, tile.row);
    }

    // Finishes the pieces before number `end`.
    __device__ __forceinline__ void finish(int end) {
#pragma unroll 1
        for (; next < min(end, tile.groups); next++) {
            if constexpr (queues_halves)
                finish_halves();
            else
                IsGated ? finish_gated() : finish_floats();
            __syncwarp();
        }
    }
};
