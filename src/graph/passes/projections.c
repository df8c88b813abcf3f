/* Joins the linear layers that one node reads, if they have the same input: the queries, keys and values of
 * attention, or the two halves of a gated activation. One wider product then reads that input once.
 * A UNet's projections of its time embedding are joined likewise. A joined layer is split only where its
 * parts would otherwise be copied out. */
#include "graph/passes/passes.h"

#include <stdlib.h>

enum {
    MAX_PROJECTIONS = FG_OPERAND_C + 1,
    MIN_JOINED_SHIFTS = 3,        /* a GAN's block has two, which share a launch with its scales */
    MAX_SHIFT_WEIGHTS = 32 << 20, /* of the joined layer, which is a second copy while it is made */
};

/* A 1x1 convolution that only one operand reads, perhaps after taking the largest of 2 x 2 pixels. */
typedef struct {
    fg_operand_slot slot;
    fg_node conv, last;
} projection;

static bool find_projection(const fg_builder *builder, const fg_node *reader, fg_operand_slot slot,
                            projection *found) {
    const fg_node *last = fg_value_producer(&builder->graph, reader->operands[slot].value);
    bool pools = last && last->op == FG_OP_MAX_POOL && last->resize.takes_pairs;
    const fg_node *conv = pools ? fg_operand_from(builder, last, FG_OPERAND_A, FG_OP_CONV) : last;
    if (!conv || conv->op != FG_OP_CONV || conv->y.kernel != 1 || conv->x.kernel != 1 || conv->groups != 1 ||
        !fg_has_constant_weights(builder, conv) || !fg_has_linear_epilogue(conv) ||
        !fg_has_one_reader(builder, conv) || !fg_has_one_reader(builder, last) ||
        (pools && !fg_shape_equal(conv->out, last->in)))
        return false;
    *found = (projection){slot, *conv, *last};
    return true;
}

static bool differ_only_in_channels(const projection *a, const projection *b) {
    return memcmp(a->conv.operands, b->conv.operands, sizeof(fg_operand)) == 0 &&
           fg_shape_equal(a->conv.in, b->conv.in) && memcmp(&a->conv.y, &b->conv.y, sizeof(fg_window)) == 0 &&
           memcmp(&a->conv.x, &b->conv.x, sizeof(fg_window)) == 0 && a->last.op == b->last.op &&
           a->last.out.height == b->last.out.height && a->last.out.width == b->last.out.width;
}

/* Lists the first projection that has partners, and those. Returns how many there are, or less than 2. */
static int find_partners(const fg_builder *builder, const fg_node *reader, projection *parts) {
    int count = 0;
    for (fg_operand_slot first = FG_OPERAND_A; first < FG_OPERAND_C && count < 2; first++) {
        count = find_projection(builder, reader, first, &parts[0]);
        for (fg_operand_slot slot = first + 1; count > 0 && slot <= FG_OPERAND_C; slot++)
            count += find_projection(builder, reader, slot, &parts[count]) &&
                     differ_only_in_channels(&parts[0], &parts[count]);
    }
    return count;
}

/* Makes an operand read the same channels of a wider map, where they begin at `first`. False unless each axis
 * runs either over pixels or within one. */
