/* Launches a model's layers one after another, converting maps where float32 and tensor kernels meet. */
#include "backend/cuda/device.h"

#include "base/nvtx.h"

/* The map in flight, and the buffer that the next kernel writes. */
typedef struct {
    void *current, *next;
    fg_launch launch;
} progress;

static void swap(progress *at) {
    void *written = at->next;
    at->next = at->current;
    at->current = written;
}

static fg_planes planes(const fg_device *device, void *map, fg_scheme scheme) {
    return (fg_planes){map, device->plane_size, scheme};
}

static fg_status run_float32(fg_device *device, const fg_step *step, const fg_layer *layer, progress *at,
                             fg_error *error) {
    if (fg_step_multiplies(step))
        FG_CUDA_TRY(fg_cuda_conv_fp32(layer, device->parameters, at->current, at->next, at->launch));
    else
        FG_CUDA_TRY(fg_cuda_pointwise(layer, device->parameters, at->current, at->next, at->launch));
    swap(at);
    return FG_OK;
}

/* An output is measured before its activation, which shows the size of a channel that is rarely positive. */
static fg_status run_calibrating(fg_device *device, const fg_step *step, progress *at, fg_error *error) {
    const fg_activation none = {.kind = FG_ACTIVATION_NONE};
    fg_layer linear = step->layer;
    if (!step->linked)
        FG_CUDA_TRY(fg_cuda_measure(at->current, step->in, none, true, device->scratch, at->launch));
    if (step->out.scales)
        linear.activation = none;
    FG_TRY(run_float32(device, step, &linear, at, error));
    if (step->out.scales)
        FG_CUDA_TRY(fg_cuda_measure(at->current, step->out, step->layer.activation, false, device->scratch,
                                    at->launch));
    FG_CUDA_TRY(fg_cuda_pack(&step->layer, device->parameters, step->in, step->out, step->packed,
                             device->scratch, at->launch.stream));
    return FG_OK;
}

static float slope_of(const fg_step *step) {
    fg_activation activation = step->layer.activation;
    if (!step->activates || activation.kind == FG_ACTIVATION_NONE)
        return 1;
    return activation.kind == FG_ACTIVATION_LEAKY_RELU ? activation.alpha : 0;
}

static fg_status run_tensor(fg_device *device, const fg_chain *chain, const fg_step *step, progress *at,
                            fg_error *error) {
    fg_scheme scheme = fg_step_scheme(step, chain->tier);
    if (!step->linked) {
        FG_CUDA_TRY(fg_cuda_split(at->current, step->in, planes(device, at->next, scheme), at->launch));
        swap(at);
    }
    bool handed_on = step + 1 < device->plan.steps + device->plan.step_count && step[1].linked;
    fg_scheme joined = scheme == FG_SCHEME_HALF ? FG_SCHEME_HALF : FG_SCHEME_SPLIT;
    fg_tensor_call call = {
        .layer = step->layer,
        .packed = step->packed,
        .in = planes(device, at->current, scheme),
        .out = planes(device, at->next, handed_on ? fg_step_scheme(step + 1, chain->tier) : joined),
        .slope = slope_of(step),
        .tiles = step->tiles,
        .images = chain->images,
        .pixels = chain->pixels,
        .multiprocessors = device->abilities.multiprocessors,
    };
    FG_CUDA_TRY(step->kernel->launch(&call, at->launch));
    swap(at);
    if (handed_on || step->kernel->head)
        return FG_OK;
    fg_activation rest =
        step->activates ? (fg_activation){.kind = FG_ACTIVATION_NONE} : step->layer.activation;
    FG_CUDA_TRY(fg_cuda_join(call.out, step->out, rest, at->next, at->launch));
    swap(at);
    return FG_OK;
}

static fg_status run_input(fg_device *device, const fg_chain *chain, progress *at, fg_error *error) {
    const fg_model *model = device->model;
    fg_cuda_source source = chain->source;
    source.latent_size = model->latent_size;
    source.class_count = model->class_count;
    source.label_size = model->label_size;
    source.label_multiplies = model->label_multiplies;
    source.label_table = device->parameters + model->label_table;
    source.energy_limit = chain->tier == FG_SCHEME_FP8 ? device->probe.energy_limit : INFINITY;
    FG_CUDA_TRY(fg_cuda_input(&source, at->current, at->launch));
    return FG_OK;
}

static fg_status run_step(fg_device *device, const fg_chain *chain, int index, progress *at,
                          fg_error *error) {
    const fg_step *step = &device->plan.steps[index];
    bool tensor = step->kernel && chain->tier != FG_TIER_FLOAT32;
    if (chain->marks)
        FG_CUDA_TRY(cudaEventRecord(chain->marks[index], device->compute));
    if (index == 0)
        FG_TRY(run_input(device, chain, at, error));

    if (tensor)
        FG_TRY(run_tensor(device, chain, step, at, error));
    else if (step->kernel && chain->calibrate)
        FG_TRY(run_calibrating(device, step, at, error));
    else
        FG_TRY(run_float32(device, step, &step->layer, at, error));

    if (index == device->plan.step_count - 1 && !(tensor && step->kernel->head))
        FG_CUDA_TRY(fg_cuda_finish(at->current, (int)fg_shape_size(step->layer.out), chain->pixels,
                                   chain->images, at->launch));
    return FG_OK;
}

fg_status fg_cuda_run_chain(fg_device *device, const fg_chain *chain, fg_error *error) {
    progress at = {device->maps[0], device->maps[1], {device->compute, chain->count, chain->flags}};
    fg_status status = FG_OK;
    for (int i = 0; i < device->plan.step_count && status == FG_OK; i++) {
        nvtxRangePushA(fg_layer_name(&device->model->layers[i]));
        status = run_step(device, chain, i, &at, error);
        nvtxRangePop();
    }
    return status;
}
