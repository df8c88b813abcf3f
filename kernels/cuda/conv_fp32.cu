// Convolutions and transposed convolutions of any shape in float32, on any GPU.
//
// GEMM    gather.cuh's, one group at a time, in steps of 16 input channels.
// Tiles   128 rows x 64 channels; 32 x 64 where those would be too few to fill the GPU; 256 x 4 where a
//         group has few channels. A thread holds 4 channels of 8, 2 or 1 rows, and sums in the same order in
//         each. Shared memory has the inputs as [channel][row] and the weights as [channel][output].
// Warps   All alike: each loads the next step into registers, multiplies this one, then stores the next.

#include "cuda/gather.cuh"
#include "cuda/launch.cuh"

namespace {

constexpr int thread_count = 256, step = 16, thread_columns = 4;
constexpr int wide_rows = 128, wide_columns = 64, narrow_rows = 256, narrow_columns = 4;
constexpr int short_rows = 32, least_wide_blocks = 256;
constexpr int most_narrow_channels = 12;

template <int Rows, int Columns>
__global__ __launch_bounds__(thread_count) void conv_fp32(fg_layer layer,
                                                          const float *__restrict__ parameters,
                                                          const float *__restrict__ in,
                                                          float *__restrict__ out, int count) {
    constexpr int thread_rows = Rows * Columns / thread_columns / thread_count;
    constexpr int input_loads = Rows * step / thread_count,
                  weight_loads = FG_CEIL_DIV(step * Columns, thread_count);
    __shared__ Row rows[Rows];
    __shared__ __align__(16) float inputs[step][Rows + 4], weights[step][Columns];

    const int in_channels = layer.in.channels / layer.groups,
              out_channels = layer.out.channels / layer.groups;
    const int group_blocks = FG_CEIL_DIV(out_channels, Columns);
    const Gather g(layer, Rows, layer.groups * group_blocks);
    const int group = g.column_block / group_blocks, first_column = g.column_block % group_blocks * Columns;
    const int thread = threadIdx.x;
    if (thread < Rows)
        rows[thread] = g.row(thread, count);
    __syncthreads();

    float next_inputs[input_loads], next_weights[weight_loads];
    int sources[input_loads];
    Cursor cursor(g);
    auto fetch = [&] {
        int channel = cursor.channel + thread % step;
#pragma unroll
        for (int i = 0; i < input_loads; i++) {
            if (cursor.channel == 0)
                sources[i] = cursor.source(g, rows[(i * thread_count + thread) / step]);
            bool real = sources[i] >= 0 && channel < in_channels;
            next_inputs[i] = real ? in[sources[i] * layer.in.channels + group * in_channels + channel] : 0;
        }
        const float *tap = parameters + layer.weights + group * out_channels +
                           static_cast<size_t>(cursor.tap(g)) * in_channels * layer.out.channels;
#pragma unroll
        for (int i = 0; i < weight_loads; i++) {
            int at = i * thread_count + thread;
            int from = cursor.channel + at / Columns, to = first_column + at % Columns;
            next_weights[i] =
                from < in_channels && to < out_channels ? tap[from * layer.out.channels + to] : 0;
        }
    };

    const int row = thread / (Columns / thread_columns) * thread_rows;
    const int column = thread % (Columns / thread_columns) * thread_columns;
    float sums[thread_rows][thread_columns] = {};
    if (!cursor.done(g))
        fetch();
    while (!cursor.done(g)) {
#pragma unroll
        for (int i = 0; i < input_loads; i++)
            inputs[thread % step][(i * thread_count + thread) / step] = next_inputs[i];
#pragma unroll
        for (int i = 0; i < weight_loads; i++)
            if (int at = i * thread_count + thread; at < step * Columns)
                weights[at / Columns][at % Columns] = next_weights[i];
        __syncthreads();
        cursor.advance(g, step, in_channels);
        if (!cursor.done(g))
            fetch();
#pragma unroll
        for (int k = 0; k < step; k++)
#pragma unroll
            for (int r = 0; r < thread_rows; r++)
#pragma unroll
                for (int c = 0; c < thread_columns; c++)
                    sums[r][c] = fmaf(inputs[k][row + r], weights[k][column + c], sums[r][c]);
        __syncthreads();
    }

#pragma unroll
    for (int r = 0; r < thread_rows; r++)
#pragma unroll
        for (int c = 0; c < thread_columns; c++) {
            int channel = group * out_channels + first_column + column + c;
            if (rows[row + r].image >= 0 && first_column + column + c < out_channels)
                out[rows[row + r].out_pixel * layer.out.channels + channel] =
                    fg_activate(layer.activation, sums[r][c] + parameters[layer.bias + channel]);
        }
}

unsigned block_count(const fg_layer &layer, int count, int rows, int columns) {
    return Gather::block_count(layer, count, rows,
                               layer.groups * FG_CEIL_DIV(layer.out.channels / layer.groups, columns));
}

template <int Rows, int Columns>
cudaError_t run(const fg_layer &layer, const float *parameters, const float *in, float *out,
                fg_launch launch) {
    return launch_kernel(conv_fp32<Rows, Columns>, block_count(layer, launch.count, Rows, Columns),
                         thread_count, 0, launch.stream, layer, parameters, in, out, launch.count);
}

} // namespace

cudaError_t fg_cuda_prepare_conv_fp32() {
    return prepare_kernels(0, conv_fp32<wide_rows, wide_columns>, conv_fp32<short_rows, wide_columns>,
                           conv_fp32<narrow_rows, narrow_columns>);
}

cudaError_t fg_cuda_conv_fp32(const fg_layer *layer, const float *parameters, const float *in, float *out,
                              fg_launch launch) {
    if (layer->out.channels / layer->groups <= most_narrow_channels)
        return run<narrow_rows, narrow_columns>(*layer, parameters, in, out, launch);
    if (block_count(*layer, launch.count, wide_rows, wide_columns) < least_wide_blocks)
        return run<short_rows, wide_columns>(*layer, parameters, in, out, launch);
    return run<wide_rows, wide_columns>(*layer, parameters, in, out, launch);
}
