/* Makes only the pixels that are read, where each pixel follows from that pixel of the operands alone. Of a
 * vision transformer's last block, only the class token is read. */
#include "graph/access.h"
#include "graph/passes/passes.h"

#include <stdlib.h>

/* Some elements of a value, without a gap. */
typedef struct {
    int64_t first, end; /* an end of 0: none */
} span;

static const span everything = {0, INT32_MAX};

static bool is_pixelwise(const fg_builder *builder, const fg_node *node) {
    bool is_linear =
        node->op == FG_OP_CONV && fg_node_is_pointwise(node) && fg_has_constant_weights(builder, node);
    return (is_linear || node->op == FG_OP_LAYER_NORM || node->op == FG_OP_AFFINE) &&
           !fg_node_has(node, FG_OPERAND_NOISE) && node->epilogue.residual_shift == 0;
}

static bool reads_by_access(const fg_node *node, int slot) {
    return (node->op == FG_OP_GATHER || node->op == FG_OP_ELEMENTWISE) && slot <= FG_OPERAND_C;
}

/* The pixels to make, or `everything` if the node stays as it is. Copying its operands must pay. */
static span pixels_to_make(const fg_builder *builder, const fg_node *node, span read) {
    int64_t channels = node->out.channels;
    span pixels = {read.first / channels, FG_CEIL_DIV(read.end, channels)};
    bool pays = 2 * (pixels.end - pixels.first) <= (int64_t)fg_shape_pixels(node->out);
    return is_pixelwise(builder, node) && pays ? pixels : everything;
}

/* What a node that makes these pixels reads of one operand's value. */
static span span_read(const fg_node *node, int slot, span pixels) {
    int64_t offset = node->operands[slot].offset, lowest = 0, highest = 0;
    if (reads_by_access(node, slot)) {
        fg_access_bounds(&node->accesses[slot], &lowest, &highest);
        return (span){offset + lowest, offset + highest + 1};
    }
    if (pixels.end == everything.end || (slot != FG_OPERAND_A && slot != FG_OPERAND_RESIDUAL))
        return everything;
    int64_t channels =
        node->op == FG_OP_CONV && slot == FG_OPERAND_A ? node->in.channels : node->out.channels;
    return (span){offset + pixels.first * channels, offset + pixels.end * channels};
}

static void find_spans(const fg_builder *builder, span *read) {
    const fg_graph *graph = &builder->graph;
    read[graph->output] = everything;
    for (const fg_node *node = graph->nodes + graph->node_count; node-- > graph->nodes;) {
        span pixels = pixels_to_make(builder, node, read[node->output]);
        for (int slot = 0; slot < FG_OPERAND_COUNT; slot++) {
            span *all = &read[node->operands[slot].value], own = span_read(node, slot, pixels);
            *all = (span){all->end ? FG_MIN(all->first, own.first) : own.first, FG_MAX(all->end, own.end)};
        }
    }
}

/* `dropped` has, for each value, how many elements its start has lost. */
static void shorten(fg_builder *builder, int index, span pixels, int *dropped) {
    fg_node node = builder->graph.nodes[index];
    int count = (int)(pixels.end - pixels.first);
    for (int slot = 0; slot < FG_OPERAND_COUNT; slot++) {
        fg_operand *operand = &node.operands[slot];
        span own = span_read(&node, slot, pixels);
        int size = (int)(own.end - own.first);
        if (reads_by_access(&node, slot))
            operand->offset -= dropped[operand->value];
        if (reads_by_access(&node, slot) || !operand->value || own.end == everything.end)
            continue;
        operand->offset = (int)own.first - dropped[operand->value];
        if (size == builder->graph.values[operand->value].size)
            continue;
        fg_node copy = fg_node_of(FG_OP_GATHER, (fg_shape){1, count, size / count});
        copy.operands[FG_OPERAND_A] = *operand;
        copy.accesses[FG_OPERAND_A] = fg_access_run(size, 1);
        *operand = (fg_operand){fg_builder_add_node(builder, copy), 0};
    }
    if (pixels.end != everything.end) {
        node.in = (fg_shape){1, count, node.in.channels};
        node.out = (fg_shape){1, count, node.out.channels};
        builder->graph.values[node.output].size = count * node.out.channels;
        dropped[node.output] = (int)pixels.first * node.out.channels;
    }
    builder->graph.nodes[index] = node;
}

void fg_drop_unread_pixels(fg_builder *builder) {
    size_t values = (size_t)builder->graph.value_count;
    span *read = fg_builder_allocate(builder, values, sizeof *read);
    int *dropped = fg_builder_allocate(builder, values, sizeof *dropped);
    if (read && dropped)
        find_spans(builder, read);
    for (int i = 0, count = builder->graph.node_count;
         read && dropped && i < count && builder->status == FG_OK; i++) {
        const fg_node *node = &builder->graph.nodes[i];
        shorten(builder, i, pixels_to_make(builder, node, read[node->output]), dropped);
    }
    free(read);
    free(dropped);
}
