// The source nodes, which read the batch or the invocation. Also the way back into a
// batch for images that were picked from it.

#include "cuda/launch.cuh"
#include "shared/noise.h"

namespace {

// Without rows of the user's, the probe invents named inputs. It takes a long one for a second latent, and a
// short one for strengths or attributes between 0 and 1.
constexpr int min_normal_input = 17, probe_stream = 1 << 30;

constexpr int large_latent = 4096, large_latent_threads = 1024;

struct Image {
    size_t position;
    uint64_t index;

    __device__ Image(const fg_cuda_source &source, int image)
        : position(source.picks ? source.picks[source.skipped + image] : source.skipped + image),
          index(source.indices ? source.indices[position] : source.first + position) {}
};

// A warp for each image, or for a large latent a whole block.
template <int Threads>
__global__ __launch_bounds__(FG_MAX(Threads, item_threads)) void latent(
    const GRID_CONSTANT fg_cuda_source source, int size, float *out, int count, uint8_t *flags) {
    __shared__ float warp_sums[Threads / warp_size];
    const int image = (blockIdx.x * blockDim.x + threadIdx.x) / Threads, lane = threadIdx.x % Threads;
    if (image >= count)
        return;
    const Image own(source, image);
    float squared_norm = 0;
#pragma unroll 2
    for (int block = lane; 4 * block < size; block += Threads) {
        float values[4];
        if (source.rows)
            UNROLLED_FOR (int i = 0; i < 4; i++)
                values[i] =
                    __ldg(source.rows + own.position * source.row_size + min(4 * block + i, size - 1));
        else
            fg_seeded_block(source.seeding, own.index, block, values);
        UNROLLED_FOR (int i = 0; i < 4; i++)
            if (4 * block + i < size) {
                if (out)
                    out[image * size + 4 * block + i] = values[i];
                squared_norm = fmaf(values[i], values[i], squared_norm);
            }
    }
    squared_norm = warp_sum(squared_norm);
    if constexpr (Threads > warp_size) {
        if (lane % warp_size == 0)
            warp_sums[lane / warp_size] = squared_norm;
        __syncthreads();
        for (int warp = 1; lane == 0 && warp < Threads / warp_size; warp++)
            squared_norm += warp_sums[warp];
    }
    if (lane == 0 && squared_norm > source.squared_norm_limit)
        flags[image] = 1;
}

// A thread for each four values.
__global__ void other_source(const GRID_CONSTANT fg_cuda_source source, fg_op op, int size, int start,
                             bool uniform, float *out, int count) {
    const int blocks = FG_CEIL_DIV(size, 4), image = item_index() / blocks, block = item_index() % blocks;
    if (image >= count)
        return;
    const Image own(source, image);
    const bool invented = op == FG_OP_INPUT && !source.rows, is_short = size < min_normal_input;
    float values[4];
    if (op == FG_OP_LABEL)
        values[0] = source.labels ? source.labels[own.position] : own.index % source.class_count;
    else if (op == FG_OP_NOISE || invented)
        fg_noise_block(source.seeding.seed, own.index,
                       invented ? probe_stream + start : source.noise_stream + start,
                       invented ? is_short : uniform, block, values);
    for (int i = 0; i < 4 && 4 * block + i < size; i++) {
        if (op == FG_OP_INPUT && source.rows)
            values[i] = source.rows[own.position * source.row_size + start + 4 * block + i];
        else if (op == FG_OP_VARIABLE)
            values[i] = source.variable[image * size + 4 * block + i];
        else if (op == FG_OP_ARGUMENT)
            values[i] = source.arguments[start + 4 * block + i];
        out[image * size + 4 * block + i] = invented && is_short ? fabsf(values[i]) : values[i];
    }
}

template <typename Word>
__global__ void scatter(const Word *images, unsigned words, const int32_t *picks, Word *to,
                        const uint8_t *flags, uint8_t *to_flags) {
    const size_t image = blockIdx.x, position = picks[image];
    for (unsigned i = blockIdx.y * item_threads + threadIdx.x; i < words; i += gridDim.y * item_threads)
        to[position * words + i] = images[image * words + i];
    if (threadIdx.x == 0 && blockIdx.y == 0)
        to_flags[position] = flags[image];
}

template <typename Word>
cudaError_t scatter_words(const void *images, size_t image_bytes, const int32_t *picks, void *to,
                          uint8_t *to_flags, fg_launch launch) {
    const size_t words = image_bytes / sizeof(Word);
    return launch_kernel(scatter<Word>, dim3(launch.count, FG_MIN(item_blocks(FG_CEIL_DIV(words, 8)), 1024u)),
                         item_threads, 0, launch.stream, static_cast<const Word *>(images), words, picks,
                         static_cast<Word *>(to), launch.flags, to_flags);
}

} // namespace

cudaError_t fg_cuda_prepare_sources() {
    return prepare_kernels(0, latent<warp_size>, other_source);
}

cudaError_t fg_cuda_source_node(const fg_cuda_source *source, const fg_node *node, float *out,
                                fg_launch launch) {
    const size_t count = launch.count, size = fg_shape_size(node->out);
    if (node->op == FG_OP_LATENT && size >= large_latent)
        return launch_kernel(latent<large_latent_threads>, count, large_latent_threads, 0, launch.stream,
                             *source, size, out, launch.count, launch.flags);
    if (node->op == FG_OP_LATENT)
        return launch_kernel(latent<warp_size>, item_blocks(count * warp_size), item_threads, 0,
                             launch.stream, *source, size, out, launch.count, launch.flags);
    return launch_kernel(other_source, item_blocks(count * FG_CEIL_DIV(size, 4)), item_threads, 0,
                         launch.stream, *source, node->op, size, node->source.index, node->source.uniform,
                         out, launch.count);
}

cudaError_t fg_cuda_scatter(const void *images, size_t image_bytes, const int32_t *picks, void *to,
                            uint8_t *to_flags, fg_launch launch) {
    bool aligned = (image_bytes | reinterpret_cast<uintptr_t>(to)) % sizeof(uint4) == 0;
    return (aligned ? scatter_words<uint4> : scatter_words<uint8_t>)(images, image_bytes, picks, to, to_flags,
                                                                     launch);
}
