// Convolutions and transposed convolutions of any shape in float32, on any GPU.
//
// GEMM    gather.cuh's, one group at a time, in steps of 16 input channels.
// Tiles   128 rows x 64 channels; 32 x 64 where those would be too few to fill the GPU; 256 x 4 where a
//         group has few channels. A thread holds 4 channels of 8, 2 or 1 rows, and sums in the same order in
//         each. Shared memory has the inputs as [channel][row] and the weights as [channel][output].
// Warps   All alike: each loads the next step into registers, multiplies this one, then stores the next.

#include "cuda/float_call.cuh"
#include "cuda/gather.cuh"

namespace {

constexpr int thread_count = 256, step = 16, thread_columns = 4;
constexpr int wide_rows = 128, wide_columns = 64, narrow_rows = 256, narrow_columns = 4;
constexpr int short_rows = 32, min_wide_blocks = 256;
constexpr int max_narrow_channels = 12;

// A `Weight` of 16 bits is widened only when it is stored, so that nothing waits for its load.
template <int Rows, int Columns, typename Weight>
__global__ __launch_bounds__(thread_count) void conv_fp32(const GRID_CONSTANT fg_float_call call,
                                                          const fg_conv conv, int count) {
    const float *__restrict__ in = call.operands[FG_OPERAND_A].data, *__restrict__ bias =
                                                                         call.operands[FG_OPERAND_BIAS].data;
    constexpr int thread_rows = Rows * Columns / thread_columns / thread_count;
    constexpr int input_loads = Rows * step / thread_count,
                  weight_loads = FG_CEIL_DIV(step * Columns, thread_count);
    __shared__ Row rows[Rows];
    __shared__ __align__(16) float inputs[step][Rows + 4], weights[step][Columns];

    const int in_channels = conv.in.channels / conv.groups, out_channels = conv.out.channels / conv.groups;
    const int group_blocks = FG_CEIL_DIV(out_channels, Columns);
    const Gather g(conv, Rows, conv.groups * group_blocks);
    const int group = g.column_block / group_blocks, first_column = g.column_block % group_blocks * Columns;
    const int thread = threadIdx.x;
    if (thread < Rows)
        rows[thread] = g.row(thread, count);
    __syncthreads();

    const Weight *all_weights = reinterpret_cast<const Weight *>(call.operands[FG_OPERAND_B].data);
    float next_inputs[input_loads];
    Weight next_weights[weight_loads];
    int sources[input_loads];
    Cursor cursor(g);
    auto fetch = [&] {
        int channel = cursor.channel + thread % step;
#pragma unroll
        for (int i = 0; i < input_loads; i++) {
            if (cursor.channel == 0)
                sources[i] = cursor.source(g, rows[(i * thread_count + thread) / step]);
            bool real = sources[i] >= 0 && channel < in_channels;
            next_inputs[i] = real ? in[sources[i] * conv.in.channels + group * in_channels + channel] : 0;
        }
        const size_t tap =
            group * out_channels + static_cast<size_t>(cursor.tap(g)) * in_channels * conv.out.channels;
#pragma unroll
        for (int i = 0; i < weight_loads; i++) {
            int at = i * thread_count + thread;
            int from = cursor.channel + at / Columns, to = first_column + at % Columns;
            next_weights[i] = from < in_channels && to < out_channels
                                  ? __ldg(all_weights + tap + from * conv.out.channels + to)
                                  : 0;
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
                weights[at / Columns][at % Columns] = widened(next_weights[i], call.weight_type);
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

    const fg_function activation = call.node.epilogue.activation;
    const bool is_simple = fg_node_is_plain(&call.node) &&
                           (activation.kind == FG_FUNCTION_NONE || activation.kind == FG_FUNCTION_RELU);
#pragma unroll
    for (int r = 0; r < thread_rows; r++)
#pragma unroll
        for (int c = 0; c < thread_columns; c++) {
            const int channel = group * out_channels + first_column + column + c, image = rows[row + r].image;
            if (image < 0 || first_column + column + c >= out_channels)
                continue;
            const int index = rows[row + r].out_pixel * conv.out.channels + channel;
            const float linear = sums[r][c] + (bias ? bias[channel] : 0);
            call.out[index] =
                !is_simple ? finish_element(call, image, index - image * fg_shape_size(conv.out), sums[r][c])
                : activation.kind == FG_FUNCTION_RELU && linear < 0 ? 0
                                                                    : linear;
        }
}

unsigned block_count(const fg_conv &conv, int count, int rows, int columns) {
    return Gather::block_count(conv, count, rows,
                               conv.groups * FG_CEIL_DIV(conv.out.channels / conv.groups, columns));
}

template <int Rows, int Columns>
cudaError_t run(const fg_float_call &call, const fg_conv &conv, fg_launch launch) {
    return launch_kernel(call.weight_type == FG_FLOAT32 ? conv_fp32<Rows, Columns, float>
                                                        : conv_fp32<Rows, Columns, uint16_t>,
                         block_count(conv, launch.count, Rows, Columns), thread_count, 0, launch.stream, call,
                         conv, launch.count);
}

} // namespace

cudaError_t fg_cuda_prepare_conv_fp32() {
    return prepare_kernels(0, conv_fp32<wide_rows, wide_columns, float>,
                           conv_fp32<short_rows, wide_columns, float>,
                           conv_fp32<narrow_rows, narrow_columns, float>);
}

cudaError_t fg_cuda_conv_fp32(const fg_float_call *call, fg_launch launch) {
    const fg_conv conv = fg_node_conv(&call->node);
    if (conv.out.channels / conv.groups <= max_narrow_channels)
        return run<narrow_rows, narrow_columns>(*call, conv, launch);
    if (block_count(conv, launch.count, wide_rows, wide_columns) < min_wide_blocks)
        return run<short_rows, wide_columns>(*call, conv, launch);
    return run<wide_rows, wide_columns>(*call, conv, launch);
}
