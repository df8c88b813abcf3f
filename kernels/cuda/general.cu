// Any node in float32, straight from its definition. A thread makes one value; where a value takes a whole
// row, a warp does. Sums across a warp are always in the same order.

#include "cuda/float_call.cuh"

namespace {

constexpr int concat_values = 4; // of one thread
constexpr int dense_images = 8, dense_warps = item_threads / warp_size, dense_inputs = 256, wide_images = 16;

__device__ size_t warp_item() {
    return static_cast<size_t>(blockIdx.x) * (item_threads / warp_size) + threadIdx.x / warp_size;
}

static_assert(sizeof(fg_small_calls) + sizeof(int) <= 4096, "a kernel's parameters have a limit");

// Each row of the grid takes one call.
__global__ void general(const GRID_CONSTANT fg_small_calls all, int count) {
    const fg_float_call &call = all.calls[blockIdx.y];
    const unsigned size = fg_shape_size(call.node.out), image = item_index() / size,
                   index = item_index() % size;
    if (image >= count)
        return;
    const float value = fg_element(&call.node, Operands(call, image).at, index);
    call.out[item_index()] =
        fg_node_has_epilogue(&call.node) ? finish_element(call, image, index, value) : value;
}

// Apart from `general`, whose registers would leave too few loads in flight.
__global__ void concat(const GRID_CONSTANT fg_float_call call, unsigned total) {
    const unsigned size = fg_shape_size(call.node.out),
                   first = blockIdx.x * concat_values * item_threads + threadIdx.x;
    float values[concat_values];
    UNROLLED_FOR (int i = 0; i < concat_values; i++) {
        const unsigned item = min(first + i * item_threads, total - 1);
        values[i] = fg_concat_element(&call.node, Operands(call, item / size).at, item % size);
    }
    UNROLLED_FOR (int i = 0; i < concat_values; i++)
        if (first + i * item_threads < total)
            call.out[first + i * item_threads] = values[i];
}

// For runs of at least a warp's size.
__global__ void reduce(const GRID_CONSTANT fg_float_call call, unsigned total) {
    const unsigned size = fg_shape_size(call.node.out), item = warp_item();
    if (item >= total)
        return;
    double part = fg_reduce_part(&call.node, Operands(call, item / size).at, item % size,
                                 threadIdx.x % warp_size, warp_size);
    part =
        across_warp(part, [&](double a, double b) { return fg_reduce_pair(call.node.function.kind, a, b); });
    if (threadIdx.x % warp_size == 0)
        call.out[item] = part;
}

__global__ void softmax(const GRID_CONSTANT fg_float_call call, unsigned total) {
    const unsigned length = call.node.run.length, rows = fg_shape_size(call.node.out) / length,
                   item = warp_item();
    if (item >= total)
        return;
    const float *in = Operands(call, item / rows).at[FG_OPERAND_A] + item % rows * length;
    float largest = -INFINITY, sum = 0;
    for (unsigned i = threadIdx.x % warp_size; i < length; i += warp_size)
        largest = fmaxf(largest, in[i]);
    largest = warp_max(largest);
    for (unsigned i = threadIdx.x % warp_size; i < length; i += warp_size)
        sum += expf(in[i] - largest);
    sum = warp_sum(sum);
    for (unsigned i = threadIdx.x % warp_size; i < length; i += warp_size)
        call.out[item * length + i] = expf(in[i] - largest) / sum;
}

// A warp takes one pixel.
__global__ void layer_norm(const GRID_CONSTANT fg_float_call call, unsigned total) {
    const unsigned channels = call.node.out.channels, pixels = fg_shape_pixels(call.node.out),
                   item = warp_item();
    if (item >= total)
        return;
    const float *in = Operands(call, item / pixels).at[FG_OPERAND_A] + item % pixels * channels;
    auto mean_of = [&](auto term) {
        double sum = 0;
        for (unsigned c = threadIdx.x % warp_size; c < channels; c += warp_size)
            sum += term(in[c]);
        return static_cast<float>(warp_sum(sum) / channels);
    };
    const float mean = call.node.norm.is_rms ? 0 : mean_of([](float x) { return x; });
    const float scale =
        1 / sqrtf(mean_of([&](float x) { return (x - mean) * (x - mean); }) + call.node.norm.epsilon);
    for (unsigned c = threadIdx.x % warp_size; c < channels; c += warp_size)
        call.out[item * channels + c] =
            finish_element(call, item / pixels, item % pixels * channels + c, (in[c] - mean) * scale);
}

// Layers with many outputs and short sums, such as those of a conditional batch norm.
__host__ __device__ bool is_wide(const fg_node &node) {
    return fg_shape_size(node.in) <= dense_inputs && fg_shape_size(node.out) >= 2 * item_threads;
}

// A block makes 256 outputs of 16 images, and a thread one output of each.
__device__ void dense_wide(const fg_float_call &call, int count, float (&inputs)[dense_inputs][wide_images]) {
    const int input_count = fg_shape_size(call.node.in), output_count = fg_shape_size(call.node.out);
    const int column_blocks = FG_CEIL_DIV(output_count, item_threads);
    const int column = blockIdx.x % column_blocks * item_threads + threadIdx.x,
              first_image = blockIdx.x / column_blocks * wide_images;
    if (first_image >= count)
        return;
    for (int i = threadIdx.x; i < input_count * wide_images; i += item_threads) {
        const int image = min(first_image + i % wide_images, count - 1);
        inputs[i / wide_images][i % wide_images] =
            call.operands[FG_OPERAND_A].data[image * input_count + i / wide_images];
    }
    __syncthreads();
    if (column >= output_count)
        return;
    float sums[wide_images] = {};
    with_weight_type(call.weight_type, [&](fg_element_type type) {
#pragma unroll 8
        for (int input = 0; input < input_count; input++) {
            const float weight = weight_at(call.operands[FG_OPERAND_B].data, type,
                                           static_cast<size_t>(input) * output_count + column);
            UNROLLED_FOR (int image = 0; image < wide_images; image++)
                sums[image] = fmaf(inputs[input][image], weight, sums[image]);
        }
    });
    const float *bias = call.operands[FG_OPERAND_BIAS].data;
    const bool is_linear = fg_has_linear_epilogue(&call.node);
    UNROLLED_FOR (int i = 0; i < wide_images; i++)
        if (const int image = first_image + i; image < count)
            call.out[image * output_count + column] = is_linear
                                                          ? sums[i] + (bias ? __ldg(bias + column) : 0)
                                                          : finish_element(call, image, column, sums[i]);
}

// Otherwise a block makes 32 outputs of 8 images. Its warps take the inputs in turn, so that a long sum is
// not one chain of loads, and then each warp adds up one image.
__global__ __launch_bounds__(item_threads, 3) void dense_small(const GRID_CONSTANT fg_small_calls all,
                                                               int count) {
    static_assert(dense_images == dense_warps && dense_inputs == item_threads,
                  "a warp for each image, a thread for each input");
    __shared__ __align__(16) float inputs[dense_inputs][dense_images], wide_inputs[dense_inputs][wide_images];
    __shared__ float parts[dense_warps][dense_images][warp_size];
    const fg_float_call &call = all.calls[blockIdx.y];
    if (is_wide(call.node))
        return dense_wide(call, count, wide_inputs);
    const int input_count = fg_shape_size(call.node.in), output_count = fg_shape_size(call.node.out);
    const int column_blocks = FG_CEIL_DIV(output_count, warp_size), warp = threadIdx.x / warp_size,
              lane = threadIdx.x % warp_size;
    const int column = blockIdx.x % column_blocks * warp_size + lane,
              first_image = blockIdx.x / column_blocks * dense_images;
    if (first_image >= count)
        return;
    const int own_column = min(column, output_count - 1);
    float sums[dense_images] = {};
    for (int first = 0; first < input_count; first += dense_inputs) {
        float row_weights[dense_inputs / dense_warps];
        with_weight_type(call.weight_type, [&](fg_element_type type) {
            UNROLLED_FOR (int i = 0; i < dense_inputs / dense_warps; i++) {
                const int input = first + i * dense_warps + warp;
                row_weights[i] = input < input_count
                                     ? weight_at(call.operands[FG_OPERAND_B].data, type,
                                                 static_cast<size_t>(input) * output_count + own_column)
                                     : 0;
            }
        });
        __syncthreads();
#pragma unroll
        for (int image = 0; image < dense_images; image++) {
            const int input = first + threadIdx.x;
            const bool real = input < input_count && first_image + image < count;
            inputs[threadIdx.x][image] =
                real ? call.operands[FG_OPERAND_A].data[(first_image + image) * input_count + input] : 0;
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < dense_inputs / dense_warps; i++)
#pragma unroll
            for (int image = 0; image < dense_images; image++)
                sums[image] = fmaf(inputs[i * dense_warps + warp][image], row_weights[i], sums[image]);
    }
#pragma unroll
    for (int image = 0; image < dense_images; image++)
        parts[warp][image][lane] = sums[image];
    __syncthreads();
    float sum = 0;
    for (auto &part : parts)
        sum += part[warp][lane];
    const int image = first_image + warp;
    if (image < count && column < output_count)
        call.out[image * output_count + column] = finish_element(call, image, column, sum);
}

size_t largest_output(const fg_small_calls &all) {
    size_t largest = 0;
    for (int i = 0; i < all.count; i++)
        largest = FG_MAX(largest, fg_shape_size(all.calls[i].node.out));
    return largest;
}

} // namespace

