/* Whatever works along the height and the width of each channel alike becomes one RESIZE node. */
#include "graph/access.h"
#include "graph/passes/passes.h"
#include "graph/resize_table.h"

#include <stdlib.h>

enum {
    MAX_COMPOSED_TAPS = 16, /* for each output pixel, unless one of the two nodes has more already */
    MAX_TABLE_SIDE = 1 << 16,
};

/* The shape in which a gather's source is a map of these channels. For a flat source, a row is as long as the
 * shortest step that the gather takes from one of its output rows to another. */
static fg_shape source_shape(const fg_builder *builder, const fg_node *gather, const fg_access *rows) {
    fg_shape shape = fg_value_shape(&builder->graph, gather->operands[FG_OPERAND_A].value);
    int size = (int)fg_shape_size(shape), row = size, channels = gather->out.channels;
    if (shape.channels == channels)
        return shape;
    for (int i = 0; i < rows->rank; i++)
        row = rows->strides[i] ? FG_MIN(row, abs(rows->strides[i])) : row;
    return row % channels || size % row ? shape : (fg_shape){size / row, row / channels, channels};
}

/* False if the walk leaves the axis, or takes a step that is no multiple of `unit`. */
static bool fill_copies(const fg_resize_table *table, const fg_access *walk, int start, int unit) {
    for (int i = 0; i < table->out; i++) {
        int step = fg_access_position(walk, (unsigned)i), position = start + step / unit;
        if (step % unit || position < 0 || position >= table->in)
            return false;
        fg_resize_table_add(table, i, position, 1);
    }
    return true;
}

/* Whether the gather takes some of a map's channels, as one that copies the queries of a joined product does.
 */
static bool picks_channels(const fg_builder *builder, const fg_node *gather) {
    fg_shape source = fg_value_shape(&builder->graph, gather->operands[FG_OPERAND_A].value);
    return fg_shape_pixels(source) > 1 && source.channels > gather->out.channels &&
           fg_shape_size(source) > fg_shape_size(gather->out);
}

/* A gather that crops, flips or repeats whole pixels. */
void fg_match_resize(fg_builder *builder, int index) {
    const fg_node *node = &builder->graph.nodes[index];
    fg_operand source = node->operands[FG_OPERAND_A];
    fg_shape out = node->out;
    fg_access parts[3];
    if (node->op != FG_OP_GATHER || fg_value_is_constant(&builder->graph, source.value) ||
        fg_shape_pixels(out) == 1 || FG_MAX(out.height, out.width) > MAX_TABLE_SIDE ||
        source.offset % out.channels || picks_channels(builder, node) ||
        !fg_access_split(&node->accesses[FG_OPERAND_A], 3, (int64_t[]){out.height, out.width, out.channels},
                         parts) ||
        !fg_access_is_contiguous(&parts[2]))
        return;
    fg_shape in = source_shape(builder, node, &parts[0]);
    if (in.channels != out.channels || FG_MAX(in.height, in.width) > MAX_TABLE_SIDE)
        return;
    int pixel = source.offset / in.channels;
    fg_resize_table tables[2] = {fg_resize_table_create(builder, in.height, out.height, 1),
                                 fg_resize_table_create(builder, in.width, out.width, 1)};
    if (builder->status == FG_OK &&
        fill_copies(&tables[0], &parts[0], pixel / in.width, in.width * in.channels) &&
        fill_copies(&tables[1], &parts[1], pixel % in.width, in.channels))
        fg_replace_node(
            builder, index,
            fg_resize_node(builder, FG_OP_RESIZE, (fg_operand){source.value, 0}, in.channels, tables));
    free(tables[0].data);
    free(tables[1].data);
}

static fg_resize_table composed(fg_builder *builder, fg_resize_table first, fg_resize_table second) {
    int first_taps = FG_MAX(first.taps, 1), second_taps = FG_MAX(second.taps, 1);
    if (first.taps == 0 && second.taps == 0)
        return fg_resize_table_identity(first.in);
    fg_resize_table table =
        fg_resize_table_create(builder, first.in, second.out, (int64_t)first_taps * second_taps);
    for (int i = 0; table.data && i < table.out * second_taps; i++) {
        fg_table_tap outer = fg_resize_table_tap(&second, i / second_taps, i % second_taps);
        for (int j = 0; outer.position >= 0 && j < first_taps; j++) {
            fg_table_tap inner = fg_resize_table_tap(&first, (int)outer.position, j);
            if (inner.position >= 0)
                fg_resize_table_add(&table, i / second_taps, (int)inner.position,
                                    (double)outer.weight * inner.weight);
        }
    }
    return table;
}

static int64_t pixel_taps(const fg_node *node) {
    return (int64_t)FG_MAX(node->y.kernel, 1) * FG_MAX(node->x.kernel, 1);
}

