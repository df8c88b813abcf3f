// An epilogue that runs beside the products of the next tile.
//
// A thread copies its sums to other registers, and finishes them one *piece* at a time: eight channels of one
// of its two rows. So neither the arithmetic nor the latency of its loads holds up the tensor cores, and the
// code of one piece serves all. It has the table, a residual or a gate, and a slope or a gated unit.
#pragma once

#include "cuda/divisor.cuh"
#include "cuda/vectors.cuh"

// The pixels of all images, in sequence.
struct OutputRows {
    uint8_t *flags;
    unsigned count;
    Divisor by_pixels;
};

__host__ __device__ inline const fg_map &queued_output(const fg_tensor_call &call) {
    return call.packed.columns.is_gated ? call.epilogue.fused_out : call.epilogue.out;
}

// `IsHalf` says that the output and the residual are in `half`.
template <int Columns, bool IsHalf>
struct QueuedEpilogue {
    static constexpr int groups = Columns / 32, pieces = 2 * groups;
    // The registers hold both rows of up to 192 columns. Of a wider block, the first row is finished at once.
    static constexpr int capacity = Columns > 192 ? groups : pieces;

    const fg_tensor_call &call;
    const OutputRows &rows;
    Group queue[capacity] = {};
    Vector<false> other = {}; // the next piece's residual, or the values that its gate multiplies
    unsigned first_row = 0;   // of the queue; the second is 8 further
    int first_column = 0, next = capacity;

    __device__ QueuedEpilogue(const fg_tensor_call &call, const OutputRows &rows) : call(call), rows(rows) {}

    __device__ unsigned row_of(int piece) const {
        return first_row + (piece >= groups ? 8 : 0);
    }

    __device__ int column_of(int piece) const {
        return first_column + 32 * (piece >= groups ? piece - groups : piece);
    }

    __device__ bool exists(unsigned row, int column, const fg_map &map) const {
        return row < rows.count && column < (IsHalf || fg_is_scheme(map.format) ? call.packed.columns.pitch
                                                                                : call.conv.out.channels);
    }

    __device__ int stride_of(const fg_map &map, int channels) const {
        return IsHalf ? map.pitch : pixel_stride(map, channels);
    }

    // Brings a tile's residual into the L2 cache. The four lanes of a row take every fourth line of it.
    __device__ __forceinline__ void prefetch_residual(unsigned row, int block) const {
        const fg_map &map = call.epilogue.residual;
        const int column = block * Columns + threadIdx.x % 4 * 64;
        const bool floats = !IsHalf && map.format == FG_FORMAT_FLOAT;
        UNROLLED_FOR (int down = 0; down <= 8; down += 8) {
            if (!map.data || threadIdx.x % 4 * 64 >= Columns || !exists(row + down, column, map))
                continue;
            const size_t index = (row + down) * stride_of(map, call.conv.out.channels) + column;
            const uint16_t *from = static_cast<const uint16_t *>(map.data) + (floats ? 2 * index : index);
            ptx::prefetch(from);
            if (!IsHalf && map.format != FG_SCHEME_HALF)
                ptx::prefetch(from + (floats ? 64 : map.plane_size));
        }
    }

    __device__ __forceinline__ void load_residual() {
        const fg_map &map = call.epilogue.residual;
        if (map.data)
            reinterpret_cast<Vector<IsHalf> &>(other).load(
                map, row_of(next) * stride_of(map, call.conv.out.channels) + column_of(next),
                next < capacity && exists(row_of(next), column_of(next), map));
    }

    __device__ __forceinline__ const float *table_at(unsigned row, int channel) const {
        const fg_floats &table = call.epilogue.table;
        return table.data + (min(row, rows.count - 1) / rows.by_pixels * table.stride + channel);
    }

    // The queue must be empty. `row` is the first of the thread's two.
    __device__ __forceinline__ void take(const float (&sums)[Columns / 2], unsigned row, int block,
                                         int prefetches) {
        first_column = block * Columns + threadIdx.x % 4 * group_channels;
        if (const int column = first_column + threadIdx.x % warp_size / 4 * 32;
            prefetches && column < min(call.packed.columns.pitch, (block + 1) * Columns)) {
            const float *table = table_at(row, fg_gated_channel(&call.packed.columns, column));
            UNROLLED_FOR (int i = FG_ROW_MULTIPLY; i <= FG_ROW_OUT; i++)
                ptx::prefetch_to_l1(table + i * call.packed.columns.pitch);
        }
        UNROLLED_FOR (int first = 0; first < pieces; first += capacity) {
            if (first > 0)
                finish(capacity);
            UNROLLED_FOR (int i = 0; i < capacity; i++)
                UNROLLED_FOR (int c = 0; c < group_channels; c++)
                    queue[i][c] = sum_at(sums, sums, i % groups, (first + i) / groups, c);
            first_row = row + 8 * (first / groups);
            next = 0;
            load_residual();
        }
    }

    // A tree of branches. With a variable index the queue would leave the registers.
    template <int First = 0, int End = capacity>
    __device__ __forceinline__ void scale_next(const Group &factors, const Group &terms,
                                               Group &values) const {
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
        else if (activation.kind == FG_FUNCTION_LEAKY_RELU)
            each([&](float x) { return larger(x, activation.a * x); });
    }

    __device__ __forceinline__ void finish_next() {
        const fg_epilogue_call &own = call.epilogue;
        const fg_columns &columns = call.packed.columns;
        const unsigned row = row_of(next);
        const int column = column_of(next), channel = fg_gated_channel(&columns, column);
        if (column >= columns.pitch) {
            next++;
            return load_residual();
        }
        const float *table = table_at(row, channel);
        Group values, factors, terms;
        load_floats(table + FG_ROW_MULTIPLY * columns.pitch, factors);
        load_floats(table + FG_ROW_ADD * columns.pitch, terms);
        scale_next(factors, terms, values);
        next++;
        Group &gated = reinterpret_cast<Group &>(other);
        if (columns.is_gated && next % 2) {
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                gated[c] = values[c];
            return;
        }
        if (own.residual.data) {
            load_floats(table + FG_ROW_RESIDUAL * columns.pitch, factors);
            reinterpret_cast<Vector<IsHalf> &>(other).unpack_to(own.residual, terms);
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                values[c] = fmaf(terms[c], factors[c], values[c]);
            load_residual();
        }
        if (!own.out_is_scaled_first)
            load_floats(table + (columns.is_gated ? FG_ROW_FUSED_MULTIPLY : FG_ROW_OUT) * columns.pitch,
                        factors);
        activate(values);
        if (columns.is_gated)
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                values[c] *= gated[c];
        if (!own.out_is_scaled_first)
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                values[c] *= factors[c];
        const fg_map &map = queued_output(call);
        const bool is_real = exists(row, column, map);
        Peak peak;
        store_vector<IsHalf>(map,
                             row * stride_of(map, call.conv.out.channels >> columns.is_gated) + channel -
                                 columns.first_gate,
                             is_real, values, peak);
        if (is_real && peak.exceeds(IsHalf ? FG_SCHEME_HALF : map.format))
            rows.flags[row / rows.by_pixels] = 1;
    }

    // Finishes up to `count` pieces.
    __device__ __forceinline__ void finish(int count) {
#pragma unroll 1
        for (; count > 0 && next < capacity; count--)
            finish_next();
        __syncwarp();
    }
};
