#include "import/diffusers/blocks.h"

fg_block_settings fg_block_settings_read(fg_config *config) {
    static const fg_function_kind activations[] = {FG_FUNCTION_SILU, FG_FUNCTION_SILU, FG_FUNCTION_MISH,
                                                   FG_FUNCTION_GELU, FG_FUNCTION_RELU};
    int groups = fg_config_integer(config, "norm_num_groups", 32, 1, FG_MAX_MODULE_CHANNELS);
    if (fg_config_is_null(config, "norm_num_groups"))
        fg_config_refuse(config, "'norm_num_groups' is null (expected a whole number)");
    return (fg_block_settings){
        .groups = groups,
        .attention_groups = groups,
        .epsilon = 1e-6,
        .activation = activations[fg_config_choice(config, "act_fn", "silu|swish|mish|gelu|relu", NULL)],
        .output_divisor = 1};
}

static fg_tensor resample(fg_tracer *tracer, fg_tensor x, fg_resampling resampling) {
    if (resampling == FG_RESAMPLE_NONE)
        return x;
    return resampling == FG_RESAMPLE_UP ? fg_layer_upsample(tracer, x) : fg_layer_average_pool(tracer, x);
}

static fg_tensor with_vector(fg_tracer *tracer, fg_function_kind kind, fg_tensor map, fg_tensor vector) {
    return fg_tensor_binary(tracer, kind, map,
                            fg_tensor_reshape(tracer, vector, (fg_list){3, {map.shape.at[0], 1, 1}}));
}

static fg_tensor add_residual(fg_tracer *tracer, const fg_block_settings *settings, fg_tensor x,
                              fg_tensor residual) {
    return fg_tensor_with_number(tracer, FG_FUNCTION_DIV,
                                 fg_tensor_binary(tracer, FG_FUNCTION_ADD, x, residual),
                                 settings->output_divisor);
}

fg_tensor fg_block_resnet(fg_module module, const fg_block_settings *settings, fg_tensor x, int channels,
                          fg_resampling resampling) {
    fg_tracer *tracer = module.tracer;
    fg_tensor h = fg_module_group_norm(&module, "norm1", x, settings->groups, settings->epsilon);
    h = resample(tracer, fg_tensor_unary(tracer, settings->activation, h), resampling);
    h = fg_module_conv(&module, "conv1", h, channels, 3);
    if (settings->time && !settings->time_modulates)
        h = with_vector(tracer, FG_FUNCTION_ADD, h,
                        fg_module_linear(&module, "time_emb_proj", *settings->time, channels));
    h = fg_module_group_norm(&module, "norm2", h, settings->groups, settings->epsilon);
    if (settings->time && settings->time_modulates) {
        fg_tensor scale_and_shift[2];
        fg_module_modulation(&module, "time_emb_proj", *settings->time, channels, 2, 1, scale_and_shift);
        h = with_vector(tracer, FG_FUNCTION_MUL, h, scale_and_shift[0]);
        h = with_vector(tracer, FG_FUNCTION_ADD, h, scale_and_shift[1]);
    }
    h = fg_module_conv(&module, "conv2", fg_tensor_unary(tracer, settings->activation, h), channels, 3);
    x = resample(tracer, x, resampling);
    if (x.shape.at[0] != channels)
        x = fg_module_conv(&module, "conv_shortcut", x, channels, 1);
    return add_residual(tracer, settings, h, x);
}

fg_tensor fg_block_attention(fg_module module, const fg_block_settings *settings, fg_tensor x) {
    fg_tracer *tracer = module.tracer;
    fg_shape map = fg_map_shape(&x);
    int head_size = settings->head_size ? settings->head_size : map.channels;
    if (fg_tracer_failed(tracer) || head_size > map.channels)
        return fg_tracer_refuse(tracer, "'attention_head_dim' is %d, but a block has %d channels", head_size,
                                map.channels);
    fg_tensor h =
        settings->attention_groups
            ? fg_module_group_norm(&module, "group_norm", x, settings->attention_groups, settings->epsilon)
            : x;
    h = fg_module_self_attention(&module, fg_layer_to_sequence(tracer, h), map, map.channels / head_size,
                                 head_size, true);
    return add_residual(tracer, settings, fg_layer_to_map(tracer, h, map.height, map.width), x);
}

fg_tensor fg_block_middle(fg_module module, const fg_block_settings *settings, fg_tensor x,
                          bool has_attention) {
    int channels = (int)x.shape.at[0];
    x = fg_block_resnet(fg_submodule(&module, "resnets.0"), settings, x, channels, FG_RESAMPLE_NONE);
    if (has_attention)
        x = fg_block_attention(fg_submodule(&module, "attentions.0"), settings, x);
    return fg_block_resnet(fg_submodule(&module, "resnets.1"), settings, x, channels, FG_RESAMPLE_NONE);
}

fg_tensor fg_block_upsample(const fg_module *module, fg_tensor x) {
    return fg_module_conv(module, "upsamplers.0.conv", fg_layer_upsample(module->tracer, x),
                          (int)x.shape.at[0], 3);
}

fg_tensor fg_block_head(const fg_module *module, const fg_block_settings *settings, fg_tensor x,
                        int channels) {
    x = fg_module_group_norm(module, "conv_norm_out", x, settings->groups, settings->epsilon);
    return fg_module_conv(module, "conv_out", fg_tensor_unary(module->tracer, FG_FUNCTION_SILU, x), channels,
                          3);
}
