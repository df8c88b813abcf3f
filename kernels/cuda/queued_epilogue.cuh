// An epilogue that runs beside the products of the next tile.
//
// A thread copies its sums to other registers, and finishes them one *piece* at a time: eight channels of one
// of its two rows. The code of one piece serves all. It has the table, a residual or a gate, and a slope or a
// gated unit.
//
// A load from global memory waits behind the operands that TMA has asked for, which takes longer than a slot's
// products. So the table and the residual are copied to shared memory well before they are needed.
#pragma once

#include "cuda/divisor.cuh"
#include "cuda/sm90.cuh"
#include "cuda/vectors.cuh"

constexpr int gemm_columns = 192 /*FG_GEMM_COLUMNS*/, consumer_rows = 64;

// What the host works out for the epilogue. The rows are the pixels of all images, in sequence.
struct QueuedOutput {
    fg_map map;
    uint8_t *flags;
    unsigned rows;
    Divisor by_pixels;
    int stride, residual_stride; // from one row to the next
    int columns, residual_columns; // that the maps hold
};

// A thread's part of a tile.
struct QueuedTile {
    unsigned row; // the first of its two; the second is 8 further
    int first_column, groups;
};

// Each has code of its own, so that a piece has few branches.
enum class QueuedForm {
    plain,
    gated,
    small_images, // whose tables differ, so that each row reads its own from global memory
};

// `IsHalf` says that the output and the residual are in `half`.
template <bool IsHalf, QueuedForm Form>
struct QueuedEpilogue {
    static constexpr bool is_gated = Form == QueuedForm::gated, stages_table = Form != QueuedForm::small_images;
    static constexpr int groups = gemm_columns / 32, pieces = 2 * groups;
    static constexpr int table_rows = FG_ROW_OUT + 1, table_bytes = table_rows * gemm_columns * sizeof(float);
    static constexpr int residual_slots = 3, words = IsHalf ? 1 : 2, word_bytes = warpgroup_size * sizeof(uint4);
    // Of one warpgroup: the tables of two tiles, and each thread's residual for its next pieces.
    static constexpr int shared_size = 2 * table_bytes + residual_slots * words * word_bytes;

    const fg_tensor_call &call;
    const QueuedOutput &out;
    uint8_t *const memory;
    Group queue[pieces] = {}, gated = {};
    QueuedTile tile = {};
    int next = pieces, fetched = pieces; // the first pieces that are not finished, and whose residual is not sent for
    int table_offset = 0, residual_slot = 0;

    __device__ QueuedEpilogue(const fg_tensor_call &call, const QueuedOutput &out, uint8_t *memory)
        : call(call), out(out), memory(memory) {}

    __device__ static int own_column() {
        return threadIdx.x % 4 * group_channels;
    }

    __device__ static int group_of(int piece) {
        return piece >= groups ? piece - groups : piece;
    }

    __device__ unsigned row_of(int piece) const {
        return tile.row + (piece >= groups ? 8 : 0);
    }

    __device__ int after(int piece) const {
        return group_of(piece) + 1 < tile.groups ? piece + 1 : piece < groups ? groups : pieces;
    }

    __device__ const float *global_table(unsigned row) const {
        const fg_floats &table = call.epilogue.table;
        return table.data + min(row, out.rows - 1) / out.by_pixels * table.stride;
    }

    __device__ const uint16_t *residual_at(unsigned row, int column) const {
        const fg_map &map = call.epilogue.residual;
        return static_cast<const uint16_t *>(map.data) +
               size_t{row * out.residual_stride + column} * (!IsHalf && map.format == FG_FORMAT_FLOAT ? 2 : 1);
    }

    // Before a tile's products: sends for its table, and brings its residual into the L2 cache.
    __device__ __forceinline__ void prepare(QueuedTile coming) const {
        const fg_columns &columns = call.packed.columns;
        const int thread = threadIdx.x % warpgroup_size, column = thread % 64 * 4;
        if (stages_table && column < 32 * coming.groups) {
            const float *from = global_table(coming.row / consumer_rows * consumer_rows) +
                                fg_gated_channel(&columns, coming.first_column + column);
            UNROLLED_FOR (int i = 0; i < table_rows; i += 2) {
                const int row = i + thread / 64;
                ptx::copy_16(ptx::shared_address(memory) + (table_bytes - table_offset) +
                                 (row * gemm_columns + column) * sizeof(float),
                             from + (is_gated && row == FG_ROW_OUT ? FG_ROW_FUSED_MULTIPLY : row) * columns.pitch, true);
            }
        }
        const fg_map &map = call.epilogue.residual;
        const int line = threadIdx.x % 4 * 64;
        UNROLLED_FOR (int down = 0; down <= 8; down += 8)
            if (!is_gated && map.data && line < 32 * coming.groups && coming.row + down < out.rows) {
                const uint16_t *from = residual_at(coming.row + down, coming.first_column + line);
                ptx::prefetch(from);
                if (!IsHalf && map.format != FG_SCHEME_HALF)
                    ptx::prefetch(from + (map.format == FG_FORMAT_FLOAT ? 64 : map.plane_size));
            }
    }

    __device__ uint4 *staged_residual() const {
        return reinterpret_cast<uint4 *>(memory + 2 * table_bytes + residual_slot * words * word_bytes) +
               threadIdx.x % warpgroup_size;
    }

