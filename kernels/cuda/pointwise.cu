// The float32 layers that multiply no matrices, and the conversion to pixels. A thread makes one value,
// except in instance normalisation, where a block takes 32 channels of one image.

#include "cuda/launch.cuh"

namespace {

constexpr int norm_rows = 8;

__device__ float blend(float low, float high, float fraction) {
    return fmaf(high - low, fraction, low);
}

__device__ float resized(const fg_layer &layer, const fg_blend *blends, const float *in, unsigned at) {
    unsigned channels = layer.out.channels, pixel = at / channels;
    fg_blend y = blends[pixel / layer.out.width], x = blends[layer.out.height + pixel % layer.out.width];
    auto along_row = [&](int row) {
        const float *values = in + row * layer.in.width * channels + at % channels;
        float low = values[x.low * channels];
        return x.low == x.high ? low : blend(low, values[x.high * channels], x.fraction);
    };
    float low = along_row(y.low);
    return y.low == y.high ? low : blend(low, along_row(y.high), y.fraction);
}

__global__ void pointwise(fg_layer layer, const float *__restrict__ parameters, const float *__restrict__ in,
                          float *__restrict__ out, unsigned total) {
    const unsigned index = item_index(), size = fg_shape_size(layer.out);
    if (index >= total)
        return;
    const unsigned at = index % size;
    const float *weights = parameters + layer.weights;
    in += index / size * fg_shape_size(layer.in);
    float value;
    if (layer.kind == FG_LAYER_AFFINE)
        value = fmaf(in[at], weights[at % layer.period], parameters[layer.bias + at % layer.period]);
    else if (layer.kind == FG_LAYER_RESIZE)
        value = resized(layer, reinterpret_cast<const fg_blend *>(weights), in, at);
    else
        value = in[reinterpret_cast<const int32_t *>(weights)[at]];
    out[index] = fg_activate(layer.activation, value);
}

// The sum over the block's rows, for each lane. Sums of many pixels would drift in float32.
__device__ double sum_rows(double value) {
    __shared__ double parts[norm_rows][warp_size];
    __syncthreads();
    parts[threadIdx.y][threadIdx.x] = value;
    __syncthreads();
    double sum = 0;
    for (auto &part : parts)
        sum += part[threadIdx.x];
    return sum;
}

__global__ void instance_norm(fg_layer layer, const float *__restrict__ parameters,
                              const float *__restrict__ in, float *__restrict__ out) {
    const int channels = layer.in.channels, blocks = FG_CEIL_DIV(channels, warp_size);
    const int channel = blockIdx.x % blocks * warp_size + threadIdx.x,
              pixels = layer.in.height * layer.in.width;
    const size_t first = blockIdx.x / blocks * fg_shape_size(layer.in) + channel;
    auto for_each_value = [&](auto visit) {
        for (int pixel = threadIdx.y; pixel < pixels && channel < channels; pixel += norm_rows)
            visit(first + pixel * channels);
    };

    double sum = 0, squares = 0;
    for_each_value([&](size_t at) { sum += in[at]; });
    const float mean = sum_rows(sum) / pixels;
    for_each_value([&](size_t at) { squares += static_cast<double>(in[at] - mean) * (in[at] - mean); });
    const float shrink = rsqrt(sum_rows(squares) / pixels + layer.epsilon);
    for_each_value([&](size_t at) {
        out[at] =
            fg_activate(layer.activation, fmaf((in[at] - mean) * shrink, parameters[layer.weights + channel],
                                               parameters[layer.bias + channel]));
    });
}

__global__ void finish(const float *in, unsigned image_size, fg_pixel_format pixels, void *images,
                       unsigned total, uint8_t *flags) {
    const unsigned index = item_index();
    if (index >= total)
        return;
    const float value = in[index];
    if (!isfinite(value))
        flags[index / image_size] = 1;
    if (pixels.dtype == FG_DTYPE_FLOAT32)
        static_cast<float *>(images)[index] = value;
    else
        static_cast<uint8_t *>(images)[index] = fg_quantize(pixels.quantizer, value);
}

} // namespace

cudaError_t fg_cuda_prepare_pointwise() {
    return prepare_kernels(0, pointwise, instance_norm, finish);
}

cudaError_t fg_cuda_pointwise(const fg_layer *layer, const float *parameters, const float *in, float *out,
                              fg_launch launch) {
    if (layer->kind == FG_LAYER_INSTANCE_NORM)
        return launch_kernel(instance_norm, launch.count * FG_CEIL_DIV(layer->in.channels, warp_size),
                             dim3(warp_size, norm_rows), 0, launch.stream, *layer, parameters, in, out);
    size_t total = launch.count * fg_shape_size(layer->out);
    return launch_kernel(pointwise, item_blocks(total), item_threads, 0, launch.stream, *layer, parameters,
                         in, out, total);
}

cudaError_t fg_cuda_finish(const float *in, int image_size, fg_pixel_format pixels, void *images,
                           fg_launch launch) {
    size_t total = static_cast<size_t>(launch.count) * image_size;
    return launch_kernel(finish, item_blocks(total), item_threads, 0, launch.stream, in, image_size, pixels,
                         images, total, launch.flags);
}
