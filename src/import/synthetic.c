#include "import/synthetic.h"

#include "graph/access.h"
#include "graph/resize_table.h"

#include <stdlib.h>
#include <string.h>

enum {
    LABEL_SIZE = 6,
    MAX_FIGURE = 1 << 14, /* keeps the product of two figures within an int */
};

typedef struct {
    const char *at; /* the next character of the list */
    bool malformed;
    uint64_t random;
    double mean_square; /* expected of the values that the next layer reads */
} parser;

static bool take(parser *list, const char *word) {
    bool found = strncmp(list->at, word, strlen(word)) == 0;
    list->at += found ? strlen(word) : 0;
    return found;
}

static int take_number(parser *list, int lowest) {
    char *end = NULL;
    long value = strtol(list->at, &end, 10);
    if (end == list->at || value < lowest || value > MAX_FIGURE) {
        list->malformed = true;
        return 1;
    }
    list->at = end;
    return (int)value;
}

static int take_option(parser *list, const char *letter, int lowest, int otherwise) {
    return take(list, letter) ? take_number(list, lowest) : otherwise;
}

static int take_required(parser *list, const char *separator) {
    list->malformed |= !take(list, separator);
    return take_number(list, 1);
}

static fg_node parse_convolution(parser *list, fg_op op, fg_shape in) {
    bool transposed = op == FG_OP_TCONV;
    fg_window window = {.kernel = take_number(list, 1)};
    window.stride = take_option(list, "s", 1, transposed ? 2 : 1);
    window.dilation = take_option(list, "d", 1, 1);
    int groups = take_option(list, "g", 1, 1);
    int overlap = (window.kernel - 1) * window.dilation + 1 - window.stride;
    window.pad = take_option(list, "p", -MAX_FIGURE, FG_MAX(overlap, 0) / 2);
    int extra = take_option(list, "e", -MAX_FIGURE, 0);
    int height = (transposed ? in.height * window.stride : FG_CEIL_DIV(in.height, window.stride)) + extra;
    int width = (transposed ? in.width * window.stride : FG_CEIL_DIV(in.width, window.stride)) + extra;
    fg_node node = fg_node_of(op, (fg_shape){height, width, take_required(list, ":")});
    node.y = node.x = window;
    node.groups = groups;
    return node;
}

static fg_node parse_resize(parser *list, fg_builder *builder, fg_shape in, bool linear) {
    int side = take_required(list, ":");
    fg_resize_table tables[2];
    for (int axis = 0; axis < 2; axis++) {
        fg_resize_table *table = &tables[axis];
        *table = fg_resize_table_create(builder, axis ? in.width : in.height, side, 2);
        for (int i = 0; table->data && i < side; i++) {
            double position = (double)i * table->in / side,
                   fraction = linear ? position - floor(position) : 0;
            fg_resize_table_add(table, i, (int)position, 1 - fraction);
            fg_resize_table_add(table, i, FG_MIN((int)position + 1, table->in - 1), fraction);
        }
    }
    fg_node node =
        fg_resize_node(builder, FG_OP_RESIZE, (fg_operand){builder->graph.output, 0}, in.channels, tables);
    free(tables[0].data);
    free(tables[1].data);
    return node;
}

/* A flip has no epilogue, so an AFFINE node follows it. */
static fg_node add_flip(fg_builder *builder, fg_shape in) {
    fg_node flip = fg_node_of(FG_OP_GATHER, in);
    flip.operands[FG_OPERAND_A] = (fg_operand){builder->graph.output, (int)fg_shape_size(in) - 1};
    flip.accesses[FG_OPERAND_A] = fg_access_run((int64_t)fg_shape_size(in), -1);
    builder->graph.output = fg_builder_add_node(builder, flip);
    return fg_node_of(FG_OP_AFFINE, in);
}

static fg_node parse_layer(parser *list, fg_builder *builder, fg_shape in) {
    bool linear = take(list, "linear");
    if (linear || take(list, "nearest"))
        return parse_resize(list, builder, in, linear);
    if (take(list, "flip"))
        return add_flip(builder, in);
    if (take(list, "affine"))
        return fg_node_of(FG_OP_AFFINE, in);
    bool is_layer_norm = take(list, "layer_norm");
    if (is_layer_norm || take(list, "norm")) {
        fg_node norm = fg_node_of(is_layer_norm ? FG_OP_LAYER_NORM : FG_OP_GROUP_NORM, in);
        norm.groups = is_layer_norm ? 1 : in.channels;
        norm.norm.epsilon = 1e-5f;
        return norm;
    }
    bool transposed = take(list, "k");
    if (transposed || take(list, "c"))
        return parse_convolution(list, transposed ? FG_OP_TCONV : FG_OP_CONV, in);
    int height = take_number(list, 1);
    int width = take_required(list, "x");
    return fg_node_of(FG_OP_DENSE, (fg_shape){height, width, take_required(list, "x")});
}

/* A name ends where its layer does. */
static bool take_activation(parser *list, const char *name) {
    size_t length = strcspn(list->at, ",");
    bool found =
        *list->at == '/' && length == 1 + strlen(name) && strncmp(list->at + 1, name, length - 1) == 0;
    list->at += found ? length : 0;
    return found;
}

