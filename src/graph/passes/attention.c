/* Passes that find attention, and simplify what it reads. */
#include "graph/access.h"
#include "graph/passes/passes.h"

/* Whether the access reads whole matrices, stored row by row. */
static bool reads_rows(const fg_access *access) {
    int expected = 1;
    for (int axis = 2; axis >= 0; expected *= access->sizes[axis--])
        if (access->sizes[axis] > 1 && access->strides[axis] != expected)
            return false;
    return true;
}

/* A product, a softmax and another product become one node, which need not store its matrix of scores. */
void fg_match_attention(fg_builder *builder, int index) {
    const fg_node *node = &builder->graph.nodes[index];
    const fg_node *softmax = fg_operand_from(builder, node, FG_OPERAND_A, FG_OP_SOFTMAX);
    if (node->op != FG_OP_MATMUL || !softmax || !fg_has_one_reader(builder, softmax) ||
        softmax->run.length != node->product.depth || !reads_rows(&node->accesses[FG_OPERAND_A]))
        return;
    const fg_node *scaling = fg_operand_from(builder, softmax, FG_OPERAND_A, FG_OP_AFFINE);
    fg_node unscaled = scaling ? *scaling : fg_node_of(FG_OP_AFFINE, node->out);
    float factor = unscaled.epilogue.gain;
    unscaled.epilogue.gain = 1;
    const fg_node *scores = fg_operand_from(builder, scaling ? scaling : softmax, FG_OPERAND_A, FG_OP_MATMUL);
    if (!scores || !fg_has_empty_epilogue(&unscaled) ||
        fg_shape_size(scores->out) != fg_shape_size(softmax->out) ||
        !fg_shape_equal(scores->out, (fg_shape){node->out.height, node->out.width, node->product.depth}))
        return;
    fg_node attention = *scores;
    attention.op = FG_OP_ATTENTION;
    attention.out = node->out;
    attention.product.keys = node->product.depth;
    attention.product.scale = factor;
    attention.operands[FG_OPERAND_C] = node->operands[FG_OPERAND_B];
    attention.accesses[FG_OPERAND_C] = node->accesses[FG_OPERAND_B];
    fg_replace_node(builder, index, attention);
}

/* A 1x1 convolution that only one operand of attention reads, perhaps after taking the largest of 2 x 2
 * pixels. */
typedef struct {
    fg_node conv, last;
} projection;

static bool find_projection(const fg_builder *builder, const fg_node *attention, fg_operand_slot slot,
                            projection *found) {
    const fg_node *last = fg_value_producer(&builder->graph, attention->operands[slot].value);
    bool pools = last && last->op == FG_OP_MAX_POOL && last->resize.takes_pairs;
    const fg_node *conv = pools ? fg_operand_from(builder, last, FG_OPERAND_A, FG_OP_CONV) : last;
    if (!conv || conv->op != FG_OP_CONV || conv->y.kernel != 1 || conv->x.kernel != 1 || conv->groups != 1 ||
        !fg_has_constant_weights(builder, conv) || !fg_has_linear_epilogue(conv) ||
        !fg_has_one_reader(builder, conv) || !fg_has_one_reader(builder, last) ||
        (pools && !fg_shape_equal(conv->out, last->in)))
        return false;
    *found = (projection){*conv, *last};
    return true;
}

static bool differ_only_in_channels(const projection *a, const projection *b) {
    return memcmp(a->conv.operands, b->conv.operands, sizeof(fg_operand)) == 0 &&
           fg_shape_equal(a->conv.in, b->conv.in) && memcmp(&a->conv.y, &b->conv.y, sizeof(fg_window)) == 0 &&
           memcmp(&a->conv.x, &b->conv.x, sizeof(fg_window)) == 0 && a->last.op == b->last.op &&
           a->last.out.height == b->last.out.height && a->last.out.width == b->last.out.width;
}

/* Makes an operand read the same channels of a wider map, where they begin at `first`. False unless each axis
 * runs either over pixels or within one. */
static bool read_from_wider(fg_node *attention, fg_operand_slot slot, int channels, int first, int wider) {
    int *offset = &attention->operands[slot].offset, last_channel = *offset % channels;
    fg_access *access = &attention->accesses[slot];
    for (int axis = 0; axis < access->rank; axis++) {
        int *stride = &access->strides[axis];
        if (*stride % channels == 0)
            *stride = *stride / channels * wider;
        else if (*stride < 0 || (last_channel += *stride * (access->sizes[axis] - 1)) >= channels)
            return false;
    }
    *offset = *offset / channels * wider + first + *offset % channels;
    return true;
}

/* The weights or the biases of both, side by side. A missing bias is zeros. */
static fg_operand join_columns(fg_builder *builder, const projection parts[2], fg_operand_slot slot,
                               int rows) {
    fg_operand joined = {0};
    size_t size = (size_t)rows * (size_t)(parts[0].conv.out.channels + parts[1].conv.out.channels);
    float *to = fg_builder_add_floats(builder, size, &joined.value);
    for (int i = 0; to && i < 2 * rows; i++) {
        const fg_node *conv = &parts[i % 2].conv;
        fg_access row = fg_access_run(conv->out.channels, 1);
        fg_operand from = conv->operands[slot];
        from.offset += i / 2 * conv->out.channels;
        if (from.value)
            fg_builder_read(builder, from, &row, to);
        to += conv->out.channels;
    }
    return joined;
}

/* One convolution makes both the keys and the values, so that their input is read once. */
void fg_join_keys_and_values(fg_builder *builder, int index) {
    fg_node node = builder->graph.nodes[index];
    projection parts[2];
    if (node.op != FG_OP_ATTENTION || !find_projection(builder, &node, FG_OPERAND_B, &parts[0]) ||
        !find_projection(builder, &node, FG_OPERAND_C, &parts[1]) ||
        !differ_only_in_channels(&parts[0], &parts[1]))
        return;
    fg_node conv = parts[0].conv, pool = parts[0].last;
    int keys = conv.out.channels, both = keys + parts[1].conv.out.channels;
    conv.out.channels = pool.in.channels = pool.out.channels = both;
    fg_conv sizes = fg_node_conv(&conv);
    fg_error ignored;
    if (fg_conv_check(&sizes, &ignored) != FG_OK || !read_from_wider(&node, FG_OPERAND_B, keys, 0, both) ||
        !read_from_wider(&node, FG_OPERAND_C, both - keys, keys, both))
        return;
    conv.operands[FG_OPERAND_B] = join_columns(builder, parts, FG_OPERAND_B, conv.in.channels);
    conv.operands[FG_OPERAND_BIAS] = join_columns(builder, parts, FG_OPERAND_BIAS, 1);
    int value = pool.operands[FG_OPERAND_A].value = fg_builder_add_node(builder, conv);
    if (pool.op == FG_OP_MAX_POOL)
        value = fg_builder_add_node(builder, pool);
    node.operands[FG_OPERAND_B].value = node.operands[FG_OPERAND_C].value = value;
    fg_replace_node(builder, index, node);
}
