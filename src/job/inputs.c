/* Opens a job's model, latents and labels, and fills each chunk's rows from them. */
#include "base/crc32.h"
#include "base/npy.h"
#include "base/threads.h"
#include "import/open.h"
#include "job/job.h"
#include "job/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    RANGES_PER_THREAD = 4,
};

static fg_model_options model_options(const fg_input_settings *settings) {
    fg_model_options options = {.output_name = settings->model_output,
                                .input_count = settings->inputs.count,
                                .wants_fingerprint = settings->wants_fingerprint};
    for (int i = 0; i < settings->inputs.count; i++)
        options.input_names[i] = settings->inputs.items[i].name;
    memcpy(options.latent_sides, settings->latent_shape, sizeof options.latent_sides);
    while (options.latent_rank < FG_MAX_AXES && options.latent_sides[options.latent_rank] > 0)
        options.latent_rank++;
    options.latent_sides_are_hint = options.latent_rank == 0 && settings->latents;
    if (options.latent_sides_are_hint)
        fg_latents_peek_sides(settings->latents, &options.latent_rank, options.latent_sides);
    return options;
}

/* Lower folders say what is missing, and this names the option that supplies it. */
static fg_status suggest(const char *option, fg_error *error) {
    fg_error cause = *error;
    return FG_FAIL(error, FG_BAD_INPUT, "%s (use %s)", cause.message, option);
}

static void print_note(bool is_warning, const char *text) {
    (is_warning ? fg_log_warning : fg_log_note)("%s", text);
}

fg_status fg_inputs_read_model(const fg_input_settings *settings, fg_model *model, char path[PATH_MAX],
                               fg_error *error) {
    if (settings->model)
        snprintf(path, PATH_MAX, "%s", settings->model);
    else
        FG_TRY(fg_model_find_bundled(path, error));
    fg_model_options options = model_options(settings);
    fg_status status = fg_model_read(settings->model ? settings->model : path, &options, model, error);
    if (status == FG_BAD_INPUT && !settings->latent_shape[0] && strstr(error->message, "latent shape"))
        return suggest("--latent-shape", error);
    FG_TRY(status);
    const int *sides = settings->image_shape;
    if (sides[0] > 0)
        FG_TRY(fg_model_set_image(model, (fg_shape){sides[0], sides[1], sides[2]}, error));
    if (settings->range[0] < settings->range[1])
        FG_TRY(fg_model_set_range(model, (float)settings->range[0], (float)settings->range[1], error));
    if (fg_model_check_image(model, error) != FG_OK)
        return suggest("--image-shape", error);
    for (int i = 0; i < model->note_count; i++)
        print_note(model->notes[i].is_warning, model->notes[i].text);
    return FG_OK;
}

static fg_status check_settings(const fg_input_settings *settings, const fg_model *model, fg_error *error) {
    const char *labelling = settings->labels ? "--labels" : settings->every_class ? "--every-class" : NULL;
    if ((labelling || settings->label != FG_NOT_GIVEN) && model->class_count == 0)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: the model takes no labels",
                       labelling ? labelling : "--label");
    if (settings->label >= model->class_count)
        return FG_FAIL(error, FG_BAD_INPUT, "--label: found %d (expected a class from 0 to %d)",
                       settings->label, model->class_count - 1);
    if (settings->seed && (settings->latents || settings->numpy_seeds) && !model->draws_noise)
        return FG_FAIL(error, FG_BAD_INPUT, "--seed cannot be used with %s, unless the model draws noise",
                       settings->latents ? "--latents" : "--seeds");
    if (model->normalizes_latent && settings->truncate != 1 && settings->truncate != 0)
        fg_log_warning(
            "--truncate has no effect, because the model normalises its latent; export it with psi "
            "as an input, and use --input psi=%g",
            settings->truncate);
    return FG_OK;
}

/* Puts what the user gave for the model's further inputs in the model's order. */
static fg_status match_inputs(const fg_named_inputs *given, const fg_model *model, fg_named_input *inputs,
                              fg_error *error) {
    bool used[FG_MAX_INPUTS] = {false};
    for (int i = 0; i < model->input_count; i++) {
        const char *name = model->inputs[i].name;
        int found = 0;
        while (found < given->count && strcmp(given->items[found].name, name) != 0)
            found++;
        if (found == given->count)
            return FG_FAIL(
                error, FG_BAD_INPUT,
                "the model's input '%s' has no value (expected --input %s=VALUE, or =FILE with rows "
                "of %d)",
                name, name, model->inputs[i].size);
        inputs[i] = given->items[found];
        used[found] = true;
    }
    for (int i = 0; i < given->count; i++)
        if (!used[i])
            return FG_FAIL(error, FG_BAD_INPUT, "--input %s: the model uses no further input of that name",
                           given->items[i].name);
    return FG_OK;
}

