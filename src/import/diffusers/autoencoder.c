/* The decoders of AutoencoderKL and VQModel (Rombach et al. 2022). Their encoders are left unread. */
#include "import/diffusers/blocks.h"
#include "import/diffusers/classes.h"

typedef struct {
    int levels, layers, outputs;
    int channels[FG_MAX_LEVELS], has_attention[FG_MAX_LEVELS];
    bool middle_has_attention;
    fg_block_settings blocks;
} decoder;

static decoder read_decoder(fg_config *config) {
    decoder net = {.channels = {64}, .blocks = fg_block_settings_read(config)};
    net.levels =
        fg_config_integers(config, "block_out_channels", FG_MAX_MODULE_CHANNELS, net.channels, FG_MAX_LEVELS);
    int types = fg_config_choices(config, "up_block_types", "UpDecoderBlock2D|AttnUpDecoderBlock2D",
                                  net.has_attention, FG_MAX_LEVELS);
    net.levels = FG_MAX(net.levels, 1);
    if (FG_MAX(types, 1) != net.levels)
        fg_config_refuse(
            config,
            "'block_out_channels' and 'up_block_types' have %d and %d entries (expected as many of each)",
            net.levels, types);
    net.layers = fg_config_integer(config, "layers_per_block", 1, 1, FG_MAX_MODULE_LAYERS);
    net.outputs = fg_config_integer(config, "out_channels", 3, 1, FG_MAX_IMAGE_CHANNELS);
    net.middle_has_attention = fg_config_flag(config, "mid_block_add_attention", true);
    fg_config_ignore(config, "in_channels|down_block_types|force_upcast");
    return net;
}

/* diffusers' pipelines decode latent * latents_std / scaling_factor + latents_mean, or else
 * latent / scaling_factor + shift_factor. */
static void read_scaling(fg_config *config, int channels, fg_latent_scaling *scaling) {
    double factor = fg_config_number(config, "scaling_factor", 0.18215, 1e-9, 1e9);
    double shift = fg_config_number(config, "shift_factor", 0, -1e9, 1e9);
    int deviations = fg_config_numbers(config, "latents_std", scaling->scale.at, FG_MAX_LISTED);
    int means = fg_config_numbers(config, "latents_mean", scaling->shift.at, FG_MAX_LISTED);
    if (means != deviations || (means && (means != channels || shift != 0)))
        fg_config_refuse(config,
                         "'latents_mean' and 'latents_std' have %d and %d entries (expected none, or %d of "
                         "each and no 'shift_factor')",
                         means, deviations, channels);
    scaling->scale.count = scaling->shift.count = FG_MAX(means, 1);
    for (int i = 0; i < scaling->scale.count; i++) {
        scaling->scale.at[i] = means ? factor / scaling->scale.at[i] : factor;
        scaling->shift.at[i] = means ? scaling->shift.at[i] : shift;
    }
}

static fg_tensor start_decoder(fg_network_reader *reader, const decoder *net, int channels) {
    fg_latent_scaling stated = reader->role->scaling;
    read_scaling(reader->config, channels, &reader->role->scaling);
    fg_tensor z = fg_reader_input(reader, channels, 32, 1 << (net->levels - 1));
    fg_weights_skip(reader->root.weights, "encoder.");
    fg_weights_skip(reader->root.weights, "quant_conv.");
    return reader->role->kind == FG_ROLE_GENERATOR ? fg_layer_unscale(reader->root.tracer, z, &stated) : z;
}

