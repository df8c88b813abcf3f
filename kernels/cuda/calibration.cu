// What runs once for a model: finding scales, packing weights, and comparing the probe's images.
//
// Both kinds of scale come from the largest magnitude in each column of a matrix. Blocks take a share of the
// rows each and raise the column's peak atomically, which gives the same result in any order.

#include "cuda/activations.cuh"
#include "cuda/calibration.h"
#include "cuda/phases.h"
#include "cuda/rounding.cuh"
#include "cuda/weights.cuh"

namespace {

constexpr int peak_rows = 8, scale_threads = 1024, pack_channels = 8, max_peak_blocks = 128;

// A sparse channel is taken to reach at least this share of a typical one.
constexpr float sparse_floor = 0.25f;

// Keeps scales, and the quotient of any two, within float32.
constexpr int largest_scale_exponent = 60;

// The tensor cores truncate as they add, so each product shrinks a little in every step of so many products
// that follows it. Its weight is made that much larger.
constexpr int step_terms = 16;

// The power of two that brings `peak` to just below 2^exponent.
__device__ float scale_for(float peak, int exponent) {
    if (!(peak > 0) || isinf(peak))
        return 1;
    return scalbnf(1, max(-largest_scale_exponent, min(exponent - 1 - ilogbf(peak), largest_scale_exponent)));
}

// Raises each column's peak to the largest magnitude(row, column) of the block's rows.
template <typename Magnitude>
__device__ void find_peak(size_t rows, int columns, float *column_peaks, Magnitude magnitude) {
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
    atomicMax(reinterpret_cast<int *>(column_peaks + column),
              __float_as_int(peak)); // magnitudes order as their bits do
}

dim3 peak_blocks(size_t rows, int columns) {
    return dim3(FG_CEIL_DIV(columns, warp_size),
                FG_MIN(FG_CEIL_DIV(rows, 4 * peak_rows), size_t{max_peak_blocks}));
}

__global__ void activation_peaks(float *values, size_t rows, fg_scales peaks, fg_function activation) {
    find_peak(rows, peaks.channels, peaks.scales, [&](size_t row, int channel) {
        float &value = values[row * peaks.channels + channel];
        const float magnitude = fabsf(value);
        if (activation.kind != FG_FUNCTION_NONE)
            value = activation_by_formula(activation, value);
        return magnitude;
    });
}

// One block. A channel that stayed zero gets the scale of a typical one: the geometric mean of the others.
__global__ void activation_scales(fg_scales map, fg_scaling scaling, int exponent) {
    __shared__ int exponent_sums[scale_threads], counts[scale_threads], largest;
    const int thread = threadIdx.x, channels = map.channels;
    exponent_sums[thread] = counts[thread] = 0;
    if (thread == 0)
        largest = 0;
    __syncthreads();
    for (int channel = thread; channel < channels; channel += scale_threads) {
        float peak = map.scales[channel];
        atomicMax(&largest, __float_as_int(peak));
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
        if (scaling != FG_SCALING_BY_CHANNEL)
            peak =
                fmaxf(peak, scaling == FG_SCALING_SPARSE ? sparse_floor * typical : __int_as_float(largest));
        map.scales[channel] = scale_for(peak, exponent);
    }
}

// A node's weights as they act on its scaled input.
struct Weights {
    fg_conv conv;
    fg_array values;
    const float *bias;
    fg_scales in;
    fg_scheme scheme; // for which they are packed

