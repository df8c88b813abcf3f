/* A dense layer can read and write its values in any order, so it takes in the permutations on both its
 * sides. */
#include "graph/access.h"
#include "graph/passes/passes.h"

#include <stdlib.h>

static bool is_dense(const fg_builder *builder, const fg_node *node) {
    return node->op == FG_OP_DENSE && fg_has_constant_weights(builder, node);
}

/* The tap that joins the only input to an output position, or -1. */
static int only_tap(bool transposed, fg_window window, int position) {
    int tap = window.kernel - 1;
    while (tap >= 0 && fg_window_source(transposed, window, 1, position, tap) != 0)
        tap--;
    return tap;
}

/* A convolution of a single pixel is a dense layer: PyTorch's DCGANs start with one. */
void fg_make_dense(fg_builder *builder, int index) {
    const fg_node *node = &builder->graph.nodes[index];
    fg_conv conv = fg_node_conv(node);
    if (!fg_node_is_convolution(node) || !fg_has_constant_weights(builder, node) ||
        !fg_has_linear_epilogue(node) || conv.groups > 1 || fg_shape_pixels(conv.in) > 1 ||
        conv.out.height > 2 * conv.y.kernel || conv.out.width > 2 * conv.x.kernel)
        return;
    fg_node dense = fg_node_of(FG_OP_DENSE, conv.out);
    dense.in = conv.in;
    dense.operands[FG_OPERAND_A] = node->operands[FG_OPERAND_A];
    size_t outputs = fg_shape_size(conv.out);
    float *weights = fg_builder_add_floats(builder, outputs * (size_t)conv.in.channels,
                                           &dense.operands[FG_OPERAND_B].value);
    float *bias = fg_builder_add_floats(builder, outputs, &dense.operands[FG_OPERAND_BIAS].value);
    fg_access channels = fg_access_run(conv.out.channels, 1);
    for (int pixel = 0; bias && pixel < (int)fg_shape_pixels(conv.out); pixel++) {
        size_t first = (size_t)pixel * (size_t)conv.out.channels;
        int tap_y = only_tap(conv.transposed, conv.y, pixel / conv.out.width);
        int tap_x = only_tap(conv.transposed, conv.x, pixel % conv.out.width);
        for (int c = 0; tap_y >= 0 && tap_x >= 0 && c < conv.in.channels; c++) {
            fg_operand row = node->operands[FG_OPERAND_B];
            row.offset += ((tap_y * conv.x.kernel + tap_x) * conv.in.channels + c) * conv.out.channels;
            fg_builder_read(builder, row, &channels, weights + (size_t)c * outputs + first);
        }
        if (fg_node_has(node, FG_OPERAND_BIAS))
            fg_builder_read(builder, node->operands[FG_OPERAND_BIAS], &channels, bias + first);
    }
    fg_replace_node(builder, index, dense);
}

/* Whether a GATHER reads each element of its operand exactly once. */
static bool is_permutation(const fg_builder *builder, const fg_node *gather) {
    const fg_access *access = &gather->accesses[FG_OPERAND_A];
    int64_t covered = 1;
    for (int round = 0; round < access->rank; round++)
        for (int i = 0; i < access->rank; i++)
            if (abs(access->strides[i]) == covered)
                covered *= access->sizes[i];
    return covered == fg_access_size(access) &&
           covered == builder->graph.values[gather->operands[FG_OPERAND_A].value].size;
}

/* A copy of a matrix of `rows` rows, whose columns are in the gather's order. */
static fg_operand permuted_columns(fg_builder *builder, fg_operand matrix, size_t rows,
                                   const fg_node *gather) {
    size_t columns = fg_shape_size(gather->out);
    fg_operand copy = {0};
    float *values = matrix.value ? fg_builder_add_floats(builder, rows * columns, &copy.value) : NULL;
    matrix.offset += gather->operands[FG_OPERAND_A].offset;
    for (size_t row = 0; values && row < rows; row++)
        fg_builder_read(builder, (fg_operand){matrix.value, matrix.offset + (int)(row * columns)},
                        &gather->accesses[FG_OPERAND_A], values + row * columns);
    return copy;
}

