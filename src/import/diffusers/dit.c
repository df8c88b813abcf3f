/* DiTTransformer2DModel (Peebles and Xie 2023, figure 3), which older folders call Transformer2DModel. */
#include "import/diffusers/classes.h"

enum {
    TIME_SINUSOIDS = 256,
    LAST_AXIS = 1 << 1, /* of a sequence */
};

typedef struct {
    int heads, head_size, layers, patch, classes, outputs;
    bool attention_has_bias, norm_has_weights;
    double epsilon; /* of the norm before the MLP; the others have 1e-6 */
    fg_function_kind activation;
    fg_shape tokens; /* as a map */
} dit;

static dit read_config(fg_config *config, int inputs) {
    dit net = {0};
    net.heads = fg_config_integer(config, "num_attention_heads", 16, 1, 128);
    net.head_size = fg_config_integer(config, "attention_head_dim", 72, 1, 512);
    net.layers = fg_config_integer(config, "num_layers", 28, 1, FG_MAX_MODULE_LAYERS);
    net.patch = fg_config_integer(config, "patch_size", 2, 1, 64);
    net.classes = fg_config_integer(config, "num_embeds_ada_norm", 1000, 1, FG_MAX_EXACT_INTEGER - 1);
    net.outputs = fg_config_integer(config, "out_channels", inputs, 1, FG_MAX_MODULE_CHANNELS);
    net.attention_has_bias = fg_config_flag(config, "attention_bias", true);
    net.norm_has_weights = fg_config_flag(config, "norm_elementwise_affine", false);
    net.epsilon = fg_config_number(config, "norm_eps", 1e-5, 0, 1);
    net.activation = fg_config_choice(config, "activation_fn", "gelu-approximate|gelu", NULL)
                         ? FG_FUNCTION_GELU
                         : FG_FUNCTION_GELU_TANH;
    fg_config_choice(config, "norm_type", "ada_norm_zero", NULL);
    fg_config_choice(config, "attention_type", "default", NULL);
    fg_config_forbid(
        config,
        "cross_attention_dim|num_vector_embeds|only_cross_attention|double_self_attention|caption_channels|"
        "interpolation_scale|use_additional_conditions");
    fg_config_ignore(config, "dropout|norm_num_groups|upcast_attention|use_linear_projection");
    return net;
}

/* A token's channels are the sines and the cosines of its column, and then those of its row. */
static fg_tensor positions(fg_tracer *tracer, fg_shape tokens) {
    fg_tensor table;
    int quarter = tokens.channels / 4;
    double *values = fg_tensor_create(
        tracer, FG_NUMBERS_REAL, (fg_list){2, {(int64_t)fg_shape_pixels(tokens), tokens.channels}}, &table);
    fg_tracer_spend(tracer, (double)fg_shape_size(tokens));
    for (int token = 0; !fg_tracer_failed(tracer) && token < (int)fg_shape_pixels(tokens); token++)
        for (int channel = 0; channel < tokens.channels; channel++) {
            int part = channel / quarter, position = part < 2 ? token % tokens.width : token / tokens.width;
            double angle = position * pow(10000, -(double)(channel % quarter) / quarter);
            *values++ = part % 2 ? cos(angle) : sin(angle);
        }
    return table;
}

static bool have_equal_embeddings(const fg_module *block, const fg_module *other) {
    static const char *const names[] = {
        "timestep_embedder.linear_1.weight", "timestep_embedder.linear_1.bias",
        "timestep_embedder.linear_2.weight", "timestep_embedder.linear_2.bias",
        "class_embedder.embedding_table.weight"};
    for (size_t i = 0; i < FG_LENGTH(names); i++) {
        const fg_safetensor *tensors[2];
        const uint8_t *data[2];
        for (int k = 0; k < 2; k++) {
            char name[FG_JSON_KEY_BYTES];
            snprintf(name, sizeof name, "%snorm1.emb.%s", (k ? other : block)->name, names[i]);
            tensors[k] = fg_weights_take(block->weights, name, &data[k]);
        }
        if (!tensors[0] || !tensors[1] || tensors[0]->kind != tensors[1]->kind ||
            tensors[0]->bytes != tensors[1]->bytes || memcmp(data[0], data[1], tensors[0]->bytes) != 0)
            return false;
    }
    return true;
}

/* The embedding of the time and the label, after SiLU. */
static fg_tensor embed(const fg_module *block, const dit *net, fg_tensor sinusoids, fg_tensor label) {
    fg_module own = fg_submodule(block, "norm1.emb");
    int width = net->tokens.channels;
    fg_tensor time = fg_module_time_embedding(&own, "timestep_embedder", sinusoids, width);
    label = fg_module_embedding(&own, "class_embedder.embedding_table", label, net->classes + 1, width);
    return fg_tensor_unary(own.tracer, FG_FUNCTION_SILU,
                           fg_tensor_binary(own.tracer, FG_FUNCTION_ADD, time, label));
}

static fg_tensor scale_and_add(fg_tracer *tracer, fg_tensor x, fg_tensor scale, fg_tensor term) {
    return fg_tensor_binary(tracer, FG_FUNCTION_ADD, fg_tensor_binary(tracer, FG_FUNCTION_MUL, x, scale),
                            term);
}