static fg_status make_latent_options(fg_job *job, fg_error *error) {
    const fg_input_settings *settings = &job->settings->input;
    bool chosen = settings->distribution != FG_NOT_GIVEN;
    job->inputs.options = (fg_latent_options){
        .path = settings->latents,
        .first = settings->first,
        .count = settings->count,
        .indices = settings->indices,
        .numpy_seeds = settings->numpy_seeds,
        .seeding = {settings->seed,
                    chosen ? (fg_distribution)settings->distribution : job->model.distribution,
                    (float)settings->truncate},
        .walk = {settings->interpolate, (fg_interpolation)settings->interpolation, settings->loop},
        .labels_path = settings->labels,
        .every_class = settings->every_class,
        .has_label = settings->label != FG_NOT_GIVEN,
        .label = settings->label,
    };
    return match_inputs(&settings->inputs, &job->model, job->inputs.options.inputs, error);
}

void fg_inputs_list_files(const fg_job *job, const char *paths[FG_MAX_INPUT_FILES]) {
    const fg_latent_options *options = &job->inputs.options;
    *paths++ = job->inputs.model_path;
    *paths++ = options->path;
    *paths++ = options->labels_path;
    for (int i = 0; i < FG_MAX_INPUTS; i++)
        *paths++ = options->inputs[i].path;
}

fg_status fg_inputs_open(fg_job *job, fg_error *error) {
    fg_job_inputs *inputs = &job->inputs;
    fg_input_settings settings = job->settings->input;
    settings.wants_fingerprint = job->settings->output.shard_size > 0;
    FG_TRY(fg_inputs_read_model(&settings, &job->model, inputs->model_path, error));
    FG_TRY(check_settings(&settings, &job->model, error));
    FG_TRY(make_latent_options(job, error));
    return fg_latents_open(&inputs->options, &job->model, &inputs->latents, error);
}

fg_status fg_inputs_open_without_files(fg_job *job, fg_error *error) {
    const char *paths[FG_MAX_INPUT_FILES];
    FG_TRY(make_latent_options(job, error));
    fg_inputs_list_files(job, paths);
    for (int i = 1; i < FG_MAX_INPUT_FILES; i++) /* all but the model, which this rank has been sent */
        if (paths[i])
            return FG_OK;
    return fg_latents_open(&job->inputs.options, &job->model, &job->inputs.latents, error);
}

void fg_inputs_describe(const fg_job *job, fg_settings *settings) {
    const fg_input_settings *given = &job->settings->input;
    if (given->model_output)
        fg_settings_add(settings, "model-output", "crc32 %08" PRIx32,
                        fg_crc32(0, given->model_output, strlen(given->model_output)));
    if (given->latent_shape[0]) {
        fg_npy_shape shape = {0};
        char text[FG_NPY_SHAPE_TEXT];
        for (; shape.rank < FG_MAX_AXES && given->latent_shape[shape.rank]; shape.rank++)
            shape.sizes[shape.rank] = (uint64_t)given->latent_shape[shape.rank];
        fg_npy_shape_text(shape, text);
        fg_settings_add(settings, "latent-shape", "%s", text);
    }
    fg_latents_describe(job->inputs.latents, settings);
}

/* The team has one size throughout, since OpenMP would end spare threads and start them again unchecked. */
fg_status fg_inputs_fill_rows(const fg_job *job, const fg_range *ranges, size_t range_count, fg_rows rows,
                              fg_error *error) {
    static _Thread_local bool has_team;
    int threads = job->resources.threads;
    size_t parts = rows.latents ? FG_MIN((size_t)threads, FG_CEIL_DIV(range_count, RANGES_PER_THREAD)) : 1;
    if (parts > 1 && !has_team)
        FG_TRY(fg_thread_start_team(threads, error));
    has_team |= parts > 1;
    size_t row_size = (size_t)job->model.row_size;
    fg_status status = FG_OK;
#pragma omp parallel for num_threads(threads) if (parts > 1)
    for (size_t part = 0; part < parts; part++) {
        size_t done = 0;
        for (size_t i = 0; i < range_count; done += ranges[i++].count) {
            fg_error cause;
            if (i * parts / range_count != part)
                continue;
            for (uint64_t k = 0; rows.indices && k < ranges[i].count; k++)
                rows.indices[done + k] = fg_latents_index_at(job->inputs.latents, ranges[i].first + k).first;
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
    const fg_latents *latents = job->inputs.latents;
    fg_batch *batch = &slot->batch;
    fg_range indices = fg_latents_index_at(latents, ranges[0].first);
    bool follow_first = indices.count >= batch->count && are_consecutive(ranges, range_count);
    bool seeded = fg_latents_are_seeded(latents) && !job->outputs.needs.latents;
    fg_rows rows = {.latents = seeded ? NULL : slot->rows.latents,
                    .labels = job->model.class_count > 0 ? slot->rows.labels : NULL,
                    .indices = follow_first ? NULL : slot->rows.indices};
    batch->first = indices.first;
    batch->latents = rows.latents;
    batch->labels = seeded ? NULL : rows.labels;
    batch->indices = rows.indices;
    if (!rows.latents && !rows.labels && !rows.indices)
        return FG_OK;
    return fg_inputs_fill_rows(job, ranges, range_count, rows, error);
}

void fg_inputs_close(fg_job_inputs *inputs) {
    fg_latents_close(inputs->latents);
}