    // `row` is tap * input channels + input channel.
    __device__ float at(fg_element_type type, size_t row, int channel) const {
        return weight_at(values.data, type, row * conv.out.channels + channel) /
               in.scales[static_cast<unsigned>(row) % in.channels];
    }
};

__global__ void weight_peaks(Weights weights, size_t rows, float *peaks) {
    with_weight_type(weights.values.type, [&](fg_element_type type) {
        find_peak(rows, weights.conv.out.channels, peaks,
                  [&](size_t row, int channel) { return fabsf(weights.at(type, row, channel)); });
    });
}

// Turns each output channel's peak into its weights' scale.
__global__ void weight_scales(Weights weights, float *peaks, fg_scales out, float *multipliers,
                              float *biases) {
    const int channel = item_index(), channels = weights.conv.out.channels;
    if (channel >= fg_pitch(channels))
        return;
    float multiplier = 0, bias = 0;
    if (channel < channels) {
        peaks[channel] = scale_for(peaks[channel], weight_exponent);
        float out_scale = out.scales ? out.scales[channel % out.channels] : 1;
        multiplier = out_scale / peaks[channel];
        bias = weights.bias ? out_scale * weights.bias[channel] : 0;
    }
    multipliers[channel] = multiplier;
    biases[channel] = bias;
}

struct Origin {
    int tap, channel;
    bool real;
    float excess = 0; // the share by which its weights are made larger
};

// Which of the model's taps and output channels a packed row holds.
__device__ Origin origin_of(const fg_conv &conv, const fg_packed &packed, int tap, int row) {
    if (packed.layout == FG_LAYOUT_TAPS)
        return {tap, row, row < conv.out.channels};
    int ky = row / 8, parity = row % 8 / conv.out.channels;
    int kx = parity + conv.x.pad - 2 * (fg_axis_lowest_offset(fg_axis_x(&conv)) + tap);
    return {ky * conv.x.kernel + kx, row % 8 % conv.out.channels,
            ky < conv.y.kernel && parity < 2 && kx >= 0 && kx < conv.x.kernel};
}

__device__ uint4 plane_of(fg_scheme scheme, int plane, const float (&weights)[pack_channels]) {
    auto pair = [&](int i) {
        const Parts parts = round_pair(scheme, true, weights[i], weights[i + 1]);
        return plane == 0 ? parts.high : parts.correction;
    };
    return {pair(0), pair(2), pair(4), pair(6)};
}

// Packs eight input channels from `first` on into every plane.
__device__ void pack_group(const Weights &weights, const float *scales, Origin origin, int first,
                           const fg_packed &packed, size_t to) {
    float values[pack_channels] = {};
    const size_t row = static_cast<size_t>(origin.tap) * weights.conv.in.channels + first;
    with_weight_type(weights.values.type, [&](fg_element_type type) {
        UNROLLED_FOR (int i = 0; i < pack_channels; i++)
            if (origin.real && first + i < weights.conv.in.channels) {
                values[i] = weights.at(type, row + i, origin.channel) * scales[origin.channel];
                values[i] = fmaf(values[i], origin.excess, values[i]);
            }
    });
    for (int plane = 0; plane < fg_scheme_planes(weights.scheme); plane++)
        *reinterpret_cast<uint4 *>(packed.weights + plane * fg_packed_plane_size(&packed) + to) =
            plane_of(weights.scheme, plane, values);
}

// A thread packs eight input channels of one row. A warp takes eight rows by 32 channels, so that both its
// reads and its writes fill whole sectors.
__global__ void pack_taps(Weights weights, const float *scales, const GRID_CONSTANT fg_packed packed) {
    const unsigned lane = threadIdx.x % warp_size, warp = item_index() / warp_size;
    const unsigned row_groups = packed.rows / 8, channel_groups = packed.pitch / FG_PITCH_UNIT;
    const int row = warp % row_groups * 8 + lane % 8, tap = warp / row_groups / channel_groups;
    const int first = warp / row_groups % channel_groups * FG_PITCH_UNIT + lane / 8 * pack_channels;
    if (tap < packed.taps)
        pack_group(weights, scales, origin_of(weights.conv, packed, tap, row), first, packed,
                   (static_cast<size_t>(tap) * packed.rows + row) * packed.pitch + first);
}

// The share of a block's sum that is still to come when the tensor cores reach this tap and channel.
__device__ float share_left(const fg_columns &columns, int taps, int tap, int channel) {
    const int first = channel / columns.chunk * columns.chunk,
              chunk = min(columns.chunk, columns.depth - first);
    const float done = static_cast<float>(first) * taps + static_cast<float>(tap) * chunk +
                       (channel - first) / step_terms * step_terms;
    return 1 - done / (static_cast<float>(columns.depth) * taps);
}

// The grid's columns are the blocks of columns.h, and its rows share the groups of each.
__global__ void pack_columns(Weights weights, const float *scales, float whole_loss,
                             const GRID_CONSTANT fg_packed packed) {
    const fg_conv &conv = weights.conv;
    const fg_columns &columns = packed.columns;
    const fg_column_block block = fg_column_block_at(&columns, blockIdx.x);
    const fg_tap_run y = columns.y[block.run_y], x = columns.x[block.run_x];
    const size_t tap_groups = columns.depth / pack_channels * columns.width;
    for (size_t i = blockIdx.y * item_threads + threadIdx.x; i < y.count * x.count * tap_groups;
         i += gridDim.y * item_threads) {
        const int tap = i / tap_groups, first = i % tap_groups / columns.width * pack_channels;
        const fg_column column =
            fg_column_at(&columns, block, fg_axis_x(&conv).phases, fg_column_in_slot(i % columns.width));
        const int tap_y = fg_phase_tap(fg_axis_y(&conv), column.phase_y, y.first + tap / x.count * y.step);
        const int tap_x = fg_phase_tap(fg_axis_x(&conv), column.phase_x, x.first + tap % x.count * x.step);
        const Origin origin = {tap_y * conv.x.kernel + tap_x, fg_gated_channel(&columns, column.channel),
                               tap_y >= 0 && tap_x >= 0 && column.channel < conv.out.channels,
                               whole_loss * share_left(columns, y.count * x.count, tap, first)};
        pack_group(weights, scales, origin, first, packed, block.weights + i * pack_channels);
    }
}

// The grid is that of pack_columns. The sums of taps reach at most three times the largest weight.
__global__ void pack_winograd(Weights weights, const float *scales, float whole_loss,
                              const GRID_CONSTANT fg_packed packed) {
    static_assert(FG_WINOGRAD_MAX_TAPS << weight_exponent < half_largest, "they fit float16");
    const fg_conv &conv = weights.conv;
    const fg_columns &columns = packed.columns;
    const fg_column_block block = fg_column_block_at(&columns, blockIdx.x);
    const int product_groups = FG_WINOGRAD_STEP / pack_channels * columns.width;
    const size_t groups = static_cast<size_t>(packed.winograd.block_products) * product_groups;
    for (size_t i = blockIdx.y * item_threads + threadIdx.x; i < groups; i += gridDim.y * item_threads) {
        const int index = i / product_groups, planes = packed.winograd.planes;
        const fg_winograd_product product = fg_winograd_product_at(&columns, planes, index);
        const int first = product.first_channel + i % product_groups / columns.width * pack_channels;
        const int channel = block.part * columns.width + fg_column_in_slot(i % columns.width);
        const int tap_x =
            fg_phase_tap(fg_axis_x(&conv), block.run_x, columns.x[block.run_x].first + product.tap_x);
        float values[pack_channels] = {};
        for (int y = 0; y < packed.winograd.taps; y++) {
            const int tap_y = fg_phase_tap(fg_axis_y(&conv), block.run_y, columns.y[block.run_y].first + y);
            const size_t row = static_cast<size_t>(tap_y * conv.x.kernel + tap_x) * conv.in.channels + first;
            UNROLLED_FOR (int c = 0; c < pack_channels; c++)
                if (tap_x >= 0 && channel < conv.out.channels && first + c < conv.in.channels)
                    values[c] += product.shares[y] *
                                 (weights.at(weights.values.type, row + c, channel) * scales[channel]);
        }
        // Both planes must start from the same value.
        const float excess =
            whole_loss * (1 - static_cast<float>(index - 2 * product.plane) / packed.winograd.block_products);
        UNROLLED_FOR (float &value : values)
            value = fmaf(value, excess, value);
        reinterpret_cast<uint4 *>(packed.weights)[blockIdx.x * groups + i] =
            plane_of(weights.scheme, product.plane, values);
    }
}

// A block for each image. Steps of a large prime spread a sample over the image.
__global__ void sample(const float *images, fg_sampling sampling) {
    __shared__ float found[scale_threads];
    const float *image = images + static_cast<size_t>(blockIdx.x) * sampling.image_size;
    float *reference = sampling.reference + static_cast<size_t>(blockIdx.x) * sampling.sample_size;
    auto combine = [&](float a, float b) { return sampling.averages ? a + b : fmaxf(a, b); };
    float own = 0;
    for (int i = threadIdx.x; i < sampling.sample_size; i += scale_threads) {
        const float value =
            image[sampling.sample_size < sampling.image_size ? i * 2654435761ull % sampling.image_size : i];
        if (sampling.keeps)
            reference[i] = value;
        const float difference = fabsf(sampling.keeps ? value : value - reference[i]);
        own = isfinite(difference) ? combine(own, difference) : INFINITY;
    }
    found[threadIdx.x] = own;
    for (unsigned half = scale_threads / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half)
            found[threadIdx.x] = combine(found[threadIdx.x], found[threadIdx.x + half]);
    }
    if (threadIdx.x == 0)
        sampling.differences[blockIdx.x] = sampling.averages ? found[0] / sampling.sample_size : found[0];
}

