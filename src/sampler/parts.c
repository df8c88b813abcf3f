#include "import/read.h"
#include "sampler/assembly.h"

/* A folder may be a whole pipeline, whose part of this role is then meant. */
static fg_status read_part(const char *name, fg_role_kind kind, const fg_model_options *options,
                           fg_part *part, fg_error *error) {
    fg_path path;
    part->role.kind = kind;
    FG_TRY(fg_locate_model(name, &path, error));
    if (!fg_is_folder(path.text))
        return fg_model_read_as(path.text, options, &part->role, &part->model, error);
    fg_diffusers_pipeline pipeline;
    FG_TRY(fg_diffusers_read_pipeline(path.text, &pipeline, error));
    const char *folder = kind == FG_ROLE_DENOISER ? pipeline.denoiser.text : pipeline.decoder.text;
    if (!*folder)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: holds no %s", name,
                       kind == FG_ROLE_DENOISER ? "denoiser" : "autoencoder");
    return fg_diffusers_read_network(folder, options, &part->role, &part->model, error);
}

static fg_model_options options_for_state(fg_shape state, bool wants_fingerprint) {
    return (fg_model_options){.latent_rank = 3,
                              .latent_sides = {state.channels, state.height, state.width},
                              .wants_fingerprint = wants_fingerprint};
}

static fg_status check_times(const char *name, const fg_sampling *sampling, fg_error *error) {
    for (int i = 0; i < sampling->step_count; i++) {
        float time = (float)sampling->steps[i].from.time;
        if (time != floorf(time))
            return FG_FAIL(error, FG_BAD_INPUT,
                           "%s: takes only whole times, but step %d has the time %g; export it with a time "
                           "of type float",
                           name, i + 1, (double)time);
    }
    return FG_OK;
}

static fg_status read_denoiser(const char *name, const fg_model_options *options, const fg_sampling *sampling,
                               fg_part *part, fg_error *error) {
    FG_TRY(read_part(name, FG_ROLE_DENOISER, options, part, error));
    fg_shape state = fg_latent_map(&part->model), output = fg_model_image(&part->model);
    bool has_variance = output.channels == 2 * state.channels;
    if (output.height != state.height || output.width != state.width ||
        (output.channels != state.channels && !has_variance))
        return FG_FAIL(
            error, FG_BAD_INPUT,
            "%s: makes %d,%d,%d of a sample of %d,%d,%d (expected the same C,H,W, or twice the channels)",
            name, output.channels, output.height, output.width, state.channels, state.height, state.width);
    if (fg_sampling_learns_variance(sampling) && !has_variance)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: has %d output channels, but the sampler takes a learned variance (expected %d)",
                       name, output.channels, 2 * state.channels);
    if (part->model.draws_noise)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: draws random numbers, as dropout does in training; export it after eval()", name);
    return part->role.time_is_whole ? check_times(name, sampling, error) : FG_OK;
}

/* A table of labels does not tell whether its last row is the null class. */
static fg_status count_classes(fg_assembly *assembly, fg_error *error) {
    const fg_role *role = &assembly->denoiser.role;
    int stated = assembly->stated->class_count, rows = role->label_rows,
        *count = &assembly->denoiser.model.class_count;
    int usual = assembly->preset && assembly->preset->classes + 1 == rows ? assembly->preset->classes : 0;
    *count = rows == 0 ? 0 : stated ? stated : role->class_count ? role->class_count : usual;
    if (rows > 0 && *count == 0)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: takes a label, and may have a null class; say with --classes N that the real "
                       "classes are 0 to N-1%s",
                       assembly->name,
                       rows < FG_MAX_EXACT_INTEGER ? ", where N is its table's rows, or one less" : "");
    if (*count > rows || (role->class_count && !role->label_is_one_hot && *count != role->class_count))
        return FG_FAIL(error, FG_BAD_INPUT, "--classes: found %d, but %s has %d", stated, assembly->name,
                       role->class_count ? role->class_count : rows);
    if (assembly->sampling.guidance == 1 || assembly->options->guide_model || *count < rows ||
        (role->label_is_one_hot && stated))
        return FG_OK;
    return FG_FAIL(error, FG_BAD_INPUT,
                   "%s: has no %s, which guidance of %g needs (expected --guide-model, %s--guidance 1)",
                   assembly->name, rows ? "null class that facegen knows of" : "label",
                   assembly->sampling.guidance, rows ? "--classes with the null class's number, or " : "or ");
}

