// What runs once per model: finding scales, packing weights, and comparing the probe's images.
//
// Both kinds of scale come from the largest magnitude in each column of a matrix. That is found in two steps:
// FG_MEASURE_PARTS blocks take a share of the rows each, and one thread per column combines them.

#include "cuda/launch.cuh"
#include "cuda/phases.h"
#include "cuda/rounding.cuh"

namespace {

constexpr int peak_rows = 8, scale_threads = 1024, pack_channels = 8;

// A sparse channel is taken to reach at least this share of a typical one.
constexpr float sparse_floor = 0.25f;

// Keeps scales, and the quotient of any two, within float32.
constexpr int largest_scale_exponent = 60;

// The power of two that brings `peak` to just below 2^exponent.
__device__ float scale_for(float peak, int exponent) {
    if (!(peak > 0) || isinf(peak))
        return 1;
    return scalbnf(1, max(-largest_scale_exponent, min(exponent - 1 - ilogbf(peak), largest_scale_exponent)));
}

// Stores the block's largest magnitude(row) for its column, in parts[blockIdx.y][column].
template <typename Magnitude>
__device__ void find_peak(size_t rows, int columns, float *parts, Magnitude magnitude) {
    __shared__ float peaks[peak_rows][warp_size];
    const int column = blockIdx.x * warp_size + threadIdx.x;
    float peak = 0;
    if (column < columns)
#pragma unroll 4
        for (size_t row = blockIdx.y * peak_rows + threadIdx.y; row < rows; row += gridDim.y * peak_rows)
            peak = fmaxf(peak, magnitude(row, column));
    peaks[threadIdx.y][threadIdx.x] = peak;
    __syncthreads();
    if (threadIdx.y > 0 || column >= columns)
        return;
    for (auto &row : peaks)
        peak = fmaxf(peak, row[threadIdx.x]);
    parts[static_cast<size_t>(blockIdx.y) * columns + column] = peak;
}

__device__ float combined_peak(const float *parts, int part_count, int columns, int column) {
    float peak = 0;
#pragma unroll 16
    for (size_t part = 0; part < part_count; part++)
        peak = fmaxf(peak, parts[part * columns + column]);
    return peak;
}

dim3 peak_blocks(size_t rows, int columns) {
    return dim3(FG_CEIL_DIV(columns, warp_size),
                FG_MIN(FG_CEIL_DIV(rows, 4 * peak_rows), size_t{FG_MEASURE_PARTS}));
}

__global__ void activation_peaks(float *values, size_t rows, int channels, fg_activation activation,
                                 float *parts) {
    find_peak(rows, channels, parts, [&](size_t row, int channel) {
        float value = values[row * channels + channel];
        values[row * channels + channel] = fg_activate(activation, value);
        return fabsf(value);
    });
}

// One block. A channel that stayed zero gets the scale of a typical one: the geometric mean of the others.
__global__ void activation_scales(const float *parts, int part_count, fg_scaled_map map, bool sparse) {
    __shared__ int exponent_sums[scale_threads], counts[scale_threads];
    const int thread = threadIdx.x, channels = map.shape.channels;
    exponent_sums[thread] = counts[thread] = 0;
    for (int channel = thread; channel < channels; channel += scale_threads) {
        float peak = map.scales[channel] = combined_peak(parts, part_count, channels, channel);
        if (peak > 0 && !isinf(peak) && counts[thread] < 1 << 12) { // a sample, so that the sums cannot wrap
            exponent_sums[thread] += ilogbf(peak);
            counts[thread]++;
        }
    }
    __syncthreads();
    for (int half = scale_threads / 2; half > 0; half /= 2) {
        if (thread < half) {
            exponent_sums[thread] += exponent_sums[thread + half];
            counts[thread] += counts[thread + half];
        }
        __syncthreads();
    }
    const float typical = scalbnf(1, exponent_sums[0] / max(counts[0], 1));
    for (int channel = thread; channel < channels; channel += scale_threads) {
        float peak = map.scales[channel] > 0 ? map.scales[channel] : typical;
        map.scales[channel] =
            scale_for(sparse ? fmaxf(peak, sparse_floor * typical) : peak, activation_exponent);
    }
}

// A layer's weights as they act on its scaled input.
struct Weights {
    fg_layer layer;
    const float *parameters;
    fg_scaled_map in;

