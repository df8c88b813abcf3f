/* Reads the folder of one network: its configuration names the class, which takes the weights. */
#include "graph/passes/passes.h"
#include "import/diffusers/classes.h"
#include "import/diffusers/diffusers.h"

/* What the reader may spend on constants beside the files' own, such as a table of positions. */
enum {
    BASE_LIMIT_BYTES = 256 << 20,
    BASE_FOLDING_BUDGET = 1 << 25,
    LIMIT_PER_BYTE = 8,
};

static const char denoiser_classes[] = "UNet2DModel|DiTTransformer2DModel|Transformer2DModel";
static fg_class_function *const denoisers[] = {fg_trace_unet, fg_trace_dit, fg_trace_dit};
static fg_class_function *const decoders[] = {fg_trace_autoencoder_kl, fg_trace_vq_model};

bool fg_reader_accepts_config(fg_network_reader *reader) {
    if (!fg_tracer_failed(reader->root.tracer))
        fg_config_check_all_read(reader->config);
    return reader->config->status == FG_OK && !fg_tracer_failed(reader->root.tracer);
}

fg_tensor fg_reader_input(fg_network_reader *reader, int channels, int otherwise, int reduction) {
    const fg_model_options *options = reader->options;
    fg_tracer *tracer = reader->root.tracer;
    int sides[2] = {otherwise, otherwise};
    if (fg_config_integers(reader->config, "sample_size", FG_MAX_MODULE_SIDE, sides, 2) == 1)
        sides[1] = sides[0];
    fg_shape shape = {sides[0] / reduction, sides[1] / reduction, channels};
    if (options->latent_rank == 3 && options->latent_sides[0] == channels)
        shape = (fg_shape){options->latent_sides[1], options->latent_sides[2], channels};
    else if (options->latent_rank > 0 && !options->latent_sides_are_hint)
        fg_config_refuse(reader->config,
                         "it takes latents of %d channels, and then a height and a width, but gets others",
                         channels);
    if (FG_MIN(shape.height, shape.width) < 1 || FG_MAX(shape.height, shape.width) > FG_MAX_MODULE_SIDE)
        fg_config_refuse(
            reader->config,
            "its latent has sides of %d and %d (expected 1 to %d, from 'sample_size' or --latent-shape)",
            shape.height, shape.width, FG_MAX_MODULE_SIDE);
    if (reader->config->status != FG_OK ||
        !fg_tracer_check(tracer, (fg_list){3, {channels, shape.height, shape.width}}))
        return (fg_tensor){0};
    fg_model *model = reader->model;
    model->latent_rank = 3;
    memcpy(model->latent_sides, (int[]){channels, shape.height, shape.width}, 3 * sizeof(int));
    model->latent_size = model->row_size = (int)fg_shape_size(shape);
    return reader->role->kind == FG_ROLE_GENERATOR ? fg_layer_source(tracer, FG_OP_LATENT, shape)
                                                   : fg_layer_variable(tracer, FG_SAMPLE_INPUT, shape);
}

static fg_class_function *find_class(fg_config *config, fg_role_kind role) {
    const char *names = role == FG_ROLE_DENOISER ? denoiser_classes : FG_AUTOENCODER_CLASSES;
    int position = fg_word_position(names, config->class_name);
    if (position >= 0)
        return role == FG_ROLE_DENOISER ? denoisers[position] : decoders[position];
    fg_config_refuse(config, "its class is '%s' (expected %s)", config->class_name, names);
    return NULL;
}

static fg_status trace_network(const char *folder, fg_class_function *trace, fg_network_reader *reader,
                               fg_error *error) {
    size_t bytes = reader->root.weights->bytes;
    fg_tracer tracer = {.builder = fg_builder_start(error),
                        .folding_budget = BASE_FOLDING_BUDGET + LIMIT_PER_BYTE * (double)bytes};
    tracer.builder.max_owned_bytes = BASE_LIMIT_BYTES + LIMIT_PER_BYTE * bytes;
    reader->root.tracer = &tracer;
    fg_tensor output = trace(reader);
    reader->root.tracer = NULL;
    const char *unread = fg_weights_unread(reader->root.weights);
    if (reader->config->status != FG_OK)
        tracer.builder.status = reader->config->status;
    if (unread)
        fg_tracer_refuse(&tracer, "the weight '%s' has no place in the network that config.json describes",
                         unread);
    fg_layer_output(&tracer, output);
    if (!fg_tracer_failed(&tracer))
        fg_run_passes(&tracer.builder, fg_map_shape(&output));
    fg_tracer_free(&tracer);
    fg_status status = fg_model_finish(reader->model, &tracer.builder);
    if (status != FG_OK && reader->config->status == FG_OK)
        fg_error_prefix(error, "%s", folder);
    return status;
}

fg_status fg_diffusers_read_network(const char *folder, const fg_model_options *options, fg_role *role,
                                    fg_model *model, fg_error *error) {
    *model = (fg_model){.distribution = FG_DISTRIBUTION_NORMAL, .low = -1, .high = 1, .range_is_known = true};
    if (options->input_count > 0 || options->output_name)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: it has no %s '%s': a diffusers network names none", folder,
                       options->output_name ? "output" : "input",
                       options->output_name ? options->output_name : options->input_names[0]);
    fg_checksum sum = {0}, *source = options->wants_fingerprint ? &sum : NULL;
    fg_config config;
    fg_weights weights = {0};
    fg_config_open(&config, fg_path_join(folder, "config.json").text, source, error);
    fg_class_function *trace = find_class(&config, role->kind);
    fg_status status = trace ? fg_weights_open(folder, &weights, source, error) : config.status;
    fg_network_reader reader = {&config, {.weights = &weights}, options, role, model};
    if (trace && status == FG_OK)
        status = trace_network(folder, trace, &reader, error);
    fg_weights_close(&weights);
    fg_config_close(&config);
    model->source_bytes = sum.bytes;
    model->source_crc32 = sum.crc;
    return status;
}