// Each word is mixed with its position, so that words that changed positions are noticed too.
__global__ void checksum(const unsigned long long *words, size_t count, unsigned long long *sum) {
    unsigned long long own = 0;
    for (size_t i = item_index(); i < count; i += gridDim.x * item_threads) {
        const unsigned long long mixed = (words[i] + i) * 0x9e3779b97f4a7c15ull;
        own += (mixed ^ mixed >> 32) * (2 * i + 1);
    }
    atomicAdd(sum, own);
}

} // namespace

cudaError_t fg_cuda_prepare_calibration() {
    return prepare_kernels(0, activation_peaks, activation_scales, weight_peaks, weight_scales, pack_taps,
                           pack_columns, sample);
}

cudaError_t fg_cuda_measure(float *values, size_t image_size, fg_scales peaks, fg_function activation,
                            fg_launch launch) {
    size_t rows = launch.count * image_size / peaks.channels;
    return launch_kernel(activation_peaks, peak_blocks(rows, peaks.channels), dim3(warp_size, peak_rows), 0,
                         launch.stream, values, rows, peaks, activation);
}

cudaError_t fg_cuda_choose_scales(fg_scales peaks, fg_scaling scaling, bool flags_late, cudaStream_t stream) {
    const int spare_bits =
        lrintf(log2f(activation_limit(FG_SCHEME_HALF) / activation_limit(FG_SCHEME_PAIRED)));
    return launch_kernel(activation_scales, 1, scale_threads, 0, stream, peaks, scaling,
                         activation_exponent - (flags_late ? spare_bits : 0));
}

