/* UNet2DModel (Ho et al. 2020, appendix B). */
#include "import/diffusers/blocks.h"
#include "import/diffusers/classes.h"

#include <stdlib.h>

/* In the order of the names of the blocks. */
enum {
    PLAIN_BLOCK,
    ATTENTION_BLOCK,
    RESNET_RESAMPLING_BLOCK,
};

typedef struct {
    int types[FG_MAX_LEVELS];
    bool attention_resamples_by_resnet;
} direction;

typedef struct {
    int levels, layers;
    int channels[FG_MAX_LEVELS];
    direction down, up;
    int downsample_padding;
    fg_block_settings blocks, middle;
    bool has_middle, middle_has_attention;

    int time_size, time_rows; /* rows of a learned embedding; 0: it is sinusoids */
    double frequency_shift;
    bool cosines_first, embeds_label_as_time;

    int skip_count;
    fg_tensor *skips;
} unet;

static void read_levels(fg_config *config, unet *net) {
    net->levels = fg_config_integers(config, "block_out_channels", FG_MAX_MODULE_CHANNELS, net->channels,
                                     FG_MAX_LEVELS);
    int down =
        fg_config_choices(config, "down_block_types", "DownBlock2D|AttnDownBlock2D|ResnetDownsampleBlock2D",
                          net->down.types, FG_MAX_LEVELS);
    int up = fg_config_choices(config, "up_block_types", "UpBlock2D|AttnUpBlock2D|ResnetUpsampleBlock2D",
                               net->up.types, FG_MAX_LEVELS);
    if (net->levels == 0 || down != net->levels || up != net->levels)
        fg_config_refuse(config,
                         "'block_out_channels', 'down_block_types' and 'up_block_types' have %d, %d and %d "
                         "entries (expected as many of each)",
                         net->levels, down, up);
    net->layers = fg_config_integer(config, "layers_per_block", 2, 1, FG_MAX_MODULE_LAYERS);
    net->down.attention_resamples_by_resnet =
        fg_config_choice(config, "downsample_type", "conv|resnet", NULL);
    net->up.attention_resamples_by_resnet = fg_config_choice(config, "upsample_type", "conv|resnet", NULL);
    net->downsample_padding = fg_config_integer(config, "downsample_padding", 1, 0, 1);
}

static void read_blocks(fg_config *config, unet *net) {
    fg_block_settings *blocks = &net->blocks;
    *blocks = fg_block_settings_read(config);
    blocks->epsilon = fg_config_number(config, "norm_eps", 1e-5, 0, 1);
    blocks->head_size =
        fg_config_integer(config, "attention_head_dim",
                          fg_config_is_null(config, "attention_head_dim") ? 0 : 8, 1, FG_MAX_MODULE_CHANNELS);
    blocks->time_modulates = fg_config_choice(config, "resnet_time_scale_shift", "default|scale_shift", NULL);
    net->middle = *blocks;
    net->middle.output_divisor = fg_config_number(config, "mid_block_scale_factor", 1, 1e-6, 1e6);
    net->middle.attention_groups =
        fg_config_integer(config, "attn_norm_num_groups", blocks->time_modulates ? 0 : blocks->groups, 1,
                          FG_MAX_MODULE_CHANNELS);
    fg_config_choice(config, "mid_block_type", "UNetMidBlock2D", NULL);
    net->has_middle = !fg_config_is_null(config, "mid_block_type");
    net->middle_has_attention = fg_config_flag(config, "add_attention", true);
    fg_config_ignore(config, "dropout");
}

static void read_embeddings(fg_config *config, unet *net, fg_role *role) {
    role->time_is_whole = fg_config_choice(config, "time_embedding_type", "positional|learned", NULL);
    int time_rows = fg_config_integer(config, "num_train_timesteps", 1000, 1, FG_MAX_EXACT_INTEGER);
    net->time_rows = role->time_is_whole ? time_rows : 0;
    net->time_size =
        fg_config_integer(config, "time_embedding_dim", 4 * net->channels[0], 1, 4 * FG_MAX_MODULE_CHANNELS);
    net->frequency_shift = fg_config_number(config, "freq_shift", 0, 0, FG_MAX_MODULE_CHANNELS);
    net->cosines_first = fg_config_flag(config, "flip_sin_to_cos", true);
    fg_config_choice(config, "class_embed_type", "timestep", NULL);
    net->embeds_label_as_time = fg_config_find(config, "class_embed_type");
    role->label_rows =
        fg_config_integer(config, "num_class_embeds", net->embeds_label_as_time ? FG_MAX_EXACT_INTEGER : 0, 1,
                          FG_MAX_EXACT_INTEGER);
}

static fg_tensor project_time(const fg_module *root, const unet *net, fg_tensor time) {
    if (net->time_rows)
        return fg_module_embedding(root, "time_proj", time, net->time_rows, net->channels[0]);
    return fg_layer_sinusoids(root->tracer, time, net->channels[0], net->frequency_shift, net->cosines_first);
}