void fg_permute_dense_outputs(fg_builder *builder, int index) {
    const fg_node *gather = &builder->graph.nodes[index];
    const fg_node *before = fg_operand_from(builder, gather, FG_OPERAND_A, FG_OP_DENSE);
    if (gather->op != FG_OP_GATHER || !before || !is_dense(builder, before) ||
        !fg_has_one_reader(builder, before) || !is_permutation(builder, gather))
        return;
    for (int slot = FG_OPERAND_SCALE; slot < FG_OPERAND_COUNT; slot++)
        if (slot != FG_OPERAND_BIAS && fg_node_has(before, (fg_operand_slot)slot))
            return;
    fg_node dense = *before;
    dense.out = gather->out;
    dense.operands[FG_OPERAND_B] =
        permuted_columns(builder, dense.operands[FG_OPERAND_B], fg_shape_size(dense.in), gather);
    dense.operands[FG_OPERAND_BIAS] = permuted_columns(builder, dense.operands[FG_OPERAND_BIAS], 1, gather);
    fg_replace_node(builder, index, dense);
}

static void permute_rows(fg_builder *builder, const fg_node *gather, fg_node *dense) {
    size_t rows = fg_shape_size(dense->in), columns = fg_shape_size(dense->out);
    fg_operand row = dense->operands[FG_OPERAND_B];
    dense->operands[FG_OPERAND_B] = (fg_operand){0};
    float *weights = fg_builder_add_floats(builder, rows * columns, &dense->operands[FG_OPERAND_B].value);
    fg_access whole_row = fg_access_run((int64_t)columns, 1);
    for (unsigned i = 0; weights && i < rows; i++, row.offset += (int)columns) {
        int position =
            gather->operands[FG_OPERAND_A].offset + fg_access_position(&gather->accesses[FG_OPERAND_A], i);
        fg_builder_read(builder, row, &whole_row, weights + (size_t)position * columns);
    }
    dense->operands[FG_OPERAND_A] = (fg_operand){gather->operands[FG_OPERAND_A].value, 0};
}

static bool is_constant_affine(const fg_node *affine) {
    fg_node rest = *affine;
    rest.operands[FG_OPERAND_SCALE].value = 0;
    rest.epilogue.gain = 1;
    return fg_has_linear_epilogue(&rest);
}

static double element_or(const fg_builder *builder, fg_operand operand, size_t index, double otherwise) {
    return operand.value ? fg_array_at(fg_builder_array(builder, operand), (ptrdiff_t)index) : otherwise;
}

/* Batch norm after an activation cannot fold backward, but it can fold into a dense layer after it. */
static void fold_affine(fg_builder *builder, const fg_node *affine, fg_node *dense) {
    size_t rows = fg_shape_size(dense->in), columns = fg_shape_size(dense->out);
    float *weights = fg_builder_writable(builder, &dense->operands[FG_OPERAND_B], rows * columns, 0);
    float *bias = fg_builder_writable(builder, &dense->operands[FG_OPERAND_BIAS], columns, 0);
    for (size_t row = 0; weights && bias && row < rows; row++, weights += columns) {
        size_t channel = row % (size_t)affine->out.channels;
        double scale =
            affine->epilogue.gain * element_or(builder, affine->operands[FG_OPERAND_SCALE], channel, 1);
        double shift =
            affine->epilogue.gain * element_or(builder, affine->operands[FG_OPERAND_BIAS], channel, 0);
        for (size_t i = 0; i < columns; i++) {
            bias[i] = (float)(bias[i] + shift * weights[i]);
            weights[i] = (float)(weights[i] * scale);
        }
    }
    dense->operands[FG_OPERAND_A] = affine->operands[FG_OPERAND_A];
}

void fg_fold_into_dense(fg_builder *builder, int index) {
    while (builder->status == FG_OK && is_dense(builder, &builder->graph.nodes[index])) {
        fg_node dense = builder->graph.nodes[index];
        const fg_node *gather = fg_operand_from(builder, &dense, FG_OPERAND_A, FG_OP_GATHER);
        const fg_node *affine = fg_operand_from(builder, &dense, FG_OPERAND_A, FG_OP_AFFINE);
        if (gather && is_permutation(builder, gather))
            permute_rows(builder, gather, &dense);
        else if (affine && is_constant_affine(affine) && !fg_node_has(&dense, FG_OPERAND_SCALE))
            fold_affine(builder, affine, &dense);
        else
            return;
        fg_replace_node(builder, index, dense);
    }
}