static fg_tensor transformer_block(const fg_module *block, const dit *net, fg_tensor x, fg_tensor condition) {
    enum {
        SHIFT,
        SCALE,
        GATE,
        MLP_SHIFT,
        MLP_SCALE,
        MLP_GATE,
        VECTOR_COUNT
    };
    fg_tracer *tracer = block->tracer;
    int width = net->tokens.channels;
    fg_tensor vectors[VECTOR_COUNT];
    fg_module_modulation(block, "norm1.linear", condition, width, VECTOR_COUNT, 1 << SCALE | 1 << MLP_SCALE,
                         vectors);

    fg_module attention = fg_submodule(block, "attn1");
    fg_tensor h = scale_and_add(tracer, fg_tensor_layer_norm(tracer, x, LAST_AXIS, false, 1e-6),
                                vectors[SCALE], vectors[SHIFT]);
    h = fg_module_self_attention(&attention, h, net->tokens, net->heads, net->head_size,
                                 net->attention_has_bias);
    x = scale_and_add(tracer, h, vectors[GATE], x);

    h = fg_tensor_layer_norm(tracer, x, LAST_AXIS, false, net->epsilon);
    if (net->norm_has_weights) {
        fg_parameters norm = fg_module_parameters(block, "norm3", (fg_list){1, {width}}, true);
        h = scale_and_add(tracer, h, norm.weight, norm.bias);
    }
    h = fg_module_linear(block, "ff.net.0.proj",
                         scale_and_add(tracer, h, vectors[MLP_SCALE], vectors[MLP_SHIFT]), 4 * width);
    h = fg_module_linear(block, "ff.net.2", fg_tensor_unary(tracer, net->activation, h), width);
    return scale_and_add(tracer, h, vectors[MLP_GATE], x);
}

static fg_tensor unpatchify(const fg_module *root, const dit *net, fg_tensor x, fg_tensor condition) {
    fg_tracer *tracer = root->tracer;
    fg_tensor shift_and_scale[2];
    fg_module_modulation(root, "proj_out_1", condition, net->tokens.channels, 2, 1 << 1, shift_and_scale);
    x = scale_and_add(tracer, fg_tensor_layer_norm(tracer, x, LAST_AXIS, false, 1e-6), shift_and_scale[1],
                      shift_and_scale[0]);
    x = fg_module_linear(root, "proj_out_2", x, net->patch * net->patch * net->outputs);
    int64_t side = net->tokens.width, patch = net->patch;
    x = fg_tensor_reshape(tracer, x, (fg_list){5, {side, side, patch, patch, net->outputs}});
    x = fg_tensor_transpose(tracer, x, (fg_list){5, {4, 0, 2, 1, 3}});
    return fg_tensor_reshape(tracer, x, (fg_list){3, {net->outputs, side * patch, side * patch}});
}

fg_tensor fg_trace_dit(fg_network_reader *reader) {
    const fg_module *root = &reader->root;
    fg_tracer *tracer = root->tracer;
    int inputs = fg_config_integer(reader->config, "in_channels", 4, 1, FG_MAX_MODULE_CHANNELS);
    int side = fg_config_integer(reader->config, "sample_size", 32, 1, FG_MAX_MODULE_SIDE);
    dit net = read_config(reader->config, inputs);
    fg_tensor x = fg_reader_input(reader, inputs, side, 1);
    if (!fg_reader_accepts_config(reader))
        return x;
    net.tokens = (fg_shape){side / net.patch, side / net.patch, net.heads * net.head_size};
    if (x.shape.at[1] != side || x.shape.at[2] != side || side % net.patch || net.tokens.channels % 4)
        return fg_tracer_refuse(tracer,
                                "the sample has shape %s, and a token %d channels (expected sides of %d in "
                                "whole patches, and a multiple of 4)",
                                fg_list_format(x.shape).text, net.tokens.channels, side);
    reader->role->class_count = net.classes;
    reader->role->label_rows = net.classes + 1;

    fg_list kernel = {4, {net.tokens.channels, inputs, net.patch, net.patch}};
    x = fg_layer_conv(tracer, x, fg_module_parameters(root, "pos_embed.proj", kernel, true), net.patch, 0, 0);
    x = fg_tensor_binary(tracer, FG_FUNCTION_ADD, fg_layer_to_sequence(tracer, x),
                         positions(tracer, net.tokens));

    /* Each block has its own embeddings, but a converted checkpoint repeats the first block's. */
    fg_tensor sinusoids = fg_layer_sinusoids(
        tracer, fg_layer_number(tracer, FG_OP_ARGUMENT, FG_TIME_ARGUMENT), TIME_SINUSOIDS, 1, true);
    fg_tensor label = fg_layer_number(tracer, FG_OP_LABEL, 0);
    fg_module first = fg_submodule(root, "transformer_blocks.0");
    fg_tensor condition = embed(&first, &net, sinusoids, label);
    for (int i = 0; i < net.layers && !fg_tracer_failed(tracer); i++) {
        fg_module block = fg_submodule(root, "transformer_blocks.%d", i);
        x = transformer_block(&block, &net, x,
                              have_equal_embeddings(&block, &first) ? condition
                                                                    : embed(&block, &net, sinusoids, label));
    }
    return fg_tracer_failed(tracer) ? x : unpatchify(root, &net, x, condition);
}
