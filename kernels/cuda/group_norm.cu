// Group norm with its scales, shifts and activation.
//
// A block takes a slab of channels in a chunk of one image's pixels (sizes.h). A thread has eight channels,
// and every so many pixels. Where an image is one chunk, one launch measures and applies, and a slab that
// fits the registers is read only once. A larger image takes three: one leaves each chunk's sums, one turns
// them into a factor and a term for each channel, and one applies those at the memory's rate. Where the
// convolution before has left moments, the first reads only those.
// The order of each sum follows from the shape alone.

#include "cuda/divisor.cuh"
#include "cuda/vectors.cuh"

namespace {

constexpr int thread_count = 256, held_words = 16, max_grid_images = 65535;

// Moments are sums in float32, which lose the variance of a group whose mean is far from zero. An image with
// a squared mean of more than this many variances is flagged; the next program measures it apart.
constexpr float max_squared_offset = 256;

struct Problem {
    fg_norm_call call;
    uint8_t *flags;
    float *lines; // of an image with several chunks: [image][factor or term][channel]
    int first_image, slab, width, pixels, chunks, chunk_pixels;
    int rows, sharers; // the threads for each eight channels, and for each one
    Divisor by_vectors, by_pixel_vectors, by_rows, by_sharers, by_width;
    double share; // of one value in its group
};

// The sum of some values, and that of their squares.
using Moments = double2;

__device__ Moments *chunk_moments(const Problem &p, int image, int chunk) {
    return static_cast<Moments *>(p.call.scratch) + (image * p.chunks + chunk) * p.call.node.groups;
}

__device__ const float *table_row(const Problem &p, int image, int row) {
    return p.call.table.data + image * p.call.table.stride + row * p.call.node.out.channels;
}

__device__ float unscale_of(const Problem &p, int channel) {
    return p.call.in_scales ? inverse_of_scale(__ldg(p.call.in_scales + channel)) : 1;
}

// Turns a channel's scale and shift of normalised values into the factor and the term of its stored ones.
__device__ void fold_moments(const Problem &p, int image, Moments total, float unscale, float &factor,
                             float &term) {
    const float epsilon = p.call.node.norm.epsilon;
    const double mean = total.x * p.share;
    const float variance = total.y * p.share - mean * mean;
    if (p.call.moments && mean * mean > max_squared_offset * (variance + epsilon))
        p.flags[image] = 1;
    factor /= sqrtf((variance < 0 ? 0 : variance) + epsilon);
    term = fmaf(-static_cast<float>(mean), factor, term);
    factor *= unscale;
}

// `line` has the factors, the terms and the output's scales. `IsHalf` says that both maps are in `half`. Each
// choice is a template parameter, because a thread's unrolled code must fit the instruction cache.
template <bool IsHalf, bool IsSilu>
__device__ __forceinline__ void store_normalised(const fg_norm_call &call, const Vector<IsHalf> &loaded,
                                                 const Group (&line)[3], unsigned index, Peak &peak) {
    const float slope = fg_slope_of(call.node.epilogue.activation);
    Group values;
    loaded.unpack_to(call.in, values);
    UNROLLED_FOR (int c = 0; c < group_channels; c++) {
        const float x = fmaf(values[c], line[0][c], line[1][c]);
        values[c] = (!IsSilu ? larger(x, slope * x) : IsHalf ? quick_silu(x) : silu(x)) * line[2][c];
    }
    store_vector<IsHalf>(call.out, index, true, values, peak);
}

// Unless it `Applies`, it leaves its chunk's sums.
template <bool IsHalf, bool IsSilu, bool Applies>
__global__ __launch_bounds__(thread_count, 2) void group_norm(const GRID_CONSTANT Problem p) {
    constexpr int held = IsHalf ? held_words : held_words / 2;
    __shared__ float2 parts[group_channels][thread_count + 1]; // each thread's means and squared deviations
    __shared__ Moments moments[thread_count];
    __shared__ __align__(
        16) float lines[3][FG_GROUP_NORM_MAX_SLAB]; // each channel's factor, term and last factor
    const fg_norm_call &call = p.call;
    const int channels = call.node.out.channels, width = p.width;
    const int first_channel = blockIdx.x * p.slab, chunk = blockIdx.y, image = p.first_image + blockIdx.z;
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
    if (Applies && has_channel) {
        lines[0][threadIdx.x] = __ldg(table_row(p, image, FG_ROW_MULTIPLY) + own_channel);
        lines[1][threadIdx.x] = __ldg(table_row(p, image, FG_ROW_ADD) + own_channel);
        lines[2][threadIdx.x] = __ldg(table_row(p, image, FG_ROW_OUT) + own_channel);
    }
    const int summed = threadIdx.x / p.by_sharers; // all threads share the rows of the channels
    const float unscale = unscale_of(p, own_channel),
                summed_unscale = unscale_of(p, first_channel + min(summed, p.slab - 1));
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
    Moments total = {};
    const Moments *of_group = moments + (own_group * width - first_channel) * p.sharers;
#pragma unroll 8
    for (int i = 0; has_channel && i < width * p.sharers; i++)
        total = {total.x + of_group[i].x, total.y + of_group[i].y};
    if (!Applies) {
        if (has_channel && own_channel == own_group * width)
            chunk_moments(p, image, chunk)[own_group] = total;
        return;
    }
    if (has_channel)
        fold_moments(p, image, total, unscale, lines[0][threadIdx.x], lines[1][threadIdx.x]);
    __syncthreads();
    Group line[3];
    UNROLLED_FOR (int i = 0; i < 3; i++) {
        const float4 *from = reinterpret_cast<const float4 *>(lines[i] + in_slab);
        unpack(from[0], from[1], line[i]);
    }
    const int last_round = max(own_pixels - 1, 0) / held * held;
    Peak peak;
#pragma unroll 1
    for (int done = 0; done < own_pixels; done += held) {
        const int first = last_round - done; // it begins with what is still held
        const unsigned start = (first_pixel + first * rows) * out_stride + first_channel + in_slab;
        if (done > 0)
            load(first);
        UNROLLED_FOR (int i = 0; i < held; i++) {
            if (first + i >= own_pixels)
                break;
            store_normalised<IsHalf, IsSilu>(call, loaded[i], line, start + i * rows * out_stride, peak);
        }
    }
    if (peak.exceeds(call.out.format))
        p.flags[image] = 1;
}

// A chunk's sums from moments. A thread has four channels, and every so many of the warps that left them.
__global__ __launch_bounds__(thread_count) void add_moments(const GRID_CONSTANT Problem p) {
    __shared__ Moments parts[thread_count];
    const int units = p.call.node.out.channels / FG_MOMENT_CHANNELS;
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
    chunk_moments(p, image, blockIdx.y)[blockIdx.x * slab_groups + threadIdx.x] = sum;
}

__global__ void make_lines(const GRID_CONSTANT Problem p) {
    const int channels = p.call.node.out.channels, channel = item_index(), image = p.first_image + blockIdx.y;
    if (channel >= channels)
        return;
    Moments total = {};
#pragma unroll 8
    for (int chunk = 0; chunk < p.chunks; chunk++) {
        const Moments part = chunk_moments(p, image, chunk)[channel / p.by_width];
        total = {total.x + part.x, total.y + part.y};
    }
    float factor = table_row(p, image, FG_ROW_MULTIPLY)[channel],
          term = table_row(p, image, FG_ROW_ADD)[channel];
    fold_moments(p, image, total, unscale_of(p, channel), factor, term);
    p.lines[2 * image * channels + channel] = factor;
    p.lines[(2 * image + 1) * channels + channel] = term;
}

// Many short blocks, which pass over the map in its order, keep the memory busier than few long ones.
template <bool IsHalf>
constexpr int applied_pixels = IsHalf ? 4 : 2;

template <bool IsHalf, bool IsSilu>
__global__ void apply_lines(const GRID_CONSTANT Problem p) {
    const fg_norm_call &call = p.call;
    const int channels = call.node.out.channels, image = p.first_image + blockIdx.y,
              run = item_index() / p.by_pixel_vectors, first = run * applied_pixels<IsHalf>;
    const int channel = item_index() * group_channels - run * channels;
    auto index_in = [&](const fg_map &map, unsigned i) {
        return (image * p.pixels + first + i) * pixel_stride(map, channels) + channel;
    };
    Vector<IsHalf> loaded[applied_pixels<IsHalf>];
    UNROLLED_FOR (int i = 0; i < FG_LENGTH(loaded); i++)
        loaded[i].load(call.in, index_in(call.in, i), first + i < p.pixels);
    Group line[3];
    load_floats(p.lines + 2 * image * channels + channel, line[0]);
    load_floats(p.lines + (2 * image + 1) * channels + channel, line[1]);
    load_floats(table_row(p, image, FG_ROW_OUT) + channel, line[2]);
    Peak peak;
    UNROLLED_FOR (int i = 0; i < FG_LENGTH(loaded); i++)
        if (first + i < p.pixels)
            store_normalised<IsHalf, IsSilu>(call, loaded[i], line, index_in(call.out, i), peak);
    if (peak.exceeds(call.out.format))
        p.flags[image] = 1;
}

template <bool IsHalf, bool IsSilu>
cudaError_t run(const Problem &p, int images, cudaStream_t stream) {
    const int channels = p.call.node.out.channels;
    const dim3 blocks(channels / p.slab, p.chunks, images);
    if (p.chunks == 1)
        return launch_kernel(group_norm<IsHalf, IsSilu, true>, blocks, thread_count, 0, stream, p);
    CUDA_TRY(launch_kernel(p.call.moments ? add_moments : group_norm<IsHalf, false, false>, blocks,
                           thread_count, 0, stream, p));
    CUDA_TRY(launch_kernel(make_lines, dim3(item_blocks(channels), images), item_threads, 0, stream, p));
    const int items = FG_CEIL_DIV(p.pixels, applied_pixels<IsHalf>) * (channels / group_channels);
    return launch_kernel(apply_lines<IsHalf, IsSilu>, dim3(item_blocks(items), images), item_threads, 0,
                         stream, p);
}

} // namespace