static fg_tensor decode(const fg_module *root, const decoder *net, fg_tensor z) {
    fg_module own = fg_submodule(root, "decoder");
    fg_tensor x = fg_module_conv(&own, "conv_in", z, net->channels[net->levels - 1], 3);
    x = fg_block_middle(fg_submodule(&own, "mid_block"), &net->blocks, x, net->middle_has_attention);
    for (int level = 0; level < net->levels; level++) {
        fg_module block = fg_submodule(&own, "up_blocks.%d", level);
        for (int i = 0; i <= net->layers; i++) {
            x = fg_block_resnet(fg_submodule(&block, "resnets.%d", i), &net->blocks, x,
                                net->channels[net->levels - 1 - level], FG_RESAMPLE_NONE);
            if (net->has_attention[level])
                x = fg_block_attention(fg_submodule(&block, "attentions.%d", i), &net->blocks, x);
        }
        if (level < net->levels - 1)
            x = fg_block_upsample(&block, x);
    }
    return fg_block_head(&own, &net->blocks, x, net->outputs);
}

fg_tensor fg_trace_autoencoder_kl(fg_network_reader *reader) {
    fg_config *config = reader->config;
    decoder net = read_decoder(config);
    int channels = fg_config_integer(config, "latent_channels", 4, 1, FG_MAX_LISTED);
    bool convolves_first = fg_config_flag(config, "use_post_quant_conv", true);
    fg_config_ignore(config, "use_quant_conv");
    fg_tensor z = start_decoder(reader, &net, channels);
    if (!fg_reader_accepts_config(reader))
        return z;
    return decode(&reader->root, &net,
                  convolves_first ? fg_module_conv(&reader->root, "post_quant_conv", z, channels, 1) : z);
}

/* The code e that is nearest to z has the largest z e - |e|^2 / 2. Of equal ones the first is taken. */
static fg_tensor quantize(const fg_module *root, fg_tensor z, int code_count) {
    fg_tracer *tracer = root->tracer;
    fg_shape map = fg_map_shape(&z);
    fg_tensor codes =
        fg_module_tensor(root, "quantize.embedding.weight", (fg_list){2, {code_count, map.channels}});
    if (fg_tracer_failed(tracer))
        return z;
    fg_tensor lengths =
        fg_tensor_reduce(tracer, FG_FUNCTION_ADD, fg_tensor_unary(tracer, FG_FUNCTION_SQUARE, codes), 1 << 1);
    fg_tensor bias =
        fg_tensor_swap_last_axes(tracer, fg_tensor_with_number(tracer, FG_FUNCTION_MUL, lengths, -0.5));
    fg_tensor scores =
        fg_layer_linear(tracer, fg_layer_to_sequence(tracer, z), (fg_parameters){codes, bias, true});
    fg_tensor is_best = fg_tensor_binary(tracer, FG_FUNCTION_EQUAL, scores,
                                         fg_tensor_reduce(tracer, FG_FUNCTION_MAX, scores, 1 << 1));
    fg_tensor candidates = fg_tensor_where(tracer, is_best, fg_tensor_range(tracer, code_count), code_count);
    fg_tensor best = fg_tensor_reduce(tracer, FG_FUNCTION_MIN, candidates, 1 << 1);
    best = fg_tensor_reshape(tracer, best, (fg_list){1, {(int64_t)fg_shape_pixels(map)}});
    return fg_layer_to_map(tracer, fg_tensor_take(tracer, codes, 0, best), map.height, map.width);
}

fg_tensor fg_trace_vq_model(fg_network_reader *reader) {
    fg_config *config = reader->config;
    decoder net = read_decoder(config);
    int channels = fg_config_integer(config, "latent_channels", 3, 1, FG_MAX_LISTED);
    int code_count = fg_config_integer(config, "num_vq_embeddings", 256, 1, FG_MAX_EXACT_INTEGER - 1);
    fg_config_choice(config, "norm_type", "group", NULL);
    fg_config_forbid(config, "shift_factor|latents_mean|latents_std");
    fg_config_ignore(config, "lookup_from_codebook"); /* only decode(force_not_quantize=True) reads it */
    fg_tensor z =
        start_decoder(reader, &net, fg_config_integer(config, "vq_embed_dim", channels, 1, FG_MAX_LISTED));
    if (!fg_reader_accepts_config(reader))
        return z;
    z = quantize(&reader->root, z, code_count);
    return decode(&reader->root, &net, fg_module_conv(&reader->root, "post_quant_conv", z, channels, 1));
}
