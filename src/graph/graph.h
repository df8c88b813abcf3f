/* A network as a graph for one image: nodes, each of which makes one value from earlier ones.
 *
 * A value is an array. It is either a constant, or float32 and computed for each image. The batch is
 * implicit: a backend keeps a computed value once for every image that it works on. */
#ifndef FG_GRAPH_GRAPH_H
#define FG_GRAPH_GRAPH_H

#include "base/error.h"
#include "shared/element_type.h"
#include "shared/node.h"

#include <stdio.h>
#include <string.h>

enum {
    FG_MAX_LAYERS = 1 << 14,        /* nodes of a finished graph */
    FG_MAX_MAP_SIZE = 1 << 30,      /* elements of one value */
    FG_MAX_EXACT_INTEGER = 1 << 24, /* a float holds every whole number up to this */
    FG_NO_NODE = -1,
};

typedef struct {
    int size;
    int producer; /* FG_NO_NODE for a constant */
    int readers;  /* operands that name it, and one more for the graph's output */

    /* Of a constant in a finished network. */
    fg_element_type type;
    size_t offset; /* in bytes */
} fg_value;

/* Value 0 is not used, so that 0 can stand for no value. */
typedef struct {
    int value_count, node_count;
    fg_value *values;
    fg_node *nodes; /* each after those whose values it reads */
    int output;     /* the last node makes it */
} fg_graph;

static inline bool fg_value_is_constant(const fg_graph *graph, int value) {
    return graph->values[value].producer == FG_NO_NODE;
}

/* NULL for a constant, and for no value. */
static inline fg_node *fg_value_producer(const fg_graph *graph, int value) {
    return fg_value_is_constant(graph, value) ? NULL : &graph->nodes[graph->values[value].producer];
}

static inline fg_shape fg_value_shape(const fg_graph *graph, int value) {
    const fg_node *producer = fg_value_producer(graph, value);
    return producer ? producer->out : (fg_shape){1, 1, graph->values[value].size};
}

static inline bool fg_node_has_constant_weights(const fg_graph *graph, const fg_node *node) {
    return fg_node_has_weights(node) && fg_value_is_constant(graph, node->operands[FG_OPERAND_B].value);
}

/* Whether each pixel of a convolution's output comes from the same pixel of its input. */
static inline bool fg_node_is_pointwise(const fg_node *node) {
    const fg_window single = {1, 1, 1, 0};
    return memcmp(&node->y, &single, sizeof single) == 0 && memcmp(&node->x, &single, sizeof single) == 0 &&
           node->out.height == node->in.height && node->out.width == node->in.width;
}

/* A node of this operation with no operands, and an epilogue that changes nothing. */
fg_node fg_node_of(fg_op op, fg_shape out);

const char *fg_op_name(fg_op op);
const char *fg_function_name(fg_function_kind kind);

/* The products and sums for one image, without the taps that fall outside a map. */
double fg_node_flops(const fg_node *node);

/* Refuses sizes of a convolution that kernels could not index. */
fg_status fg_conv_check(const fg_conv *conv, fg_error *error);

/* verify.c: checks the order of the nodes, the counts of readers, and that every read stays inside its value.
 */
fg_status fg_graph_verify(const fg_graph *graph, fg_error *error);

/* dump.c: a line of text for each node. */
void fg_graph_dump(const fg_graph *graph, FILE *stream);

#endif
