/* The tables of a RESIZE or MAX_POOL node, one axis at a time, while a graph is built. */
#ifndef FG_GRAPH_RESIZE_TABLE_H
#define FG_GRAPH_RESIZE_TABLE_H

#include "graph/builder.h"

typedef struct {
    float position; /* of the input; -1: none */
    float weight;
} fg_table_tap;

typedef struct {
    int in, out;
    int taps;           /* for each output; 0: the axis stays as it is */
    fg_table_tap *data; /* [out][taps] */
} fg_resize_table;

/* A table without a single tap, for the caller to fill and to free. `data` is NULL after a failure. */
fg_resize_table fg_resize_table_create(fg_builder *builder, int64_t in, int64_t out, int64_t taps);

static inline fg_resize_table fg_resize_table_identity(int size) {
    return (fg_resize_table){size, size, 0, NULL};
}

/* Adds to the weight of an input, which takes a free tap if it has none yet. There must be one. */
void fg_resize_table_add(const fg_resize_table *table, int64_t out, int64_t position, double weight);

static inline fg_table_tap fg_resize_table_tap(const fg_resize_table *table, int out, int tap) {
    return table->taps ? table->data[out * table->taps + tap] : (fg_table_tap){(float)out, 1};
}

/* Axis 0 is the height. The table lies in the node's constant. */
fg_resize_table fg_resize_table_of(const fg_builder *builder, const fg_node *node, int axis);

/* A node, not yet added, that reads `source` through copies of these tables, less the taps that no output
 * uses. */
fg_node fg_resize_node(fg_builder *builder, fg_op op, fg_operand source, int channels,
                       const fg_resize_table tables[2]);

enum {
    FG_MAX_UPSAMPLING_TAPS = 8,
};

/* Input i adds to output i * stride + first + k with the weight taps[k], where there is such an output.
 * Padding, cropping, repeating, inserting zeros and blurring all have this form. */
typedef struct {
    int stride, first, length;
    float taps[FG_MAX_UPSAMPLING_TAPS];
} fg_upsampling;

bool fg_resize_table_is_upsampling(const fg_resize_table *table, fg_upsampling *form);

/* Whether every output is a copy of one input, or zero. */
bool fg_upsampling_repeats(const fg_upsampling *form);

#endif