static fg_function parse_activation(parser *list) {
    const fg_function leaky = {FG_FUNCTION_LEAKY_RELU, 0.2f, 0};
    if (take_activation(list, "leaky") || take_activation(list, fg_function_name(leaky.kind)))
        return leaky;
    if (take_activation(list, "selu"))
        return (fg_function){FG_FUNCTION_ELU, 1.6732632f, 1.050701f};
    for (fg_function_kind kind = 0; fg_is_activation(kind); kind++)
        if (take_activation(list, fg_function_name(kind)))
            return kind == FG_FUNCTION_ELU ? (fg_function){kind, 1, 1} : (fg_function){.kind = kind};
    return (fg_function){.kind = *list->at ? FG_FUNCTION_RELU : FG_FUNCTION_TANH};
}

/* Uniform values of the given mean and standard deviation, from Knuth's 64-bit congruential generator. */
static fg_operand random_constant(parser *list, fg_builder *builder, size_t count, double mean,
                                  double deviation) {
    fg_operand constant = {0};
    float *values = fg_builder_add_floats(builder, count, &constant.value);
    for (size_t i = 0; values && i < count; i++) {
        list->random = list->random * 6364136223846793005u + 1442695040888963407u;
        values[i] = (float)(mean + deviation * sqrt(3) * ((double)(list->random >> 11) * 0x1p-52 - 1));
    }
    return constant;
}

static void add_layer(parser *list, fg_builder *builder) {
    fg_shape in = fg_value_shape(&builder->graph, builder->graph.output);
    bool flips = *list->at == 'f';
    fg_node node = parse_layer(list, builder, in);
    bool only_moves = flips || node.op == FG_OP_RESIZE;
    node.in = in;
    node.operands[FG_OPERAND_A].value = builder->graph.output;
    node.epilogue.activation = parse_activation(list);
    fg_conv conv = fg_node_conv(&node);
    if (fg_shape_size(node.out) > FG_MAX_MAP_SIZE && !fg_node_is_convolution(&node))
        FG_BUILDER_REFUSE(builder, "a feature map passes the limit of %d values", FG_MAX_MAP_SIZE);
    if (fg_node_has_weights(&node) && builder->status == FG_OK && !list->malformed)
        builder->status = fg_conv_check(&conv, builder->error);
    if (builder->status != FG_OK || list->malformed)
        return;
    size_t channels = (size_t)conv.out.channels;
    double deviation = *list->at ? 1 : 0.7,
           terms = fg_node_flops(&node) / 2 / (double)fg_shape_size(node.out);
    if (fg_node_has_weights(&node))
        node.operands[FG_OPERAND_B] =
            random_constant(list, builder, fg_conv_weight_count(&conv), 0,
                            deviation / sqrt(fmax(terms, 1e-9) * list->mean_square));
    else if (!only_moves)
        node.operands[FG_OPERAND_SCALE] = random_constant(list, builder, channels, deviation, 0.2);
    double shift = node.epilogue.activation.kind == FG_FUNCTION_RSQRT ? 12 : 0; /* keeps its input positive */
    if (!only_moves || shift > 0)
        node.operands[FG_OPERAND_BIAS] = random_constant(list, builder, channels, shift, 0.1);
    list->mean_square = node.epilogue.activation.kind == FG_FUNCTION_NONE ? 1 : 0.5;
    builder->graph.output = fg_builder_add_node(builder, node);
}

/* The first layer reads the latent followed by the label's row of a table. */
static void add_label(parser *list, fg_builder *builder, const fg_model *model) {
    fg_node row = fg_node_of(FG_OP_EMBEDDING, (fg_shape){1, 1, LABEL_SIZE});
    row.embedding.rows = model->class_count;
    row.operands[FG_OPERAND_A] =
        random_constant(list, builder, (size_t)model->class_count * LABEL_SIZE, 0, sqrt(list->mean_square));
    row.operands[FG_OPERAND_B].value =
        fg_builder_add_node(builder, fg_node_of(FG_OP_LABEL, (fg_shape){1, 1, 1}));
    fg_node both = fg_node_of(FG_OP_CONCAT, (fg_shape){1, 1, model->latent_size + LABEL_SIZE});
    both.concat.a_run = model->latent_size;
    both.concat.b_run = LABEL_SIZE;
    both.operands[FG_OPERAND_A].value = builder->graph.output;
    both.operands[FG_OPERAND_B].value = fg_builder_add_node(builder, row);
    builder->graph.output = fg_builder_add_node(builder, both);
}

fg_status fg_model_synthesize(const char *layers, uint64_t seed, fg_model *model, fg_error *error) {
    parser list = {.at = layers, .random = seed, .mean_square = 1.0 / 3};
    *model = (fg_model){0};
    fg_builder builder = fg_model_start(model, take_number(&list, 1), error);
    if ((model->class_count = take_option(&list, "+", 1, 0)))
        add_label(&list, &builder, model);
    list.malformed |= *list.at != ',';
    while (!list.malformed && builder.status == FG_OK && take(&list, ","))
        add_layer(&list, &builder);
    if (list.malformed || *list.at)
        FG_BUILDER_REFUSE(&builder, "stopped at '%s' (expected a list like 100,4x4x512,k4:256,k4:3)",
                          list.at);
    fg_status status = fg_model_finish(model, &builder);
    if (status != FG_OK) {
        fg_error_prefix(error, "layers '%s'", layers);
        fg_model_free(model);
    } else if (fg_model_layer(model, fg_model_layer_count(model) - 1)->epilogue.activation.kind ==
               FG_FUNCTION_SIGMOID) {
        model->low = 0;
    }
    return status;
}