cudaError_t fg_cuda_group_norm(const fg_norm_call *call, fg_launch launch) {
    static_assert(FG_GROUP_NORM_MAX_SLAB <= thread_count, "a thread for each channel of a slab");
    const fg_group_norm_blocks blocks = fg_group_norm_blocks_of(&call->node);
    Problem p = {};
    p.call = *call;
    p.flags = launch.flags;
    p.lines = reinterpret_cast<float *>(static_cast<Moments *>(call->scratch) +
                                        launch.count * blocks.chunks * call->node.groups);
    p.slab = blocks.slab;
    p.chunks = blocks.chunks;
    p.width = call->node.out.channels / call->node.groups;
    p.pixels = static_cast<int>(fg_shape_pixels(call->node.out));
    p.chunk_pixels = FG_CEIL_DIV(p.pixels, blocks.chunks);
    p.rows = thread_count / (p.slab / group_channels);
    p.sharers = thread_count / p.slab;
    p.by_vectors = Divisor::of(p.slab / group_channels);
    p.by_pixel_vectors = Divisor::of(call->node.out.channels / group_channels);
    p.by_rows = Divisor::of(p.rows);
    p.by_sharers = Divisor::of(p.sharers);
    p.by_width = Divisor::of(p.width);
    p.share = 1 / (static_cast<double>(p.pixels) * p.width);
    const bool is_half = call->in.format == FG_SCHEME_HALF && call->out.format == FG_SCHEME_HALF;
    const bool is_silu = call->node.epilogue.activation.kind == FG_FUNCTION_SILU;
    auto start = is_half ? (is_silu ? run<true, true> : run<true, false>)
                         : (is_silu ? run<false, true> : run<false, false>);
    for (; p.first_image < launch.count; p.first_image += max_grid_images)
        CUDA_TRY(start(p, FG_MIN(launch.count - p.first_image, max_grid_images), launch.stream));
    return cudaSuccess;
}
