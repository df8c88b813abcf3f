// Layer norm and RMS norm with their scales and shifts, in one read and one write of the map.
//
// A warp, or for few channels a part of one, holds a pixel in its registers: lane l has the groups of eight
// channels l, l + lanes and so on. A block's pixels have the same row of the table, which it keeps in shared
// memory. The order of each sum follows from the channels alone.

#include "cuda/vectors.cuh"

namespace {

constexpr int thread_count = 256, block_turns = 4;

static_assert(thread_count == warp_size * group_channels, "a thread fills one channel of each group's turn");

enum {
    unscale_row,
    multiply_row,
    add_row,
    row_count
};

struct Problem {
    fg_norm_call call;
    uint8_t *flags;
    int lanes;                  // for each pixel
    int run_pixels, run_blocks; // a run is one image's pixels if the table differs, and else those of all
};

__device__ float sum_over_lanes(float value, int lanes) {
    for (int distance = lanes / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(whole_warp, value, distance);
    return value;
}

template <bool IsHalf, int Groups>
__global__ __launch_bounds__(thread_count, Groups <= 3   ? 3
                                           : Groups <= 5 ? 2
                                                         : 1) void layer_norm(const GRID_CONSTANT Problem p) {
    __shared__ float4
        rows[row_count][2][Groups * warp_size]; // the halves of each group lie apart, to use all banks
    const fg_norm_call &call = p.call;
    const int channels = call.node.out.channels, pitch = fg_pitch(channels), run = blockIdx.x / p.run_blocks;
    const float *table = call.table.data + run * call.table.stride;
    const int lanes = Groups > 1 ? warp_size : p.lanes, lane = threadIdx.x % lanes,
              at_once = thread_count / lanes;
    auto channel_of = [&](int group) { return (group * lanes + lane) * group_channels; };
    auto in_run_at = [&](int turn) {
        return (blockIdx.x % p.run_blocks * block_turns + turn) * at_once + threadIdx.x / lanes;
    };
    Vector<IsHalf> loaded[Groups];
    auto load = [&](int turn) {
        const unsigned pixel = run * p.run_pixels + in_run_at(turn);
        UNROLLED_FOR (int g = 0; g < Groups; g++)
            loaded[g].load(call.in, pixel * pixel_stride(call.in, channels) + channel_of(g),
                           in_run_at(turn) < p.run_pixels && channel_of(g) < channels);
    };
    load(0);
    UNROLLED_FOR (int g = 0; g < Groups; g++) {
        const int c = g * thread_count + threadIdx.x;
        auto at = [&](int row) -> float & {
            return reinterpret_cast<float *>(&rows[row][c / 4 % 2][c / 8])[c % 4];
        };
        auto from_table = [&](int row) {
            return c < channels ? table[row * pitch + c] * table[FG_ROW_OUT * pitch + c] : 0;
        };
        at(unscale_row) = c < channels && call.in_scales ? inverse_of_scale(call.in_scales[c]) : 1;
        at(multiply_row) = from_table(FG_ROW_MULTIPLY);
        at(add_row) = from_table(FG_ROW_ADD);
    }
    __syncthreads();

    const int stored_channels = fg_is_scheme(call.out.format) ? pitch : channels;
    auto row_at = [&](int row, int group, Group &to) {
        unpack(rows[row][0][group * lanes + lane], rows[row][1][group * lanes + lane], to);
    };
#pragma unroll 1
    for (int turn = 0; turn < block_turns; turn++) {
        const unsigned pixel = run * p.run_pixels + in_run_at(turn);
        const bool real = in_run_at(turn) < p.run_pixels;
        Group values[Groups], first, second;
        float sum = 0, squares = 0;
        UNROLLED_FOR (int g = 0; g < Groups; g++) {
            loaded[g].unpack_to(call.in, values[g]);
            row_at(unscale_row, g, first);
            float part = 0;
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                part += values[g][c] *= first[c];
            sum += part;
        }
        if (turn + 1 < block_turns)
            load(turn + 1);
        const float mean = call.node.norm.is_rms ? 0 : sum_over_lanes(sum, lanes) / channels;
        UNROLLED_FOR (int g = 0; g < Groups; g++) {
            float part = 0;
            UNROLLED_FOR (float &value : values[g]) {
                value -= mean;
                part = fmaf(value, value, part);
            }
            squares += channel_of(g) < channels ? part : 0;
        }
        const float scale = 1 / sqrtf(sum_over_lanes(squares, lanes) / channels + call.node.norm.epsilon);
        Peak peak;
        UNROLLED_FOR (int g = 0; g < Groups; g++) {
            row_at(multiply_row, g, first);
            row_at(add_row, g, second);
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                values[g][c] = fmaf(values[g][c] * scale, first[c], second[c]);
            store_vector<IsHalf>(call.out, pixel * pixel_stride(call.out, channels) + channel_of(g),
                                 real && channel_of(g) < stored_channels, values[g], peak);
        }
        if (real && peak.exceeds(call.out.format))
            flag_pixel(p.flags, pixel, fg_shape_pixels(call.node.out));
    }
}

template <bool IsHalf>
auto kernel_for(int groups) {
    static_assert(FG_LAYER_NORM_MAX_CHANNELS == 12 * warp_size * group_channels,
                  "the widest kernel holds them");
    return groups <= 1   ? layer_norm<IsHalf, 1>
           : groups <= 2 ? layer_norm<IsHalf, 2>
           : groups <= 3 ? layer_norm<IsHalf, 3>
           : groups <= 4 ? layer_norm<IsHalf, 4>
           : groups <= 5 ? layer_norm<IsHalf, 5>
           : groups <= 8 ? layer_norm<IsHalf, 8>
                         : layer_norm<IsHalf, 12>;
}

} // namespace

cudaError_t fg_cuda_layer_norm(const fg_norm_call *call, fg_launch launch) {
    const int vectors = fg_pitch(call->node.out.channels) / group_channels,
              groups = FG_CEIL_DIV(vectors, warp_size);
    const int runs = call->table.stride ? launch.count : 1;
    Problem p = {*call, launch.flags, warp_size,
                 static_cast<int>(fg_shape_pixels(call->node.out)) * (launch.count / runs), 0};
    while (p.lanes / 2 >= vectors)
        p.lanes /= 2;
    p.run_blocks = FG_CEIL_DIV(p.run_pixels, block_turns * thread_count / p.lanes);
    return launch_kernel(call->in.format == FG_SCHEME_HALF && call->out.format == FG_SCHEME_HALF
                             ? kernel_for<true>(groups)
                             : kernel_for<false>(groups),
                         runs * p.run_blocks, thread_count, 0, launch.stream, p);
}