static bool read_from_wider(fg_node *reader, fg_operand_slot slot, int channels, int first, int wider) {
    int *offset = &reader->operands[slot].offset, last_channel = *offset % channels;
    fg_access *access = &reader->accesses[slot];
    if (fg_access_is_contiguous(access) && fg_access_size(access) % channels == 0)
        *access = (fg_access){2, {(int)fg_access_size(access) / channels, channels}, {channels, 1}};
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

/* The weights or the biases of all parts, side by side. A missing bias is zeros. Weights of 16 bits stay so.
 */
static fg_operand join_columns(fg_builder *builder, const projection *parts, int count, fg_operand_slot slot,
                               fg_shape matrix) {
    fg_element_type type = fg_builder_array(builder, parts[0].conv.operands[slot]).type;
    for (int i = 0; i < count; i++)
        if (slot != FG_OPERAND_B || fg_builder_array(builder, parts[i].conv.operands[slot]).type != type)
            type = FG_FLOAT32;
    fg_operand joined = {0};
    fg_array to = {fg_builder_add_constant(builder, fg_shape_size(matrix), type, &joined.value), type};
    for (int i = 0; to.data && i < count * matrix.width; i++) {
        const fg_node *conv = &parts[i % count].conv;
        fg_access row = fg_access_run(conv->out.channels, 1);
        fg_operand from = conv->operands[slot];
        from.offset += i / count * conv->out.channels;
        if (from.value)
            fg_array_gather(fg_builder_array(builder, from), &row, type, (void *)to.data);
        to = fg_array_from(to, conv->out.channels);
    }
    return joined;
}

void fg_join_projections(fg_builder *builder, int index) {
    fg_node node = builder->graph.nodes[index];
    projection parts[MAX_PROJECTIONS];
    bool is_gated = node.op == FG_OP_ELEMENTWISE && fg_is_gated_activation(node.function.kind);
    int count = node.op == FG_OP_ATTENTION || is_gated ? find_partners(builder, &node, parts) : 0;
    if (count < 2)
        return;
    int64_t wider = 0;
    for (int i = 0; i < count; i++)
        wider += parts[i].conv.out.channels;
    fg_node conv = parts[0].conv, pool = parts[0].last;
    conv.out.channels = pool.in.channels = pool.out.channels = (int)FG_MIN(wider, INT32_MAX);
    fg_conv sizes = fg_node_conv(&conv);
    fg_error ignored;
    if (fg_conv_check(&sizes, &ignored) != FG_OK)
        return;
    for (int i = 0, first = 0; i < count; first += parts[i++].conv.out.channels)
        if (!read_from_wider(&node, parts[i].slot, parts[i].conv.out.channels, first, conv.out.channels))
            return;
    conv.operands[FG_OPERAND_B] =
        join_columns(builder, parts, count, FG_OPERAND_B, (fg_shape){1, conv.in.channels, conv.out.channels});
    conv.operands[FG_OPERAND_BIAS] =
        join_columns(builder, parts, count, FG_OPERAND_BIAS, (fg_shape){1, 1, conv.out.channels});
    int value = pool.operands[FG_OPERAND_A].value = fg_builder_add_node(builder, conv);
    if (pool.op == FG_OP_MAX_POOL)
        value = fg_builder_add_node(builder, pool);
    for (int i = 0; i < count; i++)
        node.operands[parts[i].slot].value = value;
    fg_replace_node(builder, index, node);
}

/* Whether the node is a linear layer of a vector, all of whose readers add it to their channels. */
static bool makes_shifts(const fg_builder *builder, const fg_node *node) {
    const fg_graph *graph = &builder->graph;
    if (node->op != FG_OP_DENSE || !fg_has_constant_weights(builder, node) || !fg_has_linear_epilogue(node))
        return false;
    int shifts = 0;
    for (const fg_node *reader = graph->nodes; reader < graph->nodes + graph->node_count; reader++)
        shifts += reader->operands[FG_OPERAND_IMAGE_SHIFT].value == node->output;
    return shifts > 0 && shifts == graph->values[node->output].readers;
}

/* Lists the layers from node `index` on that make shifts of its input. Returns their count. */
static int find_shifts(const fg_builder *builder, int index, projection *parts, fg_node *joined) {
    const fg_graph *graph = &builder->graph;
    size_t inputs = fg_shape_size(joined->in), outputs = 0;
    int count = 0;
    for (const fg_node *node = graph->nodes + index; node < graph->nodes + graph->node_count; node++) {
        size_t size = fg_shape_size(node->out);
        if (node->operands[FG_OPERAND_A].value != joined->operands[FG_OPERAND_A].value ||
            !makes_shifts(builder, node) || inputs * (outputs + size) > MAX_SHIFT_WEIGHTS)
            continue;
        if (parts) {
            parts[count].conv = *node;
            parts[count].conv.out = fg_shape_flat(node->out);
        }
        count++;
        outputs += size;
    }
    joined->out = (fg_shape){1, 1, (int)outputs};
    return count;
}

void fg_join_shifts(fg_builder *builder, int index) {
    fg_graph *graph = &builder->graph;
    fg_node joined = graph->nodes[index];
    int count = makes_shifts(builder, &joined) ? find_shifts(builder, index, NULL, &joined) : 0;
    projection *parts =
        count >= MIN_JOINED_SHIFTS ? fg_builder_allocate(builder, (size_t)count, sizeof *parts) : NULL;
    if (!parts)
        return;
    find_shifts(builder, index, parts, &joined);
    fg_shape matrix = {1, (int)fg_shape_size(joined.in), joined.out.channels};
    joined.operands[FG_OPERAND_B] = join_columns(builder, parts, count, FG_OPERAND_B, matrix);
    joined.operands[FG_OPERAND_BIAS] = join_columns(builder, parts, count, FG_OPERAND_BIAS, joined.out);
    int value = fg_builder_add_node(builder, joined);
    for (int i = 0, first = 0; i < count; first += parts[i++].conv.out.channels)
        for (fg_node *reader = graph->nodes; reader < graph->nodes + graph->node_count; reader++) {
            fg_operand *shift = &reader->operands[FG_OPERAND_IMAGE_SHIFT];
            if (shift->value == parts[i].conv.output)
                *shift = (fg_operand){value, first + shift->offset};
        }
    free(parts);
}

/* Whether the node copies a run of each pixel's channels out of the convolution's output. */
static bool copies_channels(const fg_node *node, const fg_node *conv) {
    const fg_access *access = &node->accesses[FG_OPERAND_A];
    return node->op == FG_OP_GATHER && node->operands[FG_OPERAND_A].value == conv->output &&
           access->rank == 2 && (size_t)access->sizes[0] == fg_shape_pixels(conv->out) &&
           access->strides[0] == conv->out.channels && access->strides[1] == 1;
}

/* Makes an operand read a map that holds only the channels from `first` on. False if it reads an earlier one,
 * or has an axis that runs neither over pixels nor within one. */
static bool read_from_narrower(fg_node *reader, fg_operand_slot slot, int channels, int first) {
    fg_node trial = *reader;
    if (reader->operands[slot].offset % channels < first ||
        !read_from_wider(&trial, slot, channels, -first, channels - first))
        return false;
    *reader = trial;
    return true;
}

/* The convolution with only `count` of its output channels. */
static fg_node take_columns(fg_builder *builder, fg_node conv, int first, int count) {
    for (fg_operand_slot slot = FG_OPERAND_B; slot <= FG_OPERAND_BIAS; slot++) {
        fg_operand from = conv.operands[slot], *to = &conv.operands[slot];
        if (!from.value)
            continue;
        fg_access columns = fg_access_run(slot == FG_OPERAND_B ? conv.in.channels : 1, conv.out.channels);
        fg_access_append(&columns, count, 1);
        fg_array array = fg_array_from(fg_builder_array(builder, from), first);
        to->offset = 0;
        void *data =
            fg_builder_add_constant(builder, (size_t)fg_access_size(&columns), array.type, &to->value);
        if (data)
            fg_array_gather(array, &columns, array.type, data);
    }
    conv.out.channels = count;
    return conv;
}

/* Norms of the queries and the keys need maps of their own. Where those are copied out of the product that
 * also makes the values, each of the three gets its own product instead. */
void fg_split_projections(fg_builder *builder, int index) {
    fg_graph *graph = &builder->graph;
    fg_node attention = graph->nodes[index];
    const fg_node *joined = fg_operand_from(builder, &attention, FG_OPERAND_C, FG_OP_CONV);
    if (attention.op != FG_OP_ATTENTION || !joined || joined->y.kernel != 1 || joined->x.kernel != 1 ||
        joined->groups != 1 || !fg_has_constant_weights(builder, joined) || !fg_has_linear_epilogue(joined) ||
        graph->values[joined->output].readers != MAX_PROJECTIONS)
        return;
    const fg_node conv = *joined;
    int copies[MAX_PROJECTIONS], count = 0, copied = 0;
    for (int i = graph->values[conv.output].producer; i < index && count < MAX_PROJECTIONS; i++)
        if (copies_channels(&graph->nodes[i], &conv)) {
            copies[count++] = i;
            copied += graph->nodes[i].accesses[FG_OPERAND_A].sizes[1];
        }
    if (count != 2 || !read_from_narrower(&attention, FG_OPERAND_C, conv.out.channels, copied))
        return;
    for (int i = 0; i < count; i++) {
        const fg_node *copy = &graph->nodes[copies[i]];
        fg_replace_node(builder, copies[i],
                        take_columns(builder, conv, copy->operands[FG_OPERAND_A].offset,
                                     copy->accesses[FG_OPERAND_A].sizes[1]));
    }
    attention.operands[FG_OPERAND_C].value =
        fg_builder_add_node(builder, take_columns(builder, conv, copied, conv.out.channels - copied));
    fg_replace_node(builder, index, attention);
}