    // `row` is tap * input channels + input channel.
    __device__ float at(size_t row, int channel) const {
        return parameters[layer.weights + row * layer.out.channels + channel] /
               in.scales[static_cast<unsigned>(row) % in.shape.channels];
    }
};

__global__ void weight_peaks(Weights weights, size_t rows, float *parts) {
    find_peak(rows, weights.layer.out.channels, parts,
              [&](size_t row, int channel) { return fabsf(weights.at(row, channel)); });
}

// Leaves each output channel's weight scale in the first part.
__global__ void weight_scales(Weights weights, float *parts, int part_count, fg_scaled_map out,
                              fg_packed packed) {
    const int channel = item_index(), channels = weights.layer.out.channels;
    if (channel >= fg_pitch(channels))
        return;
    float multiplier = 0, bias = 0;
    if (channel < channels) {
        parts[channel] = scale_for(combined_peak(parts, part_count, channels, channel), weight_exponent);
        float out_scale = out.scales ? out.scales[channel % out.shape.channels] : 1;
        multiplier = out_scale / parts[channel];
        bias = out_scale * weights.parameters[weights.layer.bias + channel];
    }
    packed.multipliers[channel] = multiplier;
    packed.biases[channel] = bias;
}

struct Origin {
    int tap, channel;
    bool real;
};

// Which of the model's taps and output channels a packed row holds.
__device__ Origin origin_of(const fg_layer &layer, const fg_packed &packed, int tap, int row) {
    if (!packed.head)
        return {tap, row, row < layer.out.channels};
    int ky = row / 8, parity = row % 8 / layer.out.channels;
    int kx = parity + layer.x.pad - 2 * (fg_axis_lowest_offset(fg_axis_x(&layer)) + tap);
    return {ky * layer.x.kernel + kx, row % 8 % layer.out.channels,
            ky < layer.y.kernel && parity < 2 && kx >= 0 && kx < layer.x.kernel};
}

// A thread packs eight input channels of one row. A warp takes eight rows by 32 channels, so that both its
// reads and its writes fill whole sectors.
__global__ void pack(Weights weights, const float *scales, fg_packed packed) {
    const fg_layer &layer = weights.layer;
    const unsigned lane = threadIdx.x % warp_size, warp = item_index() / warp_size;
    const unsigned row_groups = packed.rows / 8, channel_groups = packed.pitch / FG_PITCH_UNIT;
    const int row = warp % row_groups * 8 + lane % 8, tap = warp / row_groups / channel_groups;
    const int first = warp / row_groups % channel_groups * FG_PITCH_UNIT + lane / 8 * pack_channels;
    if (tap >= packed.taps)
        return;

    const Origin origin = origin_of(layer, packed, tap, row);
    float values[pack_channels] = {};
#pragma unroll
    for (int i = 0; i < pack_channels; i++)
        if (origin.real && first + i < layer.in.channels)
            values[i] =
                weights.at(static_cast<size_t>(origin.tap) * layer.in.channels + first + i, origin.channel) *
                scales[origin.channel];

    uint16_t *to = packed.weights + (static_cast<size_t>(tap) * packed.rows + row) * packed.pitch + first;
#pragma unroll
    for (int plane = 0; plane < FG_SCHEME_COUNT; plane++) {
        auto pair = [&](int i) {
            Parts parts = round_pair(static_cast<fg_scheme>(plane), true, values[i], values[i + 1]);
            return plane == FG_SCHEME_HALF ? parts.high : parts.correction;
        };
        *reinterpret_cast<uint4 *>(to + plane * fg_packed_plane_size(packed)) = {pair(0), pair(2), pair(4),
                                                                                 pair(6)};
    }
}

// A block per image.
__global__ void compare(const float *a, const float *b, int image_size, float *differences) {
    __shared__ float largest[scale_threads];
    const size_t first = static_cast<size_t>(blockIdx.x) * image_size;
    float mine = 0;
    for (int i = threadIdx.x; i < image_size; i += scale_threads) {
        float difference = fabsf(a[first + i] - b[first + i]);
        mine = isfinite(difference) ? fmaxf(mine, difference) : INFINITY;
    }
    largest[threadIdx.x] = mine;
    for (unsigned half = scale_threads / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half)
            largest[threadIdx.x] = fmaxf(largest[threadIdx.x], largest[threadIdx.x + half]);
    }
    if (threadIdx.x == 0)
        differences[blockIdx.x] = largest[0];
}

} // namespace

cudaError_t fg_cuda_prepare_calibration() {
    return prepare_kernels(0, activation_peaks, activation_scales, weight_peaks, weight_scales, pack,
                           compare);
}

cudaError_t fg_cuda_measure(float *values, fg_scaled_map map, fg_activation activation, bool sparse,
                            float *scratch, fg_launch launch) {
    size_t rows = static_cast<size_t>(launch.count) * map.shape.height * map.shape.width;
    dim3 blocks = peak_blocks(rows, map.shape.channels);
    CUDA_TRY(launch_kernel(activation_peaks, blocks, dim3(warp_size, peak_rows), 0, launch.stream, values,
                           rows, map.shape.channels, activation, scratch));
    return launch_kernel(activation_scales, 1, scale_threads, 0, launch.stream, scratch, blocks.y, map,
                         sparse);
}

cudaError_t fg_cuda_pack(const fg_layer *layer, const float *parameters, fg_scaled_map in, fg_scaled_map out,
                         fg_packed packed, float *scratch, cudaStream_t stream) {
    const Weights weights = {*layer, parameters, in};
    size_t rows = static_cast<size_t>(layer->y.kernel) * layer->x.kernel * layer->in.channels;
    dim3 blocks = peak_blocks(rows, layer->out.channels);
    CUDA_TRY(
        launch_kernel(weight_peaks, blocks, dim3(warp_size, peak_rows), 0, stream, weights, rows, scratch));
    CUDA_TRY(launch_kernel(weight_scales, item_blocks(fg_pitch(layer->out.channels)), item_threads, 0, stream,
                           weights, scratch, blocks.y, out, packed));
    return launch_kernel(pack, item_blocks(fg_packed_plane_size(packed) / pack_channels), item_threads, 0,
                         stream, weights, scratch, packed);
}

cudaError_t fg_cuda_compare(const float *a, const float *b, int image_size, float *differences,
                            fg_launch launch) {
    return launch_kernel(compare, launch.count, scale_threads, 0, launch.stream, a, b, image_size,
                         differences);
}