/* Whether an operand may read any of `count` values from `first` on. */
static bool may_read(const fg_node *reader, fg_operand_slot slot, int first, int count) {
    int64_t offset = reader->operands[slot].offset, length;
    if (slot == FG_OPERAND_IMAGE_SCALE || slot == FG_OPERAND_IMAGE_SHIFT)
        length = fg_node_epilogue_shape(reader).channels;
    else if (reader->op == FG_OP_ELEMENTWISE && fg_access_is_contiguous(&reader->accesses[slot]))
        length = fg_access_size(&reader->accesses[slot]);
    else
        return true;
    return offset < first + count && first < offset + length;
}

/* Whether only `sum` reads its run of the dense layer's outputs, and its own readers only scale by it. */
static bool makes_scales_alone(const fg_graph *graph, const fg_node *sum, fg_operand run) {
    int scalings = 0, overlaps = 0, count = (int)fg_shape_size(sum->out);
    for (const fg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        scalings += node->operands[FG_OPERAND_IMAGE_SCALE].value == sum->output;
        for (fg_operand_slot slot = FG_OPERAND_A; slot < FG_OPERAND_COUNT; slot++)
            overlaps += node->operands[slot].value == run.value && may_read(node, slot, run.offset, count);
    }
    return overlaps == 1 && scalings > 0 && scalings == graph->values[sum->output].readers;
}

/* One dense layer makes all of a DiT block's scales and shifts. The 1 that is added to the scales goes into
 * their biases. */
void fg_fold_term_into_bias(fg_builder *builder, int index) {
    fg_graph *graph = &builder->graph;
    const fg_node *sum = &graph->nodes[index];
    bool term_is_first = fg_value_is_constant(graph, sum->operands[FG_OPERAND_A].value);
    fg_operand_slot term = term_is_first ? FG_OPERAND_A : FG_OPERAND_B,
                    slot = term_is_first ? FG_OPERAND_B : FG_OPERAND_A;
    fg_node *dense = fg_operand_from(builder, sum, slot, FG_OP_DENSE);
    fg_operand run = sum->operands[slot];
    if (sum->op != FG_OP_ELEMENTWISE || sum->function.kind != FG_FUNCTION_ADD || !dense ||
        !is_dense(builder, dense) || !fg_has_linear_epilogue(dense) ||
        !fg_value_is_constant(graph, sum->operands[term].value) ||
        !fg_access_is_contiguous(&sum->accesses[slot]) || !makes_scales_alone(graph, sum, run))
        return;
    float *bias =
        fg_builder_writable(builder, &dense->operands[FG_OPERAND_BIAS], fg_shape_size(dense->out), 0);
    fg_array terms = fg_builder_array(builder, sum->operands[term]);
    for (unsigned i = 0; bias && i < fg_shape_size(sum->out); i++)
        bias[run.offset + i] += (float)fg_array_at(terms, fg_access_position(&sum->accesses[term], i));
    for (fg_node *reader = graph->nodes; reader < graph->nodes + graph->node_count; reader++) {
        fg_operand *scale = &reader->operands[FG_OPERAND_IMAGE_SCALE];
        if (scale->value == sum->output)
            *scale = (fg_operand){run.value, run.offset + scale->offset};
    }
}

/* A dense layer's output gets the shape in which it is read as a map, which lets kernels keep one layout. */
void fg_shape_dense_output(fg_builder *builder, int index) {
    const fg_node *node = &builder->graph.nodes[index];
    fg_node *dense = fg_operand_from(builder, node, FG_OPERAND_A, FG_OP_DENSE);
    if (dense && fg_node_has_epilogue(node) && fg_shape_pixels(node->in) > 1 && node->op != FG_OP_DENSE)
        dense->out = node->in;
}
