// The first layer's input: a warp per image copies or makes its latent, and appends its label's row.

#include "cuda/launch.cuh"
#include "shared/philox.h"

namespace {

__global__ void input(fg_cuda_source source, float *out, int count, uint8_t *flags) {
    const int image = item_index() / warp_size, lane = threadIdx.x % warp_size;
    if (image >= count)
        return;
    const size_t place = source.picks ? source.picks[image] : image;
    const uint64_t index = source.indices ? source.indices[place] : source.first + place;
    out += static_cast<size_t>(image) * (source.latent_size + source.label_size);

    float energy = 0;
    for (int block = lane; 4 * block < source.latent_size; block += warp_size) {
        float values[4];
        if (!source.latents)
            fg_seeded_block(source.seeding, index, block, values);
        for (int i = 0; i < 4 && 4 * block + i < source.latent_size; i++) {
            float value =
                source.latents ? source.latents[place * source.latent_size + 4 * block + i] : values[i];
            out[4 * block + i] = value;
            energy = fmaf(value, value, energy);
        }
    }
    for (int distance = warp_size / 2; distance > 0; distance /= 2)
        energy += __shfl_xor_sync(whole_warp, energy, distance);
    if (lane == 0)
        flags[image] = energy > source.energy_limit;

    if (source.class_count == 0)
        return;
    size_t label = source.labels ? source.labels[place] : index % source.class_count;
    const float *row = source.label_table + label * source.label_size;
    __syncwarp(); // other lanes wrote the latent
    for (int i = lane; i < source.label_size; i += warp_size)
        out[source.latent_size + i] = row[i] * (source.label_multiplies ? out[i] : 1);
}

} // namespace

cudaError_t fg_cuda_prepare_input() {
    return prepare_kernels(0, input);
}

cudaError_t fg_cuda_input(const fg_cuda_source *source, float *out, fg_launch launch) {
    return launch_kernel(input, item_blocks(static_cast<size_t>(launch.count) * warp_size), item_threads, 0,
                         launch.stream, *source, out, launch.count, launch.flags);
}