static fg_tensor embed(const fg_module *root, const unet *net, int label_rows) {
    fg_tracer *tracer = root->tracer;
    fg_tensor time = project_time(root, net, fg_layer_number(tracer, FG_OP_ARGUMENT, FG_TIME_ARGUMENT));
    time = fg_module_time_embedding(root, "time_embedding", time, net->time_size);
    if (label_rows == 0)
        return time;
    fg_tensor label = fg_layer_number(tracer, FG_OP_LABEL, 0);
    label = net->embeds_label_as_time
                ? fg_module_time_embedding(root, "class_embedding", project_time(root, net, label),
                                           net->time_size)
                : fg_module_embedding(root, "class_embedding", label, label_rows, net->time_size);
    return fg_tensor_binary(tracer, FG_FUNCTION_ADD, time, label);
}

static bool resamples_by_resnet(const direction *way, int block) {
    return way->types[block] == RESNET_RESAMPLING_BLOCK ||
           (way->types[block] == ATTENTION_BLOCK && way->attention_resamples_by_resnet);
}

static fg_tensor layer(const fg_module *block, const unet *net, int type, int number, fg_tensor x,
                       int channels) {
    x = fg_block_resnet(fg_submodule(block, "resnets.%d", number), &net->blocks, x, channels,
                        FG_RESAMPLE_NONE);
    return type == ATTENTION_BLOCK
               ? fg_block_attention(fg_submodule(block, "attentions.%d", number), &net->blocks, x)
               : x;
}

static fg_tensor down_block(fg_module block, unet *net, int level, fg_tensor x) {
    int channels = net->channels[level];
    for (int i = 0; i < net->layers; i++)
        x = net->skips[net->skip_count++] = layer(&block, net, net->down.types[level], i, x, channels);
    if (level == net->levels - 1)
        return x;
    if (resamples_by_resnet(&net->down, level)) {
        x = fg_block_resnet(fg_submodule(&block, "downsamplers.0"), &net->blocks, x, channels,
                            FG_RESAMPLE_DOWN);
    } else {
        fg_parameters conv = fg_module_parameters(&block, "downsamplers.0.conv",
                                                  (fg_list){4, {channels, channels, 3, 3}}, true);
        x = fg_layer_conv(block.tracer, x, conv, 2, net->downsample_padding, 1);
    }
    return net->skips[net->skip_count++] = x;
}

static fg_tensor up_block(fg_module block, unet *net, int number, fg_tensor x) {
    int channels = net->channels[net->levels - 1 - number];
    for (int i = 0; i <= net->layers; i++) {
        x = fg_tensor_concat(block.tracer, x, net->skips[--net->skip_count], 0);
        x = layer(&block, net, net->up.types[number], i, x, channels);
    }
    if (number == net->levels - 1)
        return x;
    if (resamples_by_resnet(&net->up, number))
        return fg_block_resnet(fg_submodule(&block, "upsamplers.0"), &net->blocks, x, channels,
                               FG_RESAMPLE_UP);
    return fg_block_upsample(&block, x);
}

static fg_tensor trace_blocks(const fg_module *root, unet *net, fg_tensor x) {
    x = net->skips[net->skip_count++] = fg_module_conv(root, "conv_in", x, net->channels[0], 3);
    for (int i = 0; i < net->levels; i++)
        x = down_block(fg_submodule(root, "down_blocks.%d", i), net, i, x);
    if (net->has_middle)
        x = fg_block_middle(fg_submodule(root, "mid_block"), &net->middle, x, net->middle_has_attention);
    for (int i = 0; i < net->levels; i++)
        x = up_block(fg_submodule(root, "up_blocks.%d", i), net, i, x);
    return x;
}

fg_tensor fg_trace_unet(fg_network_reader *reader) {
    fg_config *config = reader->config;
    const fg_module *root = &reader->root;
    fg_tracer *tracer = root->tracer;
    unet net = {0};
    read_levels(config, &net);
    read_blocks(config, &net);
    read_embeddings(config, &net, reader->role);
    int outputs = fg_config_integer(config, "out_channels", 3, 1, FG_MAX_MODULE_CHANNELS);
    bool centers = fg_config_flag(config, "center_input_sample", false);
    fg_tensor x =
        fg_reader_input(reader, fg_config_integer(config, "in_channels", 3, 1, FG_MAX_MODULE_CHANNELS), 0, 1);
    if (!fg_reader_accepts_config(reader))
        return x;
    int reduction = 1 << (net.levels - 1);
    if (x.shape.at[1] % reduction || x.shape.at[2] % reduction)
        return fg_tracer_refuse(tracer, "the sample has shape %s (expected sides that are multiples of %d)",
                                fg_list_format(x.shape).text, reduction);
    if (centers)
        x = fg_tensor_with_number(tracer, FG_FUNCTION_SUB,
                                  fg_tensor_with_number(tracer, FG_FUNCTION_MUL, x, 2), 1);
    fg_tensor time =
        fg_tensor_unary(tracer, net.blocks.activation, embed(root, &net, reader->role->label_rows));
    net.blocks.time = net.middle.time = &time;
    if ((net.skips = fg_builder_allocate(&tracer->builder, (size_t)net.levels * (size_t)(net.layers + 1),
                                         sizeof *net.skips)))
        x = trace_blocks(root, &net, x);
    free(net.skips);
    return fg_block_head(root, &net.blocks, x, outputs);
}
