/* Checks on the device, for tests. All buffers are parts of one allocation, so neither guard bands around it
 * nor compute-sanitizer would see a kernel write into its neighbour. Here the step's outputs are first filled
 * with NaN, and every other byte of the arena must be as it was afterwards. */
#include "backend/cuda/device.h"

#include "base/half.h"

#include <stdlib.h>

enum {
    POISON = 0xff, /* NaN in float32 and float16 */
};

/* A buffer's bytes in the arena: `rows` runs of `width`, `pitch` apart. Only a view has several. */
typedef struct {
    size_t first, width, pitch, rows;
} region;

/* A view's planes are whole numbers of pixels apart only if they have no padding, so each is a region. */
static region region_of(const fg_device *device, const fg_gpu_run *run, int buffer, int plane) {
    const fg_gpu_buffer *own = &run->program->buffers[buffer];
    size_t capacity = (size_t)run->program->capacity, bytes = run->program->ranges[buffer].bytes * capacity;
    fg_map map = fg_cuda_map(device, run, buffer);
    if (buffer <= FG_OUTPUT_BUFFER)
        return (region){0};
    size_t first = (size_t)((char *)map.data - device->arena);
    if (!fg_gpu_is_view(run->program, buffer))
        return (region){first, bytes, bytes, plane == 0};
    return (region){first + (size_t)plane * map.plane_size * 2, (size_t)own->shape.channels * 2,
                    (size_t)map.pitch * 2,
                    plane < fg_scheme_planes(own->format) ? capacity * fg_shape_pixels(own->shape) : 0};
}

/* `floats` has room for the value and then for its scales. */
static fg_status show_value(fg_device *device, const fg_gpu_run *run, int buffer, const char *arena,
                            float *floats, fg_error *error) {
    const fg_gpu_buffer *own = &run->program->buffers[buffer];
    const char *data = arena + region_of(device, run, buffer, 0).first;
    fg_map map = fg_cuda_map(device, run, buffer);
    size_t size = (size_t)run->network->plan.graph->values[own->value].size,
           channels = (size_t)own->shape.channels;
    bool in_scheme = fg_is_scheme(own->format);
    float *scales = floats + size;
    if (in_scheme)
        FG_TRY(fg_cuda_copy(device, scales, fg_cuda_scales(run, buffer).scales, channels * sizeof *scales,
                            error));
    for (size_t image = 0; image < (size_t)run->count; image++) {
        for (size_t i = 0; in_scheme && i < size; i++) {
            const uint16_t *high =
                (const uint16_t *)data + (image * size + i) / channels * (size_t)map.pitch + i % channels;
            float correction = own->format == FG_SCHEME_HALF ? 0 : fg_float_from_half(high[map.plane_size]);
            floats[i] =
                (fg_high_share(own->format) * fg_float_from_half(*high) + correction) / scales[i % channels];
        }
        size_t position = (size_t)run->source.skipped + image;
        run->observer->observe(run->observer->context, own->value,
                               run->source.picks ? (size_t)run->source.picks[position] : position,
                               in_scheme ? floats : (const float *)data + image * size);
    }
    return FG_OK;
}

static fg_status check_step(fg_device *device, const fg_gpu_run *run, const fg_gpu_step *step, char *before,
                            char *after, float *floats, fg_error *error) {
    const int written[] = {step->out,     step->fused_out, step->rgb_out,
                           step->scratch, step->table,     step->moments_out};
    region regions[2 * FG_LENGTH(written)];
    for (size_t i = 0; i < FG_LENGTH(regions); i++) {
        region own = regions[i] = region_of(device, run, written[i / 2], (int)(i % 2));
        if (own.rows > 0 && own.width > 0)
            FG_CUDA_TRY(cudaMemset2DAsync(device->arena + own.first, own.pitch, POISON, own.width, own.rows,
                                          device->compute));
    }
    FG_CUDA_TRY(
        cudaMemcpyAsync(before, device->arena, device->arena_bytes, cudaMemcpyDeviceToHost, device->compute));
    FG_TRY(fg_cuda_launch_step(device, run, step, error));
    FG_CUDA_TRY(
        cudaMemcpyAsync(after, device->arena, device->arena_bytes, cudaMemcpyDeviceToHost, device->compute));
    FG_CUDA_TRY(cudaStreamSynchronize(device->compute));
    for (const region *own = regions; own < regions + FG_LENGTH(regions); own++)
        for (size_t row = 0, at = own->first; row < own->rows; row++, at += own->pitch)
            memcpy(before + at, after + at, own->width);
    for (size_t i = 0; i < FG_LENGTH(written); i++)
        if (run->program->buffers[written[i]].value && !run->program->buffers[written[i]].holds_output_blocks)
            FG_TRY(show_value(device, run, written[i], after, floats, error));
    if (memcmp(before, after, device->arena_bytes) != 0)
        return FG_FAIL(error, FG_FAILURE, "GPU %d: %s wrote outside its buffers for node %d", device->ordinal,
                       fg_gpu_kernels[step->kernel].name, step->index);
    return FG_OK;
}

fg_status fg_cuda_observe_step(fg_device *device, const fg_gpu_run *run, const fg_gpu_step *step,
                               fg_error *error) {
    char *copies = malloc(2 * device->arena_bytes);
    float *floats = malloc(2 * fg_shape_size(step->node.out) * sizeof *floats);
    fg_status status =
        copies && floats ? check_step(device, run, step, copies, copies + device->arena_bytes, floats, error)
                         : fg_cuda_out_of_host_memory(device, error);
    free(copies);
    free(floats);
    return status;
}
