#include "job/inputs_images.h"

#include "base/threads.h"

static fg_status check_outputs(const fg_job *job, fg_error *error) {
    const fg_output_options *options = &job->outputs.options;
    if (fg_model_image(&job->model).channels <= FG_MAX_IMAGE_CHANNELS)
        return FG_OK;
    for (int i = 0; i < options->names.count; i++)
        if (!(job->outputs.needs.traits[i] & FG_FORMAT_IS_ARRAY && options->dtype == FG_DTYPE_FLOAT32))
            return FG_FAIL(error, FG_BAD_INPUT,
                           "%s: the model's output is no image (use an .npy with --dtype float32, or state "
                           "--image-shape)",
                           options->names.words[i]);
    return !job->settings->scoring
               ? FG_OK
               : FG_FAIL(error, FG_BAD_INPUT, "--features: the model's output is no image");
}

static fg_status take_names(fg_job *job, fg_error *error) {
    const fg_output_options *options = &job->outputs.options;
    fg_input_names *names = &job->inputs.names;
    for (int i = 0; i < options->names.count; i++) {
        if (!(job->outputs.needs.traits[i] & FG_FORMAT_HAS_FILES))
            continue;
        if (names->count == 0)
            FG_TRY(fg_image_rows_names(&job->inputs.images, names, error));
        FG_TRY(fg_input_names_check(names, job->outputs.needs.endings[i], error));
    }
    return FG_OK;
}

/* Symbolic sides do not tell where the channels are, so each layout is tried. The first failure is reported.
 */
static fg_status read_model(fg_job *job, fg_input_settings settings, fg_error *error) {
    fg_status status = FG_BAD_INPUT;
    fg_error later;
    for (int layout = 0; layout < FG_IMAGE_LAYOUTS && status == FG_BAD_INPUT; layout++) {
        fg_model_free(&job->model);
        fg_image_rows_sides(&job->inputs.images, layout, settings.image_sides);
        status =
            fg_inputs_read_model(&settings, &job->model, job->inputs.model_path, layout ? &later : error);
    }
    return status;
}

fg_status fg_inputs_open_images(fg_job *job, fg_input_settings settings, fg_error *error) {
    fg_image_rows *images = &job->inputs.images;
    const fg_model *model = &job->model;
    FG_TRY(fg_thread_start_team(job->resources.threads, error));
    FG_TRY(fg_image_rows_open(images, settings.images, settings.crop, job->resources.threads, error));
    FG_TRY(take_names(job, error));
    FG_TRY(read_model(job, settings, error));
    if (fg_model_is_list(model))
        return FG_FAIL(error, FG_BAD_INPUT, "--images: a sampler starts from noise, and takes no images");
    FG_TRY(check_outputs(job, error));
    static const double bytes[] = {0, UINT8_MAX}, centred[] = {-1, 1};
    const double *range = settings.input_range;
    bool is_stated = range[0] < range[1];
    if (model->latent_is_integer && is_stated && (range[0] != 0 || range[1] != UINT8_MAX))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "--input-range: the model takes whole numbers, which are the bytes themselves");
    if (!is_stated)
        range = model->latent_is_integer ? bytes : centred;
    return fg_image_rows_bind(images, model, range[0], range[1], error);
}
