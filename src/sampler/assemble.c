#include "sampler/assemble.h"

#include "base/allocate.h"
#include "base/words.h"
#include "import/read.h"
#include "sampler/assembly.h"
#include "sampler/trajectory.h"

/* Guidance gives one denoiser two labels, so it reads its label from a variable. */
static fg_status add_denoiser(fg_model *model, fg_part *part, const char *name, int *network,
                              fg_error *error) {
    fg_graph *graph = &part->model.networks->graph;
    for (fg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->op == FG_OP_LABEL) {
            node->op = FG_OP_VARIABLE;
            node->source.index = FG_LABEL_INPUT;
        }
    return fg_model_add_network(model, part->model.networks, name, network, error);
}

static fg_invocation *last_of(const fg_invocation_list *list) {
    return &list->at[list->count - 1];
}

/* The decoder's own noise, if it draws any, has the streams after those of the steps. */
static fg_status add_decoder(fg_assembly *assembly, fg_model *model, fg_error *error) {
    fg_invocation scale = {0}, decode = {.noise_stream = assembly->sampling.step_count};
    FG_TRY(fg_add_scaling_network(model, assembly->shapes.state, &assembly->scaling, &scale.network, error));
    FG_TRY(fg_model_add_network(model, assembly->decoder.model.networks, "decoder", &decode.network, error));
    FG_TRY(fg_model_add_variable(model, fg_shape_size(assembly->shapes.state), &scale.output, error));
    decode.inputs[FG_SAMPLE_INPUT] = scale.output;
    for (int i = 0; i < 2; i++) {
        fg_invocation_list *list = i ? &model->calibration : &model->invocations;
        scale.inputs[0] = last_of(list)->output;
        FG_TRY(fg_invocations_append(list, scale, error));
        FG_TRY(fg_invocations_append(list, decode, error));
    }
    return FG_OK;
}

/* Four channels without a decoder are more likely to be latents than an image, so their range is not known.
 */
static void describe_values(const fg_assembly *assembly, fg_model *model) {
    const fg_model *decoder = &assembly->decoder.model;
    bool decodes = decoder->network_count > 0;
    model->low = decodes && decoder->range_is_known ? decoder->low : -1;
    model->high = decodes && decoder->range_is_known ? decoder->high : 1;
    model->range_is_known = decodes || assembly->pipeline.steps || assembly->shapes.state.channels != 4;
    if (decodes && assembly->preset && assembly->preset->decoder_starts_at_zero && model->low == -1)
        model->low = 0;
    model->magnitude = model->range_is_known ? (model->high - model->low) / 2 : 0;
    model->rounds_output = decodes && decoder->rounds_output;
    model->normalizes_latent = false;
    for (const fg_model_note *note = decoder->notes; note < decoder->notes + decoder->note_count; note++)
        fg_model_add_note(model, note->is_warning, "%s", note->text);
}

static fg_status assemble_sampler(fg_assembly *assembly, fg_model *model, fg_error *error) {
    FG_TRY(fg_choose_sampling(assembly, error));
    FG_TRY(fg_read_parts(assembly, error));
    *model = assembly->denoiser.model;
    model->network_count = 0;
    model->invocations = (fg_invocation_list){0};
    describe_values(assembly, model);
    FG_TRY(fg_diffusers_read_class_names(&assembly->pipeline, model, error));
    int denoiser = 0, guide = -1;
    FG_TRY(add_denoiser(model, &assembly->denoiser, FG_DENOISER_NAME, &denoiser, error));
    if (assembly->guide.model.network_count > 0)
        FG_TRY(add_denoiser(model, &assembly->guide, FG_GUIDE_NAME, &guide, error));
    FG_TRY(fg_add_trajectory(model, &assembly->sampling, assembly->shapes, denoiser, guide, error));
    if (assembly->decoder.model.network_count > 0)
        FG_TRY(add_decoder(assembly, model, error));
    last_of(&model->invocations)->output = last_of(&model->calibration)->output = 0;
    return fg_model_verify(model, error);
}

/* An autoencoder takes what its `decode` takes, unless the user says how the latents were scaled. */
static fg_status read_autoencoder(fg_assembly *assembly, fg_model *model, fg_error *error) {
    fg_role *role = &assembly->decoder.role;
    role->scaling = assembly->scaling = assembly->options->scaling;
    FG_TRY(fg_diffusers_read_network(assembly->pipeline.decoder.text, assembly->stated, role, model, error));
    model->magnitude = 1;
    if (assembly->scaling.scale.count == 0 && role->scaling.scale.count == 1)
        assembly->scaling_factor = role->scaling.scale.at[0];
    return FG_OK;
}

static fg_status read_generator(fg_assembly *assembly, const char *path, fg_model *model, fg_error *error) {
    const fg_latent_scaling *scaling = &assembly->options->scaling;
    const char *unused = fg_first_sampler_option(assembly->options);
    if (*assembly->pipeline.decoder.text)
        return unused ? FG_FAIL(error, FG_BAD_INPUT, "%s needs a denoiser, and %s is an autoencoder", unused,
                                assembly->name)
                      : read_autoencoder(assembly, model, error);
    if (unused || scaling->scale.count || scaling->shift.count)
        return FG_FAIL(
            error, FG_BAD_INPUT,
            "%s needs a diffusion model: a folder of diffusers, or ONNX with --scheduler or --preset",
            unused                 ? unused
            : scaling->scale.count ? "--latent-scale"
                                   : "--latent-shift");
    return fg_model_read(path, assembly->stated, model, error);
}

static fg_status check_label_order(const char *order, const fg_model *model, fg_error *error) {
    if (fg_word_position(FG_LABEL_ORDERS, order) < 0)
        return FG_FAIL(error, FG_BAD_INPUT, "--label-order: found '%s' (expected %s)", order,
                       FG_LABEL_ORDERS);
    if (model->class_count == 0)
        return FG_FAIL(error, FG_BAD_INPUT, "--label-order: the model takes no labels");
    return FG_OK;
}

static fg_status assemble(fg_assembly *assembly, fg_model *model, fg_error *error) {
    const fg_sampler_options *options = assembly->options;
    fg_path path;
    FG_TRY(fg_locate_model(assembly->name, &path, error));
    bool is_folder = fg_is_folder(path.text);
    assembly->pipeline.guidance = 1;
    if (is_folder)
        FG_TRY(fg_diffusers_read_pipeline(path.text, &assembly->pipeline, error));
    bool samples =
        is_folder ? *assembly->pipeline.denoiser.text != '\0' : options->scheduler || options->preset;
    FG_TRY(samples ? assemble_sampler(assembly, model, error)
                   : read_generator(assembly, path.text, model, error));
    if (options->label_order)
        FG_TRY(check_label_order(options->label_order, model, error));
    return fg_write_recipe(assembly, model, error);
}

fg_status fg_model_assemble(const char *name, const fg_model_options *options,
                            const fg_sampler_options *sampler, fg_model *model, double *scaling_factor,
                            fg_error *error) {
    *model = (fg_model){0};
    fg_assembly *assembly;
    FG_TRY(FG_ALLOCATE(assembly, 1, "the model's parts", error));
    assembly->name = name;
    assembly->stated = options;
    assembly->options = sampler;
    fg_status status = assemble(assembly, model, error);
    *scaling_factor = assembly->scaling_factor;
    fg_model_free(&assembly->denoiser.model);
    fg_model_free(&assembly->guide.model);
    fg_model_free(&assembly->decoder.model);
    free(assembly->sampling.steps);
    free(assembly);
    if (status != FG_OK)
        fg_model_free(model);
    return status;
}