cudaError_t fg_cuda_prepare_general() {
    return prepare_kernels(0, general, dense_small);
}

cudaError_t fg_cuda_general(const fg_float_call *call, fg_launch launch) {
    const fg_node &node = call->node;
    const size_t values = launch.count * fg_shape_size(node.out);
    auto warp_for_each = [&](auto kernel, size_t items) {
        return launch_kernel(kernel, item_blocks(items * warp_size), item_threads, 0, launch.stream, *call,
                             items);
    };
    if (node.op == FG_OP_SOFTMAX)
        return warp_for_each(softmax, values / node.run.length);
    if (node.op == FG_OP_LAYER_NORM)
        return warp_for_each(layer_norm, values / node.out.channels);
    if (node.op == FG_OP_REDUCE && node.run.length >= warp_size)
        return warp_for_each(reduce, values);
    if (node.op == FG_OP_CONCAT)
        return launch_kernel(concat, item_blocks(FG_CEIL_DIV(values, concat_values)), item_threads, 0,
                             launch.stream, *call, values);
    const fg_small_calls alone = {1, {*call}};
    return fg_cuda_general_small(&alone, launch);
}

cudaError_t fg_cuda_general_small(const fg_small_calls *calls, fg_launch launch) {
    return launch_kernel(general, dim3(item_blocks(launch.count * largest_output(*calls)), calls->count),
                         item_threads, 0, launch.stream, *calls, launch.count);
}

cudaError_t fg_cuda_dense_small(const fg_small_calls *calls, fg_launch launch) {
    unsigned blocks = 0;
    for (int i = 0; i < calls->count; i++) {
        const fg_node &node = calls->calls[i].node;
        const int outputs = is_wide(node) ? item_threads : warp_size,
                  images = is_wide(node) ? wide_images : dense_images;
        blocks =
            FG_MAX(blocks, FG_CEIL_DIV(fg_shape_size(node.out), outputs) * FG_CEIL_DIV(launch.count, images));
    }
    return launch_kernel(dense_small, dim3(blocks, calls->count), item_threads, 0, launch.stream, *calls,
                         launch.count);
}
