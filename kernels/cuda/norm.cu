// The statistics of any group norm, which the full epilogue then applies. group_norm.cu is quicker for most.
//
// First each thread finds the mean and the squared deviations of eight channels over a part of the pixels.
// Then the parts of a group are combined in float64. The parts follow from the shape alone, and so does the
// order of every sum.

#include "cuda/epilogue.cuh"

namespace {

struct Problem {
    fg_map in;
    fg_scales scales;
    float2 *statistics, *parts; // the parts are [image][part][pitch]
    int count, pixels, channels, groups, part_count;
    float epsilon;
};

// Part p has the pixels p, p + part_count and so on. Sums are relative to the first of them.
__global__ void measure_parts(const GRID_CONSTANT Problem p) {
    const int pitch = fg_pitch(p.channels), groups = pitch / group_channels;
    const int channel = item_index() % groups * group_channels, part = item_index() / groups % p.part_count;
    const int image = item_index() / groups / p.part_count;
    if (image >= p.count)
        return;
    Group first[1], sums = {}, squares = {};
    load_groups(p.in, p.channels, {image * p.pixels + part}, channel, first);
    for (int pixel = part; pixel < p.pixels; pixel += site_count * p.part_count) {
        int pixels[site_count];
        UNROLLED_FOR (int i = 0; i < site_count; i++)
            pixels[i] =
                image * p.pixels + (pixel + i * p.part_count < p.pixels ? pixel + i * p.part_count : part);
        Groups values;
        load_groups(p.in, p.channels, pixels, channel, values);
        UNROLLED_FOR (const Group &group : values)
            UNROLLED_FOR (int c = 0; c < group_channels; c++) {
                const float deviation = group[c] - first[0][c];
                sums[c] += deviation;
                squares[c] = fmaf(deviation, deviation, squares[c]);
            }
    }
    const float share = 1.0f / FG_CEIL_DIV(p.pixels - part, p.part_count);
    float2 *to = p.parts + (static_cast<size_t>(image) * p.part_count + part) * pitch + channel;
    UNROLLED_FOR (int c = 0; c < group_channels; c++)
        to[c] = {fmaf(sums[c], share, first[0][c]), squares[c] - sums[c] * sums[c] * share};
}

template <int Lanes>
__global__ void combine_parts(const GRID_CONSTANT Problem p) {
    const size_t index = (static_cast<size_t>(blockIdx.x) * item_threads + threadIdx.x) / Lanes;
    const int image = index / p.groups, width = p.channels / p.groups;
    if (image >= p.count)
        return;
    double sum = 0, squares = 0;
    for (int i = threadIdx.x % Lanes; i < p.part_count * width; i += Lanes) {
        const int part = i / width, channel = index % p.groups * width + i % width;
        const float2 found =
            p.parts[(static_cast<size_t>(image) * p.part_count + part) * fg_pitch(p.channels) + channel];
        const float unscale = p.scales.scales ? 1 / p.scales.scales[channel] : 1;
        const double mean = found.x * unscale, pixels = FG_CEIL_DIV(p.pixels - part, p.part_count);
        sum += pixels * mean;
        squares += static_cast<double>(found.y * unscale) * unscale + pixels * mean * mean;
    }
    for (int distance = Lanes / 2; distance > 0; distance /= 2) {
        sum += __shfl_xor_sync(whole_warp, sum, distance);
        squares += __shfl_xor_sync(whole_warp, squares, distance);
    }
    const double share = 1 / (static_cast<double>(p.pixels) * width), mean = sum * share;
    const float variance = squares * share - mean * mean;
    if (threadIdx.x % Lanes == 0)
        p.statistics[index] = {static_cast<float>(mean),
                               1 / sqrtf((variance < 0 ? 0 : variance) + p.epsilon)};
}

} // namespace

cudaError_t fg_cuda_norm_statistics(const fg_node *node, fg_map in, fg_scales scales, void *scratch,
                                    fg_launch launch) {
    const size_t groups = static_cast<size_t>(launch.count) * node->groups;
    float2 *statistics = static_cast<float2 *>(scratch);
    const Problem p = {in,
                       scales,
                       statistics,
                       statistics + groups,
                       launch.count,
                       static_cast<int>(fg_shape_pixels(node->in)),
                       node->in.channels,
                       node->groups,
                       fg_norm_parts(node),
                       node->norm.epsilon};
    const size_t threads =
        static_cast<size_t>(p.count) * p.part_count * (fg_pitch(p.channels) / group_channels);
    CUDA_TRY(launch_kernel(measure_parts, item_blocks(threads), item_threads, 0, launch.stream, p));
    if (p.part_count * (p.channels / p.groups) <= warp_size)
        return launch_kernel(combine_parts<1>, item_blocks(groups), item_threads, 0, launch.stream, p);
    return launch_kernel(combine_parts<warp_size>, item_blocks(groups * warp_size), item_threads, 0,
                         launch.stream, p);
}
