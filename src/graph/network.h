/* A network: a finished graph with its constants. It is what a backend plans and loads. Its output may have
 * any shape. */
#ifndef FG_GRAPH_NETWORK_H
#define FG_GRAPH_NETWORK_H

#include "graph/builder.h"

typedef struct {
    char name[32]; /* "generator", "denoiser" */
    fg_graph graph;
    int layer_count; /* the layers are the graph's last nodes; those before only put the inputs together */

    /* Each constant starts at a multiple of 64 bytes. The weights of large layers keep a type of 16 bits, and
     * all other constants are float32. */
    size_t constant_bytes;
    void *constants; /* from malloc */
} fg_network;

/* Moves the builder's graph and constants into the network, in place of any that it had, and frees the
 * builder. Returns the builder's status. */
fg_status fg_network_finish(fg_network *network, fg_builder *builder);

/* A builder that holds a copy of the network's graph and borrows its constants. */
fg_builder fg_network_reopen(const fg_network *network, fg_error *error);

/* Safe on a zeroed network. */
void fg_network_free(fg_network *network);

double fg_network_flops(const fg_network *network); /* for one image */
bool fg_network_has(const fg_network *network, fg_op op);

/* The index in the graph of the first layer. */
static inline int fg_network_first_layer(const fg_network *network) {
    return network->graph.node_count - network->layer_count;
}

static inline fg_shape fg_network_output(const fg_network *network) {
    return fg_value_shape(&network->graph, network->graph.output);
}

/* A constant operand within a copy of the network's constants that starts at `constants`. */
static inline fg_array fg_constant_within(const fg_network *network, const void *constants,
                                          fg_operand operand) {
    const fg_value *value = &network->graph.values[operand.value];
    return fg_array_from((fg_array){(const char *)constants + value->offset, value->type}, operand.offset);
}

static inline fg_array fg_network_constant(const fg_network *network, fg_operand operand) {
    return fg_constant_within(network, network->constants, operand);
}

#endif
