/* Opens a job's model, latents and labels, and fills each chunk's rows from them. */
#include "import/open.h"
#include "job/job.h"
#include "job/log.h"

#include <stdio.h>

enum {
    RANGES_PER_THREAD = 4,
};

fg_status fg_inputs_read_model(const fg_input_settings *settings, fg_model *model, char path[PATH_MAX],
                               fg_error *error) {
    if (settings->model)
        snprintf(path, PATH_MAX, "%s", settings->model);
    else
        FG_TRY(fg_model_find_bundled(path, error));
    fg_model_options options = {.wants_fingerprint = settings->wants_fingerprint};
    FG_TRY(fg_model_read(settings->model ? settings->model : path, &options, model, error));
    const int *sides = settings->image_shape;
    if (sides[0] > 0)
        FG_TRY(fg_model_set_image(model, (fg_shape){sides[0], sides[1], sides[2]}, error));
    if (settings->range[0] < settings->range[1])
        FG_TRY(fg_model_set_range(model, (float)settings->range[0], (float)settings->range[1], error));
    return fg_model_check_image(model, error);
}

static fg_latent_options latent_options(const fg_input_settings *settings, const fg_model *model) {
    bool chosen = settings->distribution != FG_NOT_GIVEN;
    return (fg_latent_options){
        .path = settings->latents,
        .first = settings->first,
        .count = settings->count,
        .indices = settings->indices,
        .seeding = {settings->seed, chosen ? (fg_distribution)settings->distribution : model->distribution,
                    (float)settings->truncate},
        .walk_steps = settings->interpolate,
        .labels_path = settings->labels,
        .has_label = settings->label != FG_NOT_GIVEN,
        .label = (uint64_t)FG_MAX(0, settings->label),
    };
}

fg_status fg_inputs_open(fg_job *job, fg_error *error) {
    fg_job_inputs *inputs = &job->inputs;
    fg_input_settings settings = job->settings->input;
    settings.wants_fingerprint = job->settings->output.shard_size > 0;
    FG_TRY(fg_inputs_read_model(&settings, &job->model, inputs->model_path, error));
    inputs->options = latent_options(&job->settings->input, &job->model);
    FG_TRY(fg_latents_open(&inputs->options, &job->model, &inputs->latents, error));
    if (fg_latents_warning(inputs->latents))
        fg_log_warning("%s", fg_latents_warning(inputs->latents));
    return FG_OK;
}

fg_status fg_inputs_open_without_files(fg_job *job, fg_error *error) {
    fg_job_inputs *inputs = &job->inputs;
    inputs->options = latent_options(&job->settings->input, &job->model);
    if (inputs->options.path || inputs->options.labels_path)
        return FG_OK;
    return fg_latents_open(&inputs->options, &job->model, &inputs->latents, error);
}

/* Returns whether a device can make all these images' latents and labels from their indices. */
static bool list_indices(const fg_job *job, const fg_range *ranges, size_t range_count, uint64_t *indices) {
    bool seeded = true;
    for (const fg_range *range = ranges; range < ranges + range_count; range++)
        for (uint64_t i = 0; i < range->count; i++)
            seeded &= fg_latents_seeded(job->inputs.latents, range->first + i, 1, indices++);
    return seeded;
}

fg_status fg_inputs_fill_rows(const fg_job *job, const fg_range *ranges, size_t range_count, fg_rows rows,
                              fg_error *error) {
    if (rows.indices)
        list_indices(job, ranges, range_count, rows.indices);
    size_t row_size = (size_t)job->model.row_size;
    size_t parts = FG_MIN((size_t)job->resources.threads, FG_CEIL_DIV(range_count, RANGES_PER_THREAD));
    fg_status status = FG_OK;
#pragma omp parallel for num_threads(parts) if (rows.latents != NULL)
    for (size_t part = 0; part < parts; part++) {
        size_t done = 0;
        for (size_t i = 0; i < range_count; done += ranges[i++].count) {
            fg_error cause;
            if (i * parts / range_count != part)
                continue;
            fg_status filled = fg_latents_fill(job->inputs.latents, ranges[i].first, ranges[i].count,
                                               rows.latents ? rows.latents + done * row_size : NULL,
                                               rows.labels ? rows.labels + done : NULL, &cause);
            if (filled != FG_OK) {
#pragma omp critical
                status = FG_FAIL(error, filled, "%s", cause.message);
            }
        }
    }
    return status;
}

static bool are_consecutive(const fg_range *ranges, size_t range_count) {
    for (size_t i = 1; i < range_count; i++)
        if (ranges[i].first != ranges[i - 1].first + ranges[i - 1].count)
            return false;
    return true;
}

fg_status fg_inputs_fill_slot(const fg_job *job, const fg_range *ranges, size_t range_count, fg_slot *slot,
                              fg_error *error) {
    fg_batch *batch = &slot->batch;
    bool seeded = fg_latents_seeded(job->inputs.latents, ranges[0].first, batch->count, &batch->first) &&
                  are_consecutive(ranges, range_count);
    if (!seeded) {
        seeded = list_indices(job, ranges, range_count, slot->rows.indices);
        batch->indices = slot->rows.indices;
    }
    bool labelled = job->model.class_count > 0;
    if (seeded && !labelled)
        return FG_OK;
    fg_rows rows = {.latents = seeded ? NULL : slot->rows.latents, .labels = slot->rows.labels};
    batch->latents = rows.latents;
    batch->labels = !seeded && labelled ? rows.labels : NULL;
    return fg_inputs_fill_rows(job, ranges, range_count, rows, error);
}

void fg_inputs_close(fg_job_inputs *inputs) {
    fg_latents_close(inputs->latents);
}
