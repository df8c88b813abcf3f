// Float32 maps to planes and back, where a tensor-core layer has another kind of neighbour.

#include "cuda/launch.cuh"
#include "cuda/rounding.cuh"

namespace {

// A thread makes two neighbouring channels, padding included.
__global__ void split(const float *__restrict__ in, fg_scaled_map map, fg_planes out, unsigned pairs,
                      uint8_t *flags) {
    const unsigned index = 2 * item_index(), channels = map.shape.channels, pitch = fg_pitch(channels);
    if (item_index() >= pairs)
        return;
    const unsigned pixel = index / pitch, channel = index % pitch;
    auto scaled = [&](unsigned c) { return c < channels ? in[pixel * channels + c] * map.scales[c] : 0; };
    store_pair(out, index, scaled(channel), scaled(channel + 1),
               flags + pixel / (map.shape.height * map.shape.width));
}

__global__ void join(fg_planes in, fg_scaled_map map, fg_activation activation, float *__restrict__ out,
                     unsigned total) {
    const unsigned index = item_index(), channels = map.shape.channels;
    if (index >= total)
        return;
    const __half *parts = reinterpret_cast<const __half *>(in.data) + index / channels * fg_pitch(channels);
    const unsigned channel = index % channels;
    float value = __half2float(parts[channel]);
    if (in.scheme == FG_SCHEME_SPLIT)
        value += __half2float(parts[in.plane_size + channel]);
    out[index] = fg_activate(activation, value / map.scales[channel]);
}

} // namespace

cudaError_t fg_cuda_prepare_planes() {
    return prepare_kernels(0, split, join);
}

cudaError_t fg_cuda_split(const float *in, fg_scaled_map map, fg_planes out, fg_launch launch) {
    size_t pixels = static_cast<size_t>(launch.count) * map.shape.height * map.shape.width;
    size_t pairs = pixels * fg_pitch(map.shape.channels) / 2;
    return launch_kernel(split, item_blocks(pairs), item_threads, 0, launch.stream, in, map, out, pairs,
                         launch.flags);
}

cudaError_t fg_cuda_join(fg_planes in, fg_scaled_map map, fg_activation activation, float *out,
                         fg_launch launch) {
    size_t total = launch.count * fg_shape_size(map.shape);
    return launch_kernel(join, item_blocks(total), item_threads, 0, launch.stream, in, map, activation, out,
                         total);
}
