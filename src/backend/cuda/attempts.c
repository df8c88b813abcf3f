/* Decides which programs make each image. Attempt 0 takes each network's first accepted program. An image
 * that is flagged goes through the whole list again, with each network on its next accepted program. An
 * image's attempts follow from its own inputs, never from its neighbours'.
 *
 * A flag does not tell which network set it, and scoring must not change an image. So where images are
 * scored, each choice of the other networks' programs has two attempts, and the second scores in float32. */
#include "backend/cuda/device.h"

/* `paired` was accepted on seeded inputs, which say too little about the rows that such a batch brings. */
static bool has_unprobed_rows(const fg_device *device, const fg_batch *batch) {
    return batch->latents && !device->model->probe_row_count && fg_model_wants_probe_rows(device->model);
}

static int attempts_per_choice(const fg_model *model) {
    return model->scoring_networks ? 2 : 1;
}

static fg_status choose_programs(fg_device *device, const fg_lane *lane, int attempt, int *programs,
                                 fg_error *error) {
    const fg_model *model = device->model;
    for (int i = 0; i < model->network_count; i++) {
        const fg_cuda_network *network = &device->networks[i];
        programs[i] = network->verdict.first_program;
        if (i >= model->network_count - model->scoring_networks) {
            programs[i] = attempt % 2 ? network->programs.count - 1 : programs[i];
            continue;
        }
        int moves = attempt / attempts_per_choice(model) +
                    (network->programs.at[programs[i]].format == FG_SCHEME_PAIRED &&
                     has_unprobed_rows(device, &lane->batch));
        for (; moves > 0 && programs[i] < network->programs.count - 1; moves--) {
            programs[i]++;
            FG_TRY(fg_cuda_find_program(device, i, &programs[i], error));
        }
    }
    return FG_OK;
}

/* The whole batch, on the programs of one attempt. */
static fg_status describe_run(fg_device *device, const fg_lane *lane, int attempt, fg_list_run *list,
                              fg_error *error) {
    const fg_batch *batch = &lane->batch;
    *list = (fg_list_run){.source = {.rows = batch->latents ? lane->rows : NULL,
                                     .labels = batch->labels ? lane->labels : NULL,
                                     .indices = batch->indices ? lane->indices : NULL,
                                     .first = batch->first,
                                     .seeding = batch->seeding},
                          .count = (int)batch->count,
                          .images = fg_cuda_writes_in_place(device) ? lane->destination : lane->images,
                          .flags = lane->flags};
    return choose_programs(device, lane, attempt, list->programs, error);
}

static fg_list_run picked_from(const fg_device *device, fg_list_run list, const int32_t *picks, int count) {
    list.source.picks = picks;
    list.count = count;
    list.images = device->picked_images;
    list.flags = device->picked_flags;
    return list;
}

/* The count of picks from number `begin` on that are neighbours. */
static int run_of_picks(const int32_t *picks, int begin, int count) {
    int end = begin + 1;
    while (end < count && picks[end] == picks[end - 1] + 1)
        end++;
    return end - begin;
}

/* Variables hold the picked images side by side. */
static fg_status deliver_features(const fg_device *device, const fg_batch *batch, const int32_t *picks,
                                  int count, fg_error *error) {
    int features = batch->features ? device->model->features : 0;
    size_t size = device->model->variable_sizes[features];
    for (int begin = 0, length; features && begin < count; begin += length) {
        length = run_of_picks(picks, begin, count);
        FG_CUDA_TRY(cudaMemcpyAsync(
            batch->features + (size_t)picks[begin] * size, device->variables[features] + (size_t)begin * size,
            (size_t)length * size * sizeof(float), cudaMemcpyDefault, device->compute));
    }
    return FG_OK;
}

/* Makes `count` of the batch's images, which `picks` names, and puts them at their positions. */
static fg_status make_picked(fg_device *device, const fg_lane *lane, const fg_list_run *whole,
                             const int32_t *picks, int count, fg_error *error) {
    if (count == 0)
        return FG_OK;
    fg_list_run part = count == whole->count ? *whole : picked_from(device, *whole, picks, count);
    FG_TRY(fg_cuda_run_list(device, &part, error));
    if (count < whole->count)
        FG_CUDA_TRY(
            fg_cuda_scatter(part.images, device->image_bytes, picks, whole->images, whole->flags,
                            (fg_launch){.stream = device->compute, .count = count, .flags = part.flags}));
    return deliver_features(device, &lane->batch, picks, count, error);
}

/* Starts at the second choice with the latents that attempt 0 would flag for their size alone, so that their
 * images are made only once. Seeded latents of the probe's own distribution hardly ever are such, and are not
 * worth the wait. */
