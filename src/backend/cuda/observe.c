/* Checks on the device, for tests. All buffers are parts of one allocation, so neither guard bands around it
 * nor compute-sanitizer would see a kernel write into its neighbour. Here the step's outputs are first filled
 * with NaN, and every other byte of the arena must be as it was afterwards. */
#include "backend/cuda/device.h"

#include "base/half.h"

#include <stdlib.h>

enum {
    POISON = 0xff, /* NaN in float32 and float16 */
};

typedef struct {
    size_t first, end;
} byte_range;

static byte_range range_of(const fg_gpu_program *program, int buffer) {
    fg_live_range range = program->ranges[buffer];
    return (byte_range){range.offset * (size_t)program->capacity,
                        (range.offset + range.bytes) * (size_t)program->capacity};
}

/* `floats` has room for the value and then for its scales. */
static fg_status show_value(fg_device *device, const fg_gpu_run *run, int buffer, const char *arena,
                            float *floats, fg_error *error) {
    const fg_gpu_buffer *own = &run->program->buffers[buffer];
    const fg_gpu_value *value = &device->plan.values[own->value];
    const char *data = arena + range_of(run->program, buffer).first;
    size_t size = (size_t)device->model->graph.values[own->value].size,
           channels = (size_t)value->shape.channels;
    size_t pitch = (size_t)fg_pitch(value->shape.channels),
           plane_size = fg_cuda_map(device, run, buffer).plane_size;
    float *scales = floats + size;
    if (own->format < FG_SCHEME_COUNT)
        FG_TRY(fg_cuda_copy(device, scales, value->scales.scales, channels * sizeof *scales, error));
    for (size_t image = 0; image < (size_t)run->count; image++) {
        const uint16_t *parts = (const uint16_t *)data + image * (size / channels) * pitch;
        for (size_t i = 0; own->format < FG_SCHEME_COUNT && i < size; i++) {
            size_t at = i / channels * pitch + i % channels;
            float correction = own->format == FG_SCHEME_HALF ? 0 : fg_float_from_half(parts[plane_size + at]);
            floats[i] = (fg_high_share(own->format) * fg_float_from_half(parts[at]) + correction) /
                        scales[i % channels];
        }
        size_t place = (size_t)run->source.skipped + image;
        run->observer->observe(run->observer->context, own->value,
                               run->source.picks ? (size_t)run->source.picks[place] : place,
                               own->format < FG_SCHEME_COUNT ? floats : (const float *)data + image * size);
    }
    return FG_OK;
}

static fg_status check_step(fg_device *device, const fg_gpu_run *run, const fg_gpu_step *step,
                            fg_step_launcher *launch, char *before, char *after, float *floats,
                            fg_error *error) {
    const int written[] = {step->out, step->second_out, step->rgb_out, step->scratch, step->table};
    for (size_t i = 0; i < FG_LENGTH(written); i++) {
        byte_range range = range_of(run->program, written[i]);
        FG_CUDA_TRY(
            cudaMemsetAsync(device->arena + range.first, POISON, range.end - range.first, device->compute));
    }
    FG_CUDA_TRY(
        cudaMemcpyAsync(before, device->arena, device->arena_bytes, cudaMemcpyDeviceToHost, device->compute));
    FG_TRY(launch(device, run, step, error));
    FG_CUDA_TRY(
        cudaMemcpyAsync(after, device->arena, device->arena_bytes, cudaMemcpyDeviceToHost, device->compute));
    FG_CUDA_TRY(cudaStreamSynchronize(device->compute));
    for (size_t i = 0; i < FG_LENGTH(written); i++) {
        byte_range range = range_of(run->program, written[i]);
        memcpy(before + range.first, after + range.first, range.end - range.first);
        if (run->program->buffers[written[i]].value && !run->program->buffers[written[i]].holds_head_blocks)
            FG_TRY(show_value(device, run, written[i], after, floats, error));
    }
    if (memcmp(before, after, device->arena_bytes) != 0)
        return FG_FAIL(error, FG_FAILURE, "GPU %d: %s wrote outside its buffers for node %d", device->ordinal,
                       step->kernel->name, step->index);
    return FG_OK;
}

fg_status fg_cuda_observe_step(fg_device *device, const fg_gpu_run *run, const fg_gpu_step *step,
                               fg_step_launcher *launch, fg_error *error) {
    char *copies = malloc(2 * device->arena_bytes);
    float *floats = malloc(2 * fg_shape_size(step->node.out) * sizeof *floats);
    fg_status status = copies && floats ? check_step(device, run, step, launch, copies,
                                                     copies + device->arena_bytes, floats, error)
                                        : fg_cuda_out_of_host_memory(device, error);
    free(copies);
    free(floats);
    return status;
}
