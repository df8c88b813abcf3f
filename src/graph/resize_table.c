#include "graph/resize_table.h"

enum {
    MAX_ENTRIES = 1 << 24,
};

fg_resize_table fg_resize_table_create(fg_builder *builder, int64_t in, int64_t out, int64_t taps) {
    if (in > FG_MAX_EXACT_INTEGER || (double)out * (double)taps > MAX_ENTRIES)
        FG_BUILDER_REFUSE(builder,
                          "an axis of %lld becomes one of %lld with %lld taps (the limit is %d in all)",
                          (long long)in, (long long)out, (long long)taps, MAX_ENTRIES);
    size_t count = builder->status == FG_OK ? (size_t)(out * taps) : 0;
    fg_resize_table table = {(int)in, (int)out, (int)taps,
                             fg_builder_allocate(builder, count, sizeof(fg_table_tap))};
    for (size_t i = 0; table.data && i < count; i++)
        table.data[i].position = -1;
    return table;
}

void fg_resize_table_add(const fg_resize_table *table, int64_t out, int64_t position, double weight) {
    if (weight == 0)
        return;
    fg_table_tap *tap = table->data + out * table->taps;
    while (tap->position >= 0 && tap->position != (float)position)
        tap++;
    *tap = (fg_table_tap){(float)position, (float)(tap->weight + weight)};
}

fg_resize_table fg_resize_table_of(const fg_builder *builder, const fg_node *node, int axis) {
    fg_table_tap *data = (fg_table_tap *)fg_builder_array(builder, node->operands[FG_OPERAND_B]).data;
    if (axis == 0)
        return (fg_resize_table){node->in.height, node->out.height, node->y.kernel, data};
    return (fg_resize_table){node->in.width, node->out.width, node->x.kernel,
                             data + (ptrdiff_t)node->out.height * node->y.kernel};
}

/* 0 for a table that changes nothing. */
static int used_taps(const fg_resize_table *table) {
    int used = 1;
    bool changes = table->in != table->out;
    for (int out = 0; out < table->out && table->taps; out++) {
        const fg_table_tap *taps = table->data + (ptrdiff_t)out * table->taps;
        while (used < table->taps && taps[used].position >= 0)
            used++;
        changes |= taps[0].position != (float)out || taps[0].weight != 1;
    }
    return changes || used > 1 ? used : 0;
}

fg_node fg_resize_node(fg_builder *builder, fg_op op, fg_operand source, int channels,
                       const fg_resize_table tables[2]) {
    fg_node node = fg_node_of(op, (fg_shape){tables[0].out, tables[1].out, channels});
    node.in = (fg_shape){tables[0].in, tables[1].in, channels};
    node.operands[FG_OPERAND_A] = source;
    if (builder->status != FG_OK)
        return node;
    int taps[2] = {node.y.kernel = used_taps(&tables[0]), node.x.kernel = used_taps(&tables[1])};
    size_t count = (size_t)tables[0].out * (size_t)taps[0] + (size_t)tables[1].out * (size_t)taps[1];
    fg_table_tap *to =
        count ? (fg_table_tap *)fg_builder_add_floats(builder, 2 * count, &node.operands[FG_OPERAND_B].value)
              : NULL;
    for (int axis = 0; to && axis < 2; axis++)
        for (int i = 0; i < tables[axis].out * taps[axis]; i++)
            *to++ = fg_resize_table_tap(&tables[axis], i / taps[axis], i % taps[axis]);
    return node;
}

/* Collects the taps that the table would have for this stride, and checks that no output lacks one of them.
 */
static bool fits_stride(const fg_resize_table *table, fg_upsampling *form) {
    int64_t first = INT32_MAX, last = INT32_MIN, entries = 0;
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < table->out * table->taps; i++) {
            fg_table_tap tap = table->data[i];
            int64_t offset = i / table->taps - (int64_t)tap.position * form->stride;
            if (tap.position < 0 || tap.weight == 0) /* two weights on one input may have cancelled */
                continue;
            first = FG_MIN(first, offset);
            last = FG_MAX(last, offset);
            if (round == 0)
                continue;
            if (form->taps[offset - first] != 0 && form->taps[offset - first] != tap.weight)
                return false;
            form->taps[offset - first] = tap.weight;
            entries++;
        }
        if (last < first || last - first >= FG_MAX_UPSAMPLING_TAPS)
            return false;
    }
    form->first = (int)first;
    form->length = (int)(last - first + 1);
    for (int64_t in = 0; in < table->in; in++)
        for (int k = 0; k < form->length; k++) {
            int64_t out = in * form->stride + first + k;
            entries -= form->taps[k] != 0 && out >= 0 && out < table->out;
        }
    return entries == 0;
}

bool fg_resize_table_is_upsampling(const fg_resize_table *table, fg_upsampling *form) {
    *form = (fg_upsampling){1, 0, 1, {1}};
    if (table->taps == 0)
        return true;
    /* A short axis fits several strides. The one that the sizes suggest is tried first. */
    int suggested = FG_MIN(FG_MAX(table->out / table->in, 1), FG_MAX_UPSAMPLING_TAPS);
    for (int stride = 0; stride <= FG_MAX_UPSAMPLING_TAPS; stride++) {
        *form = (fg_upsampling){.stride = stride ? stride : suggested};
        if (fits_stride(table, form))
            return true;
    }
    return false;
}

bool fg_upsampling_repeats(const fg_upsampling *form) {
    for (int k = 0; k < form->length; k++)
        if (form->taps[k] != 1)
            return false;
    return form->length <= form->stride;
}