static fg_status sort_latents(fg_device *device, fg_lane *lane, const fg_list_run *list, fg_error *error) {
    const fg_batch *batch = &lane->batch;
    fg_gpu_run run = {.invocation = device->model->invocations.at,
                      .program = &device->networks->programs.at[list->programs[0]],
                      .source = list->source};
    fg_cuda_source source = fg_cuda_source_of(device, &run);
    memset(lane->attempts, 0, batch->count);
    if (isinf(source.squared_norm_limit) ||
        (!batch->latents && batch->seeding.distribution == device->model->distribution &&
         fabsf(batch->seeding.scale) <= 1))
        return FG_OK;
    fg_node latent = fg_node_of(FG_OP_LATENT, (fg_shape){1, 1, device->model->latent_size});
    fg_launch launch = {
        .stream = fg_cuda_stream_for(device, device->upload), .count = list->count, .flags = lane->attempts};
    FG_CUDA_TRY(fg_cuda_source_node(&source, &latent, NULL, launch));
    FG_CUDA_TRY(cudaStreamSynchronize(launch.stream));
    for (size_t i = 0; i < batch->count; i++)
        lane->attempts[i] *= attempts_per_choice(device->model);
    return FG_OK;
}

fg_status fg_cuda_make_images(fg_device *device, fg_lane *lane, fg_error *error) {
    for (int attempt = 0, picked = 0; picked < (int)lane->batch.count; attempt++) {
        fg_list_run list;
        FG_TRY(describe_run(device, lane, attempt, &list, error));
        if (attempt == 0)
            FG_TRY(sort_latents(device, lane, &list, error));
        int first = picked;
        for (int i = 0; i < list.count; i++)
            if (lane->attempts[i] == attempt)
                lane->picks[picked++] = i;
        list.events = device->options.timed && !lane->batch.untimed ? lane->events : NULL;
        FG_TRY(make_picked(device, lane, &list, lane->picks + first, picked - first, error));
    }
    return FG_OK;
}

/* Makes the lane's picked images again, and copies them over those that were delivered. */
static fg_status remake(fg_device *device, fg_lane *lane, fg_list_run list, int count, fg_error *error) {
    list.is_repeated = true;
    FG_TRY(make_picked(device, lane, &list, lane->picks, count, error));
    if (device->options.progress && !fg_model_is_list(device->model))
        device->options.progress->repeated += (uint64_t)count; /* A list counts them as it runs. */
    for (int begin = 0, length; begin < count && !fg_cuda_writes_in_place(device); begin += length) {
        length = run_of_picks(lane->picks, begin, count);
        size_t offset = (size_t)lane->picks[begin] * device->image_bytes;
        FG_CUDA_TRY(cudaMemcpyAsync((char *)lane->destination + offset, (char *)lane->images + offset,
                                    (size_t)length * device->image_bytes, cudaMemcpyDefault,
                                    device->compute));
    }
    FG_CUDA_TRY(cudaMemcpyAsync(lane->host_flags, lane->flags, lane->batch.count, cudaMemcpyDeviceToHost,
                                device->compute));
    FG_CUDA_TRY(cudaStreamSynchronize(device->compute));
    return FG_OK;
}

/* Float32 has flagged the first picked image. A list is run once more for it, to find the step. */
static fg_status refuse_image(fg_device *device, const fg_lane *lane, fg_list_run list, fg_error *error) {
    int invocation = 0;
    list = picked_from(device, list, lane->picks, 1);
    list.is_repeated = true;
    list.first_flagged = &invocation;
    if (fg_model_is_list(device->model))
        FG_TRY(fg_cuda_run_list(device, &list, error));
    return fg_batch_not_finite(device->model, &device->model->invocations.at[invocation], &lane->batch,
                               (size_t)lane->picks[0], error);
}

static bool is_all_float32(const fg_device *device, const fg_list_run *list) {
    for (int i = 0; i < device->model->network_count; i++)
        if (list->programs[i] < device->networks[i].programs.count - 1)
            return false;
    return true;
}

fg_status fg_cuda_repair_images(fg_device *device, fg_lane *lane, fg_error *error) {
    for (int attempt = 0; memchr(lane->host_flags, 1, lane->batch.count); attempt++) {
        int count = 0;
        for (int i = 0; i < (int)lane->batch.count; i++)
            if (lane->host_flags[i] && lane->attempts[i] == attempt) {
                lane->picks[count++] = i;
                lane->attempts[i]++;
            }
        if (count == 0)
            continue;
        fg_list_run last, next;
        FG_TRY(describe_run(device, lane, attempt, &last, error));
        if (is_all_float32(device, &last))
            return refuse_image(device, lane, last, error);
        FG_TRY(describe_run(device, lane, attempt + 1, &next, error));
        FG_TRY(remake(device, lane, next, count, error));
    }
    return FG_OK;
}