void fg_compose_resizes(fg_builder *builder, int index) {
    const fg_node *second = &builder->graph.nodes[index];
    const fg_node *first = fg_operand_from(builder, second, FG_OPERAND_A, second->op);
    if ((second->op != FG_OP_RESIZE && second->op != FG_OP_MAX_POOL) || !first ||
        !fg_has_empty_epilogue(first) || !fg_shape_equal(first->out, second->in) ||
        (pixel_taps(first) > 1 && !fg_has_one_reader(builder, first)) ||
        (double)pixel_taps(first) * (double)pixel_taps(second) > MAX_COMPOSED_TAPS * MAX_COMPOSED_TAPS)
        return;
    fg_resize_table tables[2];
    for (int axis = 0; axis < 2; axis++)
        tables[axis] = composed(builder, fg_resize_table_of(builder, first, axis),
                                fg_resize_table_of(builder, second, axis));
    fg_node both =
        fg_resize_node(builder, second->op, first->operands[FG_OPERAND_A], first->in.channels, tables);
    both.operands[FG_OPERAND_BIAS] = second->operands[FG_OPERAND_BIAS];
    if (fg_has_linear_epilogue(second) &&
        pixel_taps(&both) <= FG_MAX(MAX_COMPOSED_TAPS, FG_MAX(pixel_taps(first), pixel_taps(second))))
        fg_replace_node(builder, index, both);
    free(tables[0].data);
    free(tables[1].data);
}

/* How many inputs an output of the table is the mean of; 0 if it is no mean. */
static int averaged_inputs(const fg_resize_table *table, int out) {
    int count = 0;
    while (count < FG_MAX(table->taps, 1) && fg_resize_table_tap(table, out, count).position >= 0)
        count++;
    float weight = fg_resize_table_tap(table, out, 0).weight, inputs = rintf(1 / weight);
    for (int tap = 0; tap < count; tap++)
        if (fg_resize_table_tap(table, out, tap).weight != weight)
            return 0;
    return inputs >= 1 && inputs <= MAX_TABLE_SIDE && 1 / inputs == weight ? (int)inputs : 0;
}

void fg_divide_after_pooling(fg_builder *builder, int index) {
    fg_node sum = builder->graph.nodes[index];
    if (sum.op != FG_OP_RESIZE || !fg_has_empty_epilogue(&sum))
        return;
    fg_resize_table tables[2] = {fg_resize_table_of(builder, &sum, 0), fg_resize_table_of(builder, &sum, 1)};
    bool rounds = false;
    for (int axis = 0; axis < 2; axis++)
        for (int out = 0; out < tables[axis].out; out++) {
            int inputs = averaged_inputs(&tables[axis], out);
            if (inputs == 0)
                return;
            rounds |= (inputs & (inputs - 1)) != 0;
        }
    if (!rounds)
        return;
    int pixels = (int)fg_shape_pixels(sum.out);
    fg_view counts = {.access = fg_access_run(pixels, 1)};
    fg_access_append(&counts.access, sum.out.channels, 0);
    float *count = fg_builder_add_floats(builder, (size_t)pixels, &counts.start.value);
    for (int i = 0; count && i < pixels; i++)
        count[i] = (float)averaged_inputs(&tables[0], i / sum.out.width) *
                   (float)averaged_inputs(&tables[1], i % sum.out.width);
    size_t taps =
        (size_t)tables[0].out * (size_t)tables[0].taps + (size_t)tables[1].out * (size_t)tables[1].taps;
    fg_table_tap *tap =
        (fg_table_tap *)fg_builder_writable(builder, &sum.operands[FG_OPERAND_B], 2 * taps, 0);
    for (size_t i = 0; tap && i < taps; i++)
        tap[i].weight = tap[i].position >= 0 ? 1 : 0;
    fg_replace_node(builder, index, fg_followed_by(builder, sum, FG_FUNCTION_DIV, counts));
}

/* Marks a RESIZE that is a small filter with the same taps everywhere, for which backends have quicker
 * kernels. */
void fg_match_fir(fg_builder *builder, int index) {
    fg_node *node = &builder->graph.nodes[index];
    fg_upsampling forms[2];
    for (int axis = 0; axis < 2; axis++) {
        if (node->op != FG_OP_RESIZE)
            return;
        fg_resize_table table = fg_resize_table_of(builder, node, axis);
        if (!fg_resize_table_is_upsampling(&table, &forms[axis]) || forms[axis].stride != 1 ||
            forms[axis].length > FG_MAX_FIR_TAPS)
            return;
    }
    node->resize.is_filter = true;
    for (int axis = 0; axis < 2; axis++) {
        fg_window *window = axis ? &node->x : &node->y;
        window->stride = window->dilation = 1;
        window->pad = forms[axis].first + forms[axis].length - 1;
        for (int k = 0; k < forms[axis].length; k++)
            (axis ? node->resize.taps_x : node->resize.taps_y)[k] =
                forms[axis].taps[forms[axis].length - 1 - k];
    }
}

/* Marks a MAX_POOL of 2 x 2 pixels that lie side by side, which a GPU's epilogue can take. */
void fg_match_pairs(fg_builder *builder, int index) {
    fg_node *node = &builder->graph.nodes[index];
    bool pairs = node->op == FG_OP_MAX_POOL;
    for (int axis = 0; pairs && axis < 2; axis++) {
        fg_resize_table table = fg_resize_table_of(builder, node, axis);
        pairs = table.taps == 2 && table.out == table.in / 2;
        for (int i = 0; pairs && i < 2 * table.out; i++)
            pairs = table.data[i].position == (float)i;
    }
    if (pairs)
        node->resize.takes_pairs = true;
}
