/* Runs a program: all its steps, on as many images at a time as fit. */
#include "backend/cuda/device.h"

#include "base/nvtx.h"
#include "cuda/calibration.h"

static fg_status measure_output(const fg_device *device, const fg_gpu_run *run, const fg_gpu_step *step,
                                fg_error *error) {
    const fg_gpu_plan *plan = &run->network->plan;
    fg_scales peaks = plan->values[step->node.output].scales;
    fg_function activation = fg_cuda_measures_linear(plan, step->index)
                                 ? step->node.epilogue.activation
                                 : (fg_function){FG_FUNCTION_NONE, 0, 0};
    if (peaks.channels > 0)
        FG_CUDA_TRY(fg_cuda_measure(fg_cuda_map(device, run, step->out).data, fg_shape_size(step->node.out),
                                    peaks, activation,
                                    (fg_launch){.stream = device->compute, .count = run->count}));
    return FG_OK;
}

/* Records the events from number `*marked` up to that of `layer`. A layer that is fused into another has no
 * step, and so takes no time of its own. */
static fg_status mark_layers(const fg_device *device, const fg_gpu_run *run, int *marked, int layer,
                             fg_error *error) {
    for (; run->marks && *marked <= layer; ++*marked)
        FG_CUDA_TRY(cudaEventRecord(run->marks[*marked], device->compute));
    return FG_OK;
}

static fg_status run_steps(fg_device *device, const fg_gpu_run *run, fg_error *error) {
    fg_gpu_program *program = run->program;
    const fg_network *network = run->network->plan.network;
    int marked = 0;
    for (const fg_gpu_step *step = program->steps; step < program->steps + program->step_count; step++) {
        if (!step->is_copy || run->network->plan.nodes[step->index].fused_into == FG_NO_NODE)
            FG_TRY(mark_layers(device, run, &marked, FG_MAX(step->index - fg_network_first_layer(network), 0),
                               error));
        nvtxRangePushA(fg_op_name(step->node.op));
        fg_status status =
            (run->observer ? fg_cuda_observe_step : fg_cuda_launch_step)(device, run, step, error);
        nvtxRangePop();
        FG_TRY(status);
        if (run->calibrates && !step->is_copy)
            FG_TRY(measure_output(device, run, step, error));
    }
    program->tables_are_made = true;
    return mark_layers(device, run, &marked, network->layer_count, error);
}

fg_status fg_cuda_run(fg_device *device, const fg_gpu_run *run, fg_error *error) {
    size_t output_bytes =
        fg_shape_size(fg_network_output(run->network->plan.network)) * fg_dtype_bytes(run->pixels.dtype);
    FG_TRY(run->program->format == FG_FORMAT_FLOAT
               ? fg_cuda_hold_constants(device, run->network, error)
               : fg_cuda_pack_program(device, run->network, run->program, error));
    for (int done = 0; done < run->count; done += run->program->capacity) {
        fg_gpu_run part = *run;
        part.count = FG_MIN(run->count - done, run->program->capacity);
        part.source.skipped += done;
        part.output = (char *)run->output + (size_t)done * output_bytes;
        part.flags += done;
        for (int i = 0; i < FG_MAX_NETWORK_INPUTS; i++)
            if (part.inputs[i])
                part.inputs[i] += (size_t)done * device->model->variable_sizes[run->invocation->inputs[i]];
        FG_TRY(run_steps(device, &part, error));
    }
    return FG_OK;
}