cudaError_t fg_cuda_pack(const fg_conv *conv, fg_scheme scheme, float whole_loss, fg_array values,
                         const float *bias, fg_scales in, fg_scales out, const fg_packed *packed,
                         float *scratch, cudaStream_t stream) {
    const Weights weights = {*conv, values, bias, in, scheme};
    const int channels = conv->out.channels;
    const size_t rows = fg_conv_weight_count(conv) / channels,
                 groups = fg_packed_plane_size(packed) / pack_channels;
    CUDA_TRY(cudaMemsetAsync(scratch, 0, channels * sizeof *scratch, stream));
    CUDA_TRY(launch_kernel(weight_peaks, peak_blocks(rows, channels), dim3(warp_size, peak_rows), 0, stream,
                           weights, rows, scratch));
    CUDA_TRY(launch_kernel(weight_scales, item_blocks(fg_pitch(channels)), item_threads, 0, stream, weights,
                           scratch, out, packed->multipliers, packed->biases));
    if (packed->layout != FG_LAYOUT_COLUMNS)
        return launch_kernel(pack_taps, item_blocks(groups), item_threads, 0, stream, weights, scratch,
                             *packed);
    const int blocks = packed->columns.block_count;
    const dim3 grid(blocks, FG_MIN(item_blocks(groups / blocks), 1024u));
    // Each of Winograd's two sums takes half of the products.
    if (const int taps = packed->winograd.taps; fg_packs_winograd(packed, scheme))
        return launch_kernel(pack_winograd, grid, item_threads, 0, stream, weights, scratch,
                             whole_loss * fg_scheme_products(scheme) * (taps + 1) / (2 * taps), *packed);
    return launch_kernel(pack_columns, grid, item_threads, 0, stream, weights, scratch, whole_loss, *packed);
}

cudaError_t fg_cuda_sample(const float *images, fg_sampling sampling, fg_launch launch) {
    return launch_kernel(sample, launch.count, scale_threads, 0, launch.stream, images, sampling);
}

cudaError_t fg_cuda_checksum(const void *data, size_t bytes, unsigned long long *sum, cudaStream_t stream) {
    return launch_kernel(checksum, 256, item_threads, 0, stream,
                         static_cast<const unsigned long long *>(data), bytes / 8, sum);
}
