/* Reads the model that the user names, and applies what they state about it. */
#include "import/open.h"
#include "input/named_inputs.h"
#include "job/inputs.h"
#include "job/log.h"
#include "sampler/assemble.h"

#include <stdio.h>
#include <string.h>

static fg_model_options model_options(const fg_input_settings *settings) {
    fg_model_options options = {.output_name = settings->model_output,
                                .input_count = settings->inputs.count,
                                .class_count = settings->class_count,
                                .wants_fingerprint = settings->wants_fingerprint,
                                .may_give_values = settings->images != NULL};
    for (int i = 0; i < settings->inputs.count; i++)
        options.input_names[i] = settings->inputs.items[i].name;
    memcpy(options.latent_sides, settings->latent_shape, sizeof options.latent_sides);
    while (options.latent_rank < FG_MAX_AXES && options.latent_sides[options.latent_rank] > 0)
        options.latent_rank++;
    options.latent_sides_are_hint = options.latent_rank == 0 && settings->latents;
    if (options.latent_sides_are_hint)
        fg_latents_peek_sides(settings->latents, &options.latent_rank, options.latent_sides);
    if (settings->images) {
        options.latent_sides_are_hint = true;
        options.latent_rank = FG_LENGTH(settings->image_sides);
        memcpy(options.latent_sides, settings->image_sides, sizeof settings->image_sides);
    }
    return options;
}

fg_status fg_inputs_read_model(const fg_input_settings *settings, fg_model *model, char path[PATH_MAX],
                               fg_error *error) {
    double unchecked = 0;
    return fg_inputs_assemble_model(settings, model, path, &unchecked, error);
}

fg_status fg_inputs_assemble_model(const fg_input_settings *settings, fg_model *model, char path[PATH_MAX],
                                   double *scaling_factor, fg_error *error) {
    if (settings->model)
        snprintf(path, PATH_MAX, "%s", settings->model);
    else
        FG_TRY(fg_model_find_bundled(path, error));
    fg_model_options options = model_options(settings);
    FG_TRY(fg_model_assemble(settings->model ? settings->model : path, &options, &settings->sampler, model,
                             scaling_factor, error));
    FG_TRY(fg_check_stated_classes(model, settings->class_count, error));
    const int *sides = settings->image_shape;
    if (sides[0] > 0)
        FG_TRY(fg_model_set_image(model, (fg_shape){sides[0], sides[1], sides[2]}, error));
    if (settings->range[0] < settings->range[1])
        FG_TRY(fg_model_set_range(model, (float)settings->range[0], (float)settings->range[1], error));
    if (!settings->images && fg_model_check_image(model, error) != FG_OK) {
        fg_error_prefix(error, "--image-shape is needed");
        return FG_BAD_INPUT;
    }
    for (int i = 0; i < model->note_count; i++)
        (model->notes[i].is_warning ? fg_log_warning : fg_log_note)("%s", model->notes[i].text);
    return FG_OK;
}