    // Fills the slot at hand and moves on. Each call makes one group of copies, even an empty one.
    __device__ __forceinline__ void fetch_residual() {
        const fg_map &map = call.epilogue.residual;
        const int column = tile.first_column + 32 * group_of(fetched) + own_column();
        const bool is_real = fetched < pieces && row_of(fetched) < out.rows && column < out.residual_columns;
        const uint16_t *from = is_real ? residual_at(row_of(fetched), column) : residual_at(0, 0);
        const uint32_t to = ptx::shared_address(staged_residual());
        ptx::copy_16(to, from, is_real);
        if (!IsHalf)
            ptx::copy_16(to + word_bytes, from + (map.format == FG_FORMAT_FLOAT ? 8 : map.plane_size),
                         is_real && map.format != FG_SCHEME_HALF);
        ptx::copy_commit();
        fetched = after(fetched);
        residual_slot = residual_slot + 1 < residual_slots ? residual_slot + 1 : 0;
    }

    // After the tile's products, once the queue is empty. `barrier` is the name of one for this warpgroup.
    __device__ __forceinline__ void take(const float (&sums)[gemm_columns / 2], QueuedTile taken, int barrier) {
        UNROLLED_FOR (int i = 0; i < pieces; i++)
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                queue[i][c] = sum_at(sums, sums, i % groups, i / groups, c);
        ptx::copy_commit();
        ptx::copy_wait<0>();
        ptx::warpgroup_sync(barrier);
        tile = taken;
        table_offset = table_bytes - table_offset;
        next = fetched = 0;
#pragma unroll 1
        for (int i = 0; !is_gated && call.epilogue.residual.data && i < residual_slots; i++)
            fetch_residual();
    }

    // A tree of branches. With a variable index the queue would leave the registers.
    template <int First = 0, int End = pieces>
    __device__ __forceinline__ void scale_next(const Group &factors, const Group &terms, Group &values) const {
        if constexpr (End - First == 1) {
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                values[c] = ptx::fma_in_place(queue[First][c], factors[c], terms[c]);
        } else if (next < (First + End) / 2) {
            scale_next<First, (First + End) / 2>(factors, terms, values);
        } else {
            scale_next<(First + End) / 2, End>(factors, terms, values);
        }
    }

    __device__ __forceinline__ void activate(Group &values) const {
        const fg_function &activation = call.epilogue.steps.activation;
        auto each = [&](auto function) {
            UNROLLED_FOR (float &value : values)
                value = function(value);
        };
        if (activation.kind == FG_FUNCTION_GELU)
            each(Gelu(FG_FUNCTION_GELU));
        else if (activation.kind == FG_FUNCTION_GELU_TANH)
            each(Gelu(FG_FUNCTION_GELU_TANH));
        else if (activation.kind == FG_FUNCTION_SILU)
            each([](float x) { return silu(x); });
        else if (activation.kind == FG_FUNCTION_RELU)
            each([](float x) { return larger(x, 0); });
        else
            each([&](float x) { return larger(x, activation.a * x); });
    }

    __device__ __forceinline__ void finish_next() {
        const fg_epilogue_call &own = call.epilogue;
        const int group = group_of(next), column = 32 * group + own_column();
        const unsigned row = row_of(next);
        const float *table = stages_table ? reinterpret_cast<const float *>(memory + table_offset) + column
                                                : global_table(row) + tile.first_column + column;
        auto load_row = [&](int index, Group &to) {
            const float4 *from = reinterpret_cast<const float4 *>(
                table + index * (stages_table ? gemm_columns : call.packed.columns.pitch));
            unpack(from[0], from[1], to);
        };
        Group values, factors, terms;
        load_row(FG_ROW_MULTIPLY, factors);
        load_row(FG_ROW_ADD, terms);
        scale_next(factors, terms, values);
        next = after(next);
        if (is_gated && group % 2 == 0) {
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                gated[c] = values[c];
            return;
        }
        if (!is_gated && own.residual.data) {
            Vector<IsHalf> residual;
            ptx::copy_wait<residual_slots - 1>();
            UNROLLED_FOR (int i = 0; i < words; i++)
                residual.words[i] = staged_residual()[i * warpgroup_size];
            load_row(FG_ROW_RESIDUAL, factors);
            residual.unpack_to(own.residual, terms);
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                values[c] = ptx::fma_in_place(terms[c], factors[c], values[c]);
            fetch_residual();
        }
        if (own.steps.activation.kind != FG_FUNCTION_NONE)
            activate(values);
        if (!own.out_is_scaled_first) {
            load_row(FG_ROW_OUT, factors);
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                values[c] *= is_gated ? gated[c] * factors[c] : factors[c];
        }
        const int channel =
            is_gated ? tile.first_column / 2 + group / 2 * 32 + own_column() : tile.first_column + column;
        const bool is_real = row < out.rows && (IsHalf || channel < out.columns);
        Peak peak;
        store_vector<IsHalf>(out.map, row * out.stride + channel, is_real, values, peak);
        if (__builtin_expect(is_real && peak.exceeds(IsHalf ? FG_SCHEME_HALF : out.map.format), false))
            out.flags[row / out.by_pixels] = 1;
    }

    // Finishes up to `count` pieces.
    __device__ __forceinline__ void finish(int count) {
#pragma unroll 1
        for (; count > 0 && next < pieces; count--)
            finish_next();
        __syncwarp();
    }
};
