// Group norm with its scales, shifts and activation.
//
// A block takes a slab of channels in a chunk of one image's pixels (sizes.h). A thread has eight channels,
// and every so many pixels. Where an image is one chunk, one launch measures and applies, and a slab that
// fits the registers is read only once. Otherwise a first launch leaves each chunk's sums, and a second adds
// them up and applies. Where the convolution before has left moments, the first launch reads only those.
// The order of each sum follows from the shape alone.

#include "cuda/divisor.cuh"
#include "cuda/vectors.cuh"

namespace {

constexpr int thread_count = 256, held_words = 16, max_grid_images = 65535;

// Moments are sums in float32, which lose the variance of a group whose mean is far from zero. An image with
// a squared mean of more than this many variances is flagged; the next program measures it apart.
constexpr float max_squared_offset = 256;

enum class Pass {
    both,
    measure,
    apply
};

struct Problem {
    fg_norm_call call;
    uint8_t *flags;
    int first_image, slab, width, pixels, chunk_pixels;
    int rows, sharers; // the threads for each eight channels, and for each one
    Divisor by_vectors, by_rows, by_sharers, by_width;
    double share; // of one value in its group
};

// The sum of some values, and that of their squares.
using Moments = double2;

// `IsHalf` says that both maps are in `half`. Each choice is a template parameter, because a thread's code
// for all that it holds must fit the instruction cache.
template <bool IsHalf, bool IsSilu, Pass Does>
__global__ __launch_bounds__(thread_count, 2) void group_norm(const GRID_CONSTANT Problem p) {
    constexpr int held = IsHalf ? held_words : held_words / 2;
    __shared__ float2 parts[group_channels][thread_count + 1]; // each thread's means and squared deviations
    __shared__ Moments moments[thread_count];
    __shared__ __align__(
        16) float lines[3][FG_GROUP_NORM_MAX_SLAB]; // each channel's factor, term and last factor
    const fg_norm_call &call = p.call;
    const int channels = call.node.out.channels, groups = call.node.groups, width = p.width;

    // The second launch goes backwards, to begin with what the first has left in the cache.
    const bool backwards = Does == Pass::apply;
    const int first_channel = blockIdx.x * p.slab,
              chunk = backwards ? gridDim.y - 1 - blockIdx.y : blockIdx.y;
    const int image = p.first_image + (backwards ? gridDim.z - 1 - blockIdx.z : blockIdx.z);
    const int pixels = min(p.chunk_pixels, p.pixels - chunk * p.chunk_pixels);
    const int vectors = p.slab / group_channels, rows = p.rows, row = threadIdx.x / p.by_vectors;
    const int in_slab = (threadIdx.x - row * vectors) * group_channels;
    const int fewest = pixels / p.by_rows, longer_rows = pixels - fewest * rows;
    const int own_pixels = row < rows ? fewest + (row < longer_rows) : 0;
    const unsigned first_pixel = image * p.pixels + chunk * p.chunk_pixels + row;
    const unsigned in_stride = pixel_stride(call.in, channels), out_stride = pixel_stride(call.out, channels);

    Vector<IsHalf> loaded[held];
    auto load = [&](int first) {
        const unsigned start = (first_pixel + first * rows) * in_stride + first_channel + in_slab;
        UNROLLED_FOR (int i = 0; i < held; i++)
            loaded[i].load(call.in, start + i * rows * in_stride, first + i < own_pixels);
    };
    load(0);

    // Each of the first threads works out one channel's line.
    const bool has_channel = threadIdx.x < p.slab;
    const int own_channel = first_channel + min(threadIdx.x, p.slab - 1),
              own_group = own_channel / p.by_width;
    auto unscale_of = [&](int channel) {
        return call.in_scales ? inverse_of_scale(__ldg(call.in_scales + channel)) : 1;
    };
    const float *table = call.table.data + image * call.table.stride + own_channel;
    if (Does != Pass::measure && has_channel) {
        lines[0][threadIdx.x] = __ldg(table + FG_ROW_MULTIPLY * channels);
        lines[1][threadIdx.x] = __ldg(table + FG_ROW_ADD * channels);
        lines[2][threadIdx.x] = __ldg(table + FG_ROW_OUT * channels);
    }
    const int summed = threadIdx.x / p.by_sharers; // all threads share the rows of the channels
    const float unscale = unscale_of(own_channel),
                summed_unscale = unscale_of(first_channel + min(summed, p.slab - 1));
    Moments *const chunk_moments =
        static_cast<Moments *>(call.scratch) + (image * gridDim.y * groups + own_group);
    Moments total = {};
    if constexpr (Does != Pass::apply) {
        Group origin, sums = {}, squares = {}; // sums are relative to the thread's first pixel
        loaded[0].unpack_to(call.in, origin);
#pragma unroll 1
        for (int first = 0; first < own_pixels; first += held) {
            if (first > 0)
                load(first);
            UNROLLED_FOR (int i = 0; i < held; i++) {
                if (first + i >= own_pixels)
                    break;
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
            parts[c][threadIdx.x] = {fmaf(sums[c], share, origin[c]),
                                     fmaf(-sums[c] * share, sums[c], squares[c])};
        __syncthreads();

        if (summed < p.slab) {
            const double counts[] = {static_cast<double>(fewest), fewest + 1.0};
            Moments sum = {};
#pragma unroll 4
            for (int r = threadIdx.x - summed * p.sharers; r < rows; r += p.sharers) {
                const float2 part = parts[summed % group_channels][r * vectors + summed / group_channels];
                const double mean = part.x, weighted = (r < longer_rows ? counts[1] : counts[0]) * mean;
                sum = {sum.x + weighted, sum.y + fma(weighted, mean, double{part.y})};
            }
            moments[threadIdx.x] = {sum.x * summed_unscale, sum.y * summed_unscale * summed_unscale};
        }
        __syncthreads();
        const Moments *of_group = moments + (own_group * width - first_channel) * p.sharers;
#pragma unroll 8
        for (int i = 0; has_channel && i < width * p.sharers; i++)
            total = {total.x + of_group[i].x, total.y + of_group[i].y};
        if (Does == Pass::measure && has_channel && own_channel == own_group * width)
            chunk_moments[chunk * groups] = total;
    } else if (has_channel) {
#pragma unroll 8
        for (int i = 0; i < gridDim.y; i++)
            total = {total.x + chunk_moments[i * groups].x, total.y + chunk_moments[i * groups].y};
    }
    if constexpr (Does != Pass::measure) {
        if (has_channel) {
            const double mean = total.x * p.share;
            const float variance = total.y * p.share - mean * mean;
            if (call.moments && mean * mean > max_squared_offset * (variance + call.node.norm.epsilon))
                p.flags[image] = 1;
            const float factor =
                lines[0][threadIdx.x] / sqrtf((variance < 0 ? 0 : variance) + call.node.norm.epsilon);
            lines[0][threadIdx.x] = factor * unscale;
            lines[1][threadIdx.x] = fmaf(-static_cast<float>(mean), factor, lines[1][threadIdx.x]);
        }
        __syncthreads();
        Group line[3];
        UNROLLED_FOR (int i = 0; i < 3; i++) {
            const float4 *from = reinterpret_cast<const float4 *>(lines[i] + in_slab);
            unpack(from[0], from[1], line[i]);
        }
        const float slope = fg_slope_of(call.node.epilogue.activation);
        const int last_round = max(own_pixels - 1, 0) / held * held;
        Peak peak;
#pragma unroll 1
        for (int done = 0; done < own_pixels; done += held) {
            const int first =
                Does == Pass::both ? last_round - done : done; // it begins with what is still held
            const unsigned start = (first_pixel + first * rows) * out_stride + first_channel + in_slab;
            if (done > 0)
                load(first);
            UNROLLED_FOR (int i = 0; i < held; i++) {
                if (first + i >= own_pixels)
                    break;
                Group values;
                loaded[i].unpack_to(call.in, values);
                UNROLLED_FOR (int c = 0; c < group_channels; c++) {
                    const float x = fmaf(values[c], line[0][c], line[1][c]);
                    values[c] = (!IsSilu  ? larger(x, slope * x)
                                 : IsHalf ? quick_silu(x)
                                          : silu(x)) *
                                line[2][c];
                }
                store_vector<IsHalf>(call.out, start + i * rows * out_stride, true, values, peak);
            }
        }
        if (peak.exceeds(call.out.format))
            p.flags[image] = 1;
    }
}

// Pass::measure from moments. A thread has four channels, and every so many of the warps that left them.
__global__ __launch_bounds__(thread_count) void add_moments(const GRID_CONSTANT Problem p) {
    __shared__ Moments parts[thread_count];
    const int groups = p.call.node.groups, units = p.call.node.out.channels / FG_MOMENT_CHANNELS;
    const int image = p.first_image + blockIdx.z, rows = p.pixels / FG_MOMENT_PIXELS;
    const int slab_units = p.slab / FG_MOMENT_CHANNELS, sharers = thread_count / slab_units,
              sharer = threadIdx.x / slab_units;
    const float2 *from = p.call.moments + static_cast<size_t>(image) * rows * units +
                         blockIdx.x * slab_units + threadIdx.x % slab_units;
    Moments sum = {};
#pragma unroll 4
    for (int row = blockIdx.y * sharers + sharer; sharer < sharers && row < rows;
         row += gridDim.y * sharers) {
        const float2 part = __ldg(from + row * units);
        sum = {sum.x + part.x, sum.y + part.y};
    }
    parts[threadIdx.x] = sum;
    __syncthreads();
    const int slab_groups = p.slab / p.width, group_units = p.width / FG_MOMENT_CHANNELS;
    if (threadIdx.x >= slab_groups)
        return;
    sum = {};
    for (int i = 0; i < sharers; i++)
        for (int unit = 0; unit < group_units; unit++) {
            const Moments part = parts[i * slab_units + threadIdx.x * group_units + unit];
            sum = {sum.x + part.x, sum.y + part.y};
        }
    static_cast<Moments *>(
        p.call.scratch)[(image * gridDim.y + blockIdx.y) * groups + blockIdx.x * slab_groups + threadIdx.x] =
        sum;
}

template <bool IsHalf, bool IsSilu>
cudaError_t run(const Problem &p, dim3 blocks, cudaStream_t stream) {
    if (blocks.y == 1)
        return launch_kernel(group_norm<IsHalf, IsSilu, Pass::both>, blocks, thread_count, 0, stream, p);
    CUDA_TRY(launch_kernel(p.call.moments ? add_moments : group_norm<IsHalf, false, Pass::measure>, blocks,
                           thread_count, 0, stream, p));
    return launch_kernel(group_norm<IsHalf, IsSilu, Pass::apply>, blocks, thread_count, 0, stream, p);
}

} // namespace

cudaError_t fg_cuda_group_norm(const fg_norm_call *call, fg_launch launch) {
    static_assert(FG_GROUP_NORM_MAX_SLAB <= thread_count, "a thread for each channel of a slab");
    const fg_group_norm_blocks blocks = fg_group_norm_blocks_of(&call->node);
    Problem p = {};
    p.call = *call;
    p.flags = launch.flags;
    p.slab = blocks.slab;
    p.width = call->node.out.channels / call->node.groups;
    p.pixels = static_cast<int>(fg_shape_pixels(call->node.out));
    p.chunk_pixels = FG_CEIL_DIV(p.pixels, blocks.chunks);
    p.rows = thread_count / (p.slab / group_channels);
    p.sharers = thread_count / p.slab;
    p.by_vectors = Divisor::of(p.slab / group_channels);
    p.by_rows = Divisor::of(p.rows);
    p.by_sharers = Divisor::of(p.sharers);
    p.by_width = Divisor::of(p.width);
    p.share = 1 / (static_cast<double>(p.pixels) * p.width);
    const bool is_half = call->in.format == FG_SCHEME_HALF && call->out.format == FG_SCHEME_HALF;
    const bool is_silu = call->node.epilogue.activation.kind == FG_FUNCTION_SILU;
    auto start = is_half ? (is_silu ? run<true, true> : run<true, false>)
                         : (is_silu ? run<false, true> : run<false, false>);
    for (; p.first_image < launch.count; p.first_image += max_grid_images)
        CUDA_TRY(start(p,
                       dim3(call->node.out.channels / p.slab, blocks.chunks,
                            FG_MIN(launch.count - p.first_image, max_grid_images)),
                       launch.stream));
    return cudaSuccess;
}