static fg_status read_guide(fg_assembly *assembly, fg_error *error) {
    const char *name = assembly->options->guide_model;
    const fg_model *denoiser = &assembly->denoiser.model, *guide = &assembly->guide.model;
    fg_model_options options = options_for_state(assembly->shapes.state, assembly->stated->wants_fingerprint);
    options.class_count = assembly->stated->class_count;
    FG_TRY(read_denoiser(name, &options, &assembly->sampling, &assembly->guide, error));
    int rows = assembly->guide.role.label_rows;
    if (!fg_shape_equal(fg_model_image(guide), assembly->shapes.output))
        return FG_FAIL(error, FG_BAD_INPUT, "%s: has %d output channels (expected the model's %d)", name,
                       fg_model_image(guide).channels, assembly->shapes.output.channels);
    if (rows > 0 && (denoiser->class_count == 0 || rows < denoiser->class_count))
        return FG_FAIL(error, FG_BAD_INPUT, "%s: takes %d labels (expected none, or the model's %d classes)",
                       name, rows, denoiser->class_count);
    for (int i = 0; i < guide->input_count; i++)
        if (i >= denoiser->input_count || strcmp(guide->inputs[i].name, denoiser->inputs[i].name) != 0 ||
            guide->inputs[i].size != denoiser->inputs[i].size)
            return FG_FAIL(error, FG_BAD_INPUT,
                           "%s: has the input '%s' (expected only the model's, in their order)", name,
                           guide->inputs[i].name);
    return FG_OK;
}

static fg_status choose_guided_channels(fg_assembly *assembly, fg_error *error) {
    int stated = assembly->options->guidance_channels, all = assembly->shapes.state.channels;
    int usual = assembly->preset && assembly->preset->guidance_channels
                    ? FG_MIN(assembly->preset->guidance_channels, all)
                    : all;
    if (stated < 0 || stated > all)
        return FG_FAIL(error, FG_BAD_INPUT, "--guidance-channels: found %d (expected 1 to the sample's %d)",
                       stated, all);
    assembly->sampling.guidance_channels = stated ? stated : usual;
    return FG_OK;
}

/* The user's, or else the preset's, or else the autoencoder's own. */
static fg_number_list choose_list(const fg_number_list *stated, int count, const double *of_preset,
                                  const fg_number_list *own) {
    if (stated->count || count == 0)
        return stated->count ? *stated : *own;
    fg_number_list list = {.count = count};
    memcpy(list.at, of_preset, (size_t)count * sizeof *of_preset);
    return list;
}

static fg_status read_decoder(fg_assembly *assembly, const char *name, fg_error *error) {
    fg_model_options options = options_for_state(assembly->shapes.state, assembly->stated->wants_fingerprint);
    const fg_part *decoder = &assembly->decoder;
    FG_TRY(read_part(name, FG_ROLE_DECODER, &options, &assembly->decoder, error));
    if (decoder->model.input_count > 0 || decoder->model.class_count > 0)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: has inputs beside the latent (expected a decoder of only that)", name);
    const fg_preset *preset = assembly->preset ? assembly->preset : &(fg_preset){0};
    const fg_latent_scaling *stated = &assembly->options->scaling, *own = &decoder->role.scaling;
    int count = preset->overrides_scaling || own->scale.count == 0 ? preset->latent_channels : 0;
    assembly->scaling.scale = choose_list(&stated->scale, count, preset->latent_scale, &own->scale);
    assembly->scaling.shift = choose_list(&stated->shift, count, preset->latent_shift, &own->shift);
    if (assembly->scaling.scale.count == 0)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: does not tell how its latents are scaled (expected --latent-scale S, which is 1 "
                       "if the file scales them itself)",
                       name);
    return FG_OK;
}

fg_status fg_read_parts(fg_assembly *assembly, fg_error *error) {
    const fg_sampler_options *options = assembly->options;
    FG_TRY(read_denoiser(assembly->name, assembly->stated, &assembly->sampling, &assembly->denoiser, error));
    assembly->shapes = (fg_sampler_shapes){fg_latent_map(&assembly->denoiser.model),
                                           fg_model_image(&assembly->denoiser.model)};
    FG_TRY(count_classes(assembly, error));
    FG_TRY(choose_guided_channels(assembly, error));
    if (options->guide_model && assembly->sampling.guidance != 1)
        FG_TRY(read_guide(assembly, error));
    if (options->decoder || *assembly->pipeline.decoder.text)
        return read_decoder(assembly, options->decoder ? options->decoder : assembly->name, error);
    if (options->scaling.scale.count || options->scaling.shift.count)
        return FG_FAIL(error, FG_BAD_INPUT, "%s needs --decoder",
                       options->scaling.scale.count ? "--latent-scale" : "--latent-shift");
    if (assembly->shapes.state.channels > FG_MAX_IMAGE_CHANNELS)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: its samples have %d channels, and so are latents (expected --decoder)",
                       assembly->name, assembly->shapes.state.channels);
    return FG_OK;
}
