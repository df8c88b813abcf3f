/* Checks a job's input options against its model, and opens its latents, labels and named inputs. */
#include "base/allocate.h"
#include "base/crc32.h"
#include "base/npy.h"
#include "cluster/cluster.h"
#include "input/named_inputs.h"
#include "job/inputs_images.h"
#include "runtime/range_check.h"
#include "sampler/latent_checks.h"

#include <inttypes.h>
#include <string.h>

static bool draws_labels(const fg_input_settings *settings, const fg_model *model) {
    return model->class_count > 0 && !settings->labels && !settings->every_class &&
           settings->label == FG_NOT_GIVEN && fg_sampler_draws_labels(&settings->sampler);
}

static fg_status check_settings(const fg_input_settings *settings, const fg_model *model, fg_error *error) {
    const char *labelling = settings->labels ? "--labels" : settings->every_class ? "--every-class" : NULL;
    if ((labelling || settings->label != FG_NOT_GIVEN) && model->class_count == 0)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: the model takes no labels",
                       labelling ? labelling : "--label");
    if (settings->label >= model->class_count)
        return FG_FAIL(error, FG_BAD_INPUT, "--label: found %d (expected a class from 0 to %d)",
                       settings->label, model->class_count - 1);
    if (settings->seed && (settings->latents || settings->images || settings->numpy_seeds) &&
        !model->draws_noise && !draws_labels(settings, model))
        return FG_FAIL(error, FG_BAD_INPUT, "--seed cannot be used with %s, unless the model draws noise",
                       settings->latents  ? "--latents"
                       : settings->images ? "--images"
                                          : "--seeds");
    return FG_OK;
}

/* Puts what the user gave for the model's named inputs in the model's order. */
static fg_status match_inputs(const fg_named_inputs *given, const fg_model *model, fg_named_input *inputs,
                              fg_error *error) {
    const char *names[FG_MAX_INPUTS];
    int positions[FG_MAX_INPUTS];
    for (int i = 0; i < given->count; i++)
        names[i] = given->items[i].name;
    FG_TRY(
        fg_match_inputs(model, names, given->count, "by --input NAME=VALUE or NAME=FILE", positions, error));
    for (int i = 0; i < model->input_count; i++)
        inputs[i] = given->items[positions[i]];
    return FG_OK;
}

static fg_status make_latent_options(fg_job *job, fg_error *error) {
    const fg_input_settings *settings = &job->settings->input;
    bool chosen = settings->distribution != FG_NOT_GIVEN;
    job->inputs.options = (fg_latent_options){
        .path = settings->images ? settings->images : settings->latents,
        .source = settings->images ? &job->inputs.images.source : NULL,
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
        .random_labels = draws_labels(settings, &job->model),
    };
    return match_inputs(&settings->inputs, &job->model, job->inputs.options.inputs, error);
}

static fg_status set_probe_rows(fg_job *job, fg_error *error) {
    size_t count = FG_PROBE_ROWS;
    float *rows;
    FG_TRY(FG_ALLOCATE(rows, count * (size_t)job->model.row_size, "the probe's rows", error));
    fg_status status = fg_latents_sample(job->inputs.latents, &count, rows, error);
    if (status == FG_OK)
        status = fg_model_set_probe_rows(&job->model, rows, (int)count, error);
    free(rows);
    return status;
}

static fg_status check_range(const fg_job *job, fg_error *error) {
    fg_range_sample sample = {.count = fg_range_sample_count(&job->model),
                              .latents_are_given = job->settings->input.latents != NULL,
                              .device = job->resources.devices.ids[0],
                              .threads = job->resources.threads,
                              .how = "--range LO,HI"};
    FG_TRY(fg_check_samples_are_images(&job->model, sample.how, error));
    if (sample.count == 0)
        return FG_OK;
    float *rows;
    FG_TRY(FG_ALLOCATE(rows, sample.count * (size_t)job->model.row_size, "sample latents", error));
    sample.rows = rows;
    fg_status status = fg_latents_sample(job->inputs.latents, &sample.count, rows, error);
    if (status == FG_OK)
        status = fg_check_range(&job->model, &sample, error);
    free(rows);
    return status;
}

fg_status fg_inputs_open(fg_job *job, fg_error *error) {
    fg_job_inputs *inputs = &job->inputs;
    fg_input_settings settings = job->settings->input;
    settings.wants_fingerprint = job->outputs.needs.records_settings;
    bool discards = job->settings->output.discard,
         writes_bytes = (job->outputs.needs.quantizes && !discards) || job->settings->scoring;
    if (settings.range[0] < settings.range[1] && !writes_bytes && !discards)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "--range sets only bytes, but every output holds the model's own values");
    double scaling_factor = 0;
    FG_TRY(settings.images ? fg_inputs_open_images(job, settings, error)
                           : fg_inputs_assemble_model(&settings, &job->model, inputs->model_path,
                                                      &scaling_factor, error));
    FG_TRY(check_settings(&settings, &job->model, error));
    FG_TRY(make_latent_options(job, error));
    FG_TRY(fg_latents_open(&inputs->options, &job->model, &inputs->latents, error));
    if (fg_model_wants_probe_rows(&job->model))
        FG_TRY(set_probe_rows(job, error));
    FG_TRY(fg_check_latents_unscaled(&job->model, scaling_factor, job->model.probe_rows,
                                     (size_t)job->model.probe_row_count, error));
    return writes_bytes ? check_range(job, error) : FG_OK;
}

fg_status fg_inputs_share_names(fg_job *job, fg_error *error) {
    fg_input_names *names = &job->inputs.names;
    bool receives = fg_cluster_rank() != 0;
    if (job->settings->output.write != FG_WRITE_RANKS)
        return FG_OK;
    fg_cluster_broadcast(&names->bytes, sizeof names->bytes);
    if (names->bytes == 0)
        return FG_OK;
    FG_TRY(fg_cluster_agree(
        receives ? FG_ALLOCATE(names->text, names->bytes, "the images' names", error) : FG_OK, error));
    fg_cluster_broadcast(names->text, names->bytes);
    return fg_cluster_agree(receives ? fg_input_names_index(names, error) : FG_OK, error);
}

fg_status fg_inputs_open_without_files(fg_job *job, fg_error *error) {
    const fg_latent_options *options = &job->inputs.options;
    FG_TRY(make_latent_options(job, error));
    bool needs_file = options->path || options->labels_path;
    for (int i = 0; i < FG_MAX_INPUTS; i++)
        needs_file |= options->inputs[i].path != NULL;
    return needs_file ? FG_OK : fg_latents_open(options, &job->model, &job->inputs.latents, error);
}

void fg_inputs_describe(const fg_job *job, fg_settings *settings) {
    const fg_input_settings *given = &job->settings->input;
    if (given->model_output)
        fg_settings_add(settings, "model-output", "crc32 %08" PRIx32,
                        fg_crc32(0, given->model_output, strlen(given->model_output)));
    if (given->image_shape[2] > FG_MAX_IMAGE_CHANNELS)
        fg_settings_add(settings, FG_FLAT_OUTPUT_SETTING, "channels first");
    if (given->class_count)
        fg_settings_add(settings, "classes", "%d", given->class_count);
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

void fg_inputs_close(fg_job_inputs *inputs) {
    fg_latents_close(inputs->latents);
    fg_image_rows_close(&inputs->images);
    fg_input_names_free(&inputs->names);
}
