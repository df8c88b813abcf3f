/* Takes images through the model's list. The host stays a few invocations ahead of the GPU, so that it can
 * report progress and stop. */
#include "backend/cuda/device.h"

static fg_status invoke(fg_device *device, const fg_list_run *list, const fg_invocation *invocation,
                        bool is_first_of_network, fg_error *error) {
    fg_cuda_network *network = &device->networks[invocation->network];
    fg_gpu_run run = {.invocation = invocation,
                      .network = network,
                      .program = &network->programs.at[list->programs[invocation->network]],
                      .source = list->source,
                      .count = list->count,
                      .pixels = invocation->output ? (fg_pixel_format){.dtype = FG_DTYPE_FLOAT32}
                                                   : device->options.pixels,
                      .output = invocation->output ? device->variables[invocation->output] : list->images,
                      .flags = list->flags,
                      .marks = list->events && is_first_of_network
                                   ? list->events + fg_cuda_first_event(device->model, invocation->network)
                                   : NULL,
                      .observer = invocation->network == 0 ? device->options.observer : NULL};
    for (int i = 0; i < FG_MAX_NETWORK_INPUTS; i++)
        run.inputs[i] = device->variables[invocation->inputs[i]];
    return fg_cuda_run(device, &run, error);
}

/* Waits for an earlier invocation, and counts it. */
static fg_status retire(const fg_device *device, const fg_list_run *list, int index, fg_error *error) {
    fg_device_progress *progress = device->options.progress;
    FG_CUDA_TRY(cudaEventSynchronize(device->invoked[index % FG_QUEUED_INVOCATIONS]));
    if (progress && list->is_repeated)
        progress->repeated += (uint64_t)list->count;
    else if (progress)
        progress->invocations += (uint64_t)list->count;
    if (!progress || !progress->cancelled)
        return FG_OK;
    FG_CUDA_TRY(cudaStreamSynchronize(device->compute));
    return FG_FAIL(error, FG_STOPPED, "the batch was cancelled");
}

static fg_status is_flagged(const fg_device *device, const fg_list_run *list, uint8_t *flag,
                            fg_error *error) {
    FG_CUDA_TRY(cudaMemcpyAsync(flag, list->flags, 1, cudaMemcpyDeviceToHost, device->compute));
    FG_CUDA_TRY(cudaStreamSynchronize(device->compute));
    return FG_OK;
}

fg_status fg_cuda_run_list(fg_device *device, const fg_list_run *list, fg_error *error) {
    const fg_invocation_list *invocations = &device->model->invocations;
    bool has_run[FG_MAX_NETWORKS] = {false}, is_list = fg_model_is_list(device->model);
    int retired = 0;
    uint8_t flag = 0;
    FG_CUDA_TRY(cudaMemsetAsync(list->flags, 0, (size_t)list->count, device->compute));
    for (int i = 0; i < invocations->count && !flag; i++) {
        const fg_invocation *invocation = &invocations->at[i];
        if (i >= FG_QUEUED_INVOCATIONS)
            FG_TRY(retire(device, list, retired++, error));
        FG_TRY(invoke(device, list, invocation, !has_run[invocation->network], error));
        has_run[invocation->network] = true;
        if (is_list)
            FG_CUDA_TRY(cudaEventRecord(device->invoked[i % FG_QUEUED_INVOCATIONS], device->compute));
        if (list->first_flagged) {
            *list->first_flagged = i;
            FG_TRY(is_flagged(device, list, &flag, error));
        }
    }
    while (is_list && !flag && retired < invocations->count)
        FG_TRY(retire(device, list, retired++, error));
    return FG_OK;
}
