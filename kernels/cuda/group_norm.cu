// Group norm with its scales, shifts and activation.
//
// A block takes a slab of channels in a chunk of one image's pixels (sizes.h). A thread has eight channels,
// and every so many pixels. Where an image is one chunk, one launch measures and applies, and a slab that
// fits the registers is read only once. Otherwise a first launch leaves each chunk's sums, and a second adds
// them up and applies. The order of each sum follows from the shape alone.

#include "cuda/vectors.cuh"

namespace {

constexpr int thread_count = 256, held_words = 16;

enum class Pass {
    both,
    measure,
    apply
};

struct Problem {
    fg_norm_call call;
    uint8_t *flags;
    int slab, chunks, pixels;
};

// The count times the mean, and the sum of squares.
using Moments = double2;

template <bool IsHalf, Pass Does>
__global__ __launch_bounds__(thread_count, 2) void group_norm(const GRID_CONSTANT Problem p) {
    constexpr int held = IsHalf ? held_words : held_words / 2;
    __shared__ float2 parts[thread_count * group_channels]; // [row][channel]: mean and squared deviations
    __shared__ Moments moments[FG_GROUP_NORM_MAX_SLAB];
    __shared__ float2 statistics[FG_GROUP_NORM_MAX_SLAB]; // for each group: mean and 1 / deviation
    const fg_norm_call &call = p.call;
    const int channels = call.node.out.channels, width = channels / call.node.groups,
              slabs = channels / p.slab;

    // The second launch goes backwards, to begin with what the first has left in the cache.
    const unsigned block = Does == Pass::apply ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    const int first_channel = block % slabs * p.slab, chunk = block / slabs % p.chunks,
              image = block / slabs / p.chunks;
    const int chunk_size = FG_CEIL_DIV(p.pixels, p.chunks),
              pixels = min(chunk_size, p.pixels - chunk * chunk_size);
    const int vectors = p.slab / group_channels, rows = thread_count / vectors, row = threadIdx.x / vectors;
    const int in_slab = threadIdx.x % vectors * group_channels, channel = first_channel + in_slab;
    const int own_pixels = row < rows ? FG_CEIL_DIV(pixels - row, rows) : 0;
    const unsigned first_pixel = image * p.pixels + chunk * chunk_size + row;
    const unsigned in_stride = pixel_stride(call.in, channels), out_stride = pixel_stride(call.out, channels);

    Vector<IsHalf> loaded[held];
    auto load = [&](int first) {
        UNROLLED_FOR (int i = 0; i < held; i++)
            loaded[i].load(call.in, (first_pixel + (first + i) * rows) * in_stride + channel,
                           first + i < own_pixels);
    };
    Moments *const chunk_moments =
        static_cast<Moments *>(call.scratch) + (image * p.chunks * call.node.groups + first_channel / width);
    const bool has_group = threadIdx.x < p.slab / width;
    Moments total = {};
    if constexpr (Does != Pass::apply) {
        Group origin = {}, sums = {}, squares = {}; // sums are relative to the thread's first pixel
#pragma unroll 1
        for (int first = 0; first < own_pixels; first += held) {
            load(first);
            if (first == 0)
                loaded[0].unpack_to(call.in, origin);
            UNROLLED_FOR (int i = 0; i < held; i++)
                if (first + i < own_pixels) {
                    Group values;
                    loaded[i].unpack_to(call.in, values);
                    UNROLLED_FOR (int c = 0; c < group_channels; c++) {
                        const float deviation = values[c] - origin[c];
                        sums[c] += deviation;
                        squares[c] = fmaf(deviation, deviation, squares[c]);
                    }
                }
        }
        const float share = 1.0f / max(own_pixels, 1);
        UNROLLED_FOR (int c = 0; c < group_channels; c++)
            parts[c * thread_count + threadIdx.x] = {fmaf(sums[c], share, origin[c]),
                                                     fmaf(-sums[c] * share, sums[c], squares[c])};
        __syncthreads();

        // All threads share the rows of each channel, and then one thread adds up each group.
        const int sharers = thread_count / p.slab, own = threadIdx.x / sharers;
        if (own < p.slab) {
            Moments sum = {};
            for (int r = threadIdx.x % sharers; r < min(rows, pixels); r += sharers) {
                const float2 part =
                    parts[own % group_channels * thread_count + r * vectors + own / group_channels];
                const double scaled_mean = static_cast<double>(pixels / rows + (r < pixels % rows)) * part.x;
                sum = {sum.x + scaled_mean, sum.y + fma(scaled_mean, double{part.x}, double{part.y})};
            }
            const double unscale = call.in_scales ? inverse_of_scale(call.in_scales[first_channel + own]) : 1;
            moments[threadIdx.x] = {sum.x * unscale, sum.y * unscale * unscale};
        }
        __syncthreads();
        for (int i = 0; has_group && i < width * sharers; i++)
            total = {total.x + moments[threadIdx.x * width * sharers + i].x,
                     total.y + moments[threadIdx.x * width * sharers + i].y};
        if (Does == Pass::measure && has_group)
            chunk_moments[chunk * call.node.groups + threadIdx.x] = total;
    } else {
        load(0);
#pragma unroll 4
        for (int i = 0; has_group && i < p.chunks; i++) {
            const Moments part = chunk_moments[i * call.node.groups + threadIdx.x];
            total = {total.x + part.x, total.y + part.y};
        }
    }
    if constexpr (Does != Pass::measure) {
        if (has_group) {
            const double share = 1 / (static_cast<double>(p.pixels) * width), mean = total.x * share;
            const float variance = total.y * share - mean * mean;
            statistics[threadIdx.x] = {static_cast<float>(mean),
                                       1 / sqrtf((variance < 0 ? 0 : variance) + call.node.norm.epsilon)};
        }
        Group multiply, add, last, scales;
        const float *table = call.table.data + image * call.table.stride + channel;
        load_floats(table + FG_ROW_MULTIPLY * channels, multiply);
        load_floats(table + FG_ROW_ADD * channels, add);
        load_floats(table + FG_ROW_OUT * channels, last);
        if (call.in_scales)
            load_floats(call.in_scales + channel, scales);
        __syncthreads();
        UNROLLED_FOR (int c = 0; c < group_channels; c++) {
            const float2 found = statistics[(in_slab + c) / width];
            multiply[c] *= found.y;
            add[c] = fmaf(-found.x, multiply[c], add[c]);
            multiply[c] *= call.in_scales ? inverse_of_scale(scales[c]) : 1;
        }
        const bool is_silu = call.node.epilogue.activation.kind == FG_FUNCTION_SILU;
        const float slope = fg_slope_of(call.node.epilogue.activation);
        const int last_round = max(own_pixels - 1, 0) / held * held;
        Peak peak;
#pragma unroll 1
        for (int done = 0; done < own_pixels; done += held) {
            const int first =
                Does == Pass::both ? last_round - done : done; // it begins with what is still held
            if (done > 0)
                load(first);
            UNROLLED_FOR (int i = 0; i < held; i++)
                if (first + i < own_pixels) {
                    Group values;
                    loaded[i].unpack_to(call.in, values);
                    UNROLLED_FOR (int c = 0; c < group_channels; c++)
                        values[c] = fmaf(values[c], multiply[c], add[c]);
                    if (is_silu)
                        UNROLLED_FOR (int c = 0; c < group_channels; c++)
                            values[c] = silu(values[c]) * last[c];
                    else
                        UNROLLED_FOR (int c = 0; c < group_channels; c++)
                            values[c] = larger(values[c], slope * values[c]) * last[c];
                    store_vector(call.out, (first_pixel + (first + i) * rows) * out_stride + channel, true,
                                 values, peak);
                }
        }
        if (peak.exceeds(call.out.format))
            p.flags[image] = 1;
    }
}

template <bool IsHalf>
cudaError_t run(const Problem &p, fg_launch launch) {
    const unsigned blocks = launch.count * p.chunks * (p.call.node.out.channels / p.slab);
    if (p.chunks == 1)
        return launch_kernel(group_norm<IsHalf, Pass::both>, blocks, thread_count, 0, launch.stream, p);
    CUDA_TRY(launch_kernel(group_norm<IsHalf, Pass::measure>, blocks, thread_count, 0, launch.stream, p));
    return launch_kernel(group_norm<IsHalf, Pass::apply>, blocks, thread_count, 0, launch.stream, p);
}

} // namespace

cudaError_t fg_cuda_group_norm(const fg_norm_call *call, fg_launch launch) {
    static_assert(FG_GROUP_NORM_MAX_SLAB <= thread_count, "a thread for each channel of a slab");
    const fg_group_norm_blocks blocks = fg_group_norm_blocks_of(&call->node);
    const Problem p = {*call, launch.flags, blocks.slab, blocks.chunks,
                       static_cast<int>(fg_shape_pixels(call->node.out))};
    return call->in.format == FG_SCHEME_HALF ? run<true>(p, launch) : run<false>(p, launch);
}
