#include "graph/network.h"

#include "graph/access.h"

#include <stdlib.h>

enum {
    CONSTANT_ALIGNMENT = 64,
    MIN_NARROW_OUTPUTS = 8, /* the kernels for layers with fewer output channels read float32 weights */
};

void fg_network_free(fg_network *network) {
    free(network->constants);
    free(network->graph.values);
    free(network->graph.nodes);
    network->constants = NULL;
    network->graph = (fg_graph){0};
}

static bool reads_label(const fg_graph *graph, const fg_node *node) {
    for (int slot = 0; slot < FG_OPERAND_COUNT; slot++) {
        const fg_node *producer = fg_value_producer(graph, node->operands[slot].value);
        if (producer && (producer->op == FG_OP_LABEL || producer->op == FG_OP_EMBEDDING))
            return true;
    }
    return false;
}

static bool assembles_inputs(const fg_graph *graph, const fg_node *node) {
    return fg_node_is_source(node) || node->op == FG_OP_EMBEDDING || node->op == FG_OP_CONCAT ||
           (!fg_node_has_weights(node) && reads_label(graph, node));
}

static int count_layers(const fg_graph *graph) {
    const fg_node *node = graph->nodes, *last = graph->nodes + graph->node_count - 1;
    while (node < last && assembles_inputs(graph, node))
        node++;
    return (int)(last - node) + 1;
}

/* Finite numbers can still overflow when scales are folded into them. */
static void check_weights(const fg_network *network, fg_builder *builder) {
    const fg_graph *graph = &network->graph;
    for (int i = 0; i < network->layer_count; i++)
        for (int slot = FG_OPERAND_B; slot <= FG_OPERAND_BIAS; slot++) {
            const fg_node *node = &graph->nodes[fg_network_first_layer(network) + i];
            fg_operand whole = {node->operands[slot].value, 0};
            if (whole.value && fg_node_has_epilogue(node) && fg_value_is_constant(graph, whole.value) &&
                !fg_array_is_finite(fg_network_constant(network, whole),
                                    (size_t)graph->values[whole.value].size))
                FG_BUILDER_REFUSE(
                    builder,
                    "layer %d: its weights hold NaN or infinity, or overflow float32 once they are scaled",
                    i);
        }
}

/* Whether every kernel that may run the node can read this operand in 16 bits. */
static bool takes_narrow(const fg_graph *graph, const fg_node *node, int slot) {
    return slot == FG_OPERAND_B && fg_node_has_weights(node) && node->groups == 1 &&
           fg_node_epilogue_shape(node).channels >= MIN_NARROW_OUTPUTS &&
           !fg_value_is_constant(graph, node->operands[FG_OPERAND_A].value);
}

static void choose_types(fg_builder *builder) {
    fg_graph *graph = &builder->graph;
    for (int i = 1; i < graph->value_count; i++) {
        fg_element_type type = builder->constants[i].array.type;
        graph->values[i].type = type == FG_FLOAT64 ? FG_FLOAT32 : type;
    }
    for (const fg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        for (int slot = 0; slot < FG_OPERAND_COUNT; slot++)
            if (!takes_narrow(graph, node, slot))
                graph->values[node->operands[slot].value].type = FG_FLOAT32;
}

/* Each constant is freed as soon as it is copied, so that the weights are never held twice. */
static void *pack_constants(fg_builder *builder, size_t *bytes) {
    fg_graph *graph = &builder->graph;
    choose_types(builder);
    *bytes = 0;
    for (int i = 1; i < graph->value_count; i++)
        if (fg_value_is_constant(graph, i)) {
            fg_value *value = &graph->values[i];
            value->offset = *bytes;
            *bytes += FG_ROUND_UP((size_t)value->size * fg_element_bytes(value->type), CONSTANT_ALIGNMENT);
        }
    char *constants = fg_builder_allocate(builder, *bytes, 1);
    for (int i = 1; constants && i < graph->value_count; i++)
        if (fg_value_is_constant(graph, i)) {
            const fg_value *value = &graph->values[i];
            fg_access whole = fg_access_run(value->size, 1);
            fg_array_gather(builder->constants[i].array, &whole, value->type, constants + value->offset);
            fg_builder_release(builder, i);
        }
    return constants;
}

fg_status fg_network_finish(fg_network *network, fg_builder *builder) {
    fg_builder_tidy(builder);
    if (builder->status == FG_OK)
        builder->status = fg_graph_verify(&builder->graph, builder->error);
    if (builder->graph.node_count > FG_MAX_LAYERS)
        FG_BUILDER_REFUSE(builder, "the model has %d layers (expected at most the limit of %d)",
                          builder->graph.node_count, FG_MAX_LAYERS);
    size_t bytes = 0;
    void *constants = builder->status == FG_OK ? pack_constants(builder, &bytes) : NULL;
    if (constants) {
        fg_network_free(network);
        network->graph = builder->graph;
        builder->graph = (fg_graph){0};
        network->constants = constants;
        network->constant_bytes = bytes;
        network->layer_count = count_layers(&network->graph);
        check_weights(network, builder);
    }
    fg_builder_free(builder);
    return builder->status;
}

fg_builder fg_network_reopen(const fg_network *network, fg_error *error) {
    const fg_graph *graph = &network->graph;
    fg_builder builder = fg_builder_start(error);
    /* A finished graph numbers its values in the order of its nodes, so each gets its number again. */
    for (int i = 1; i < graph->value_count; i++)
        if (fg_value_is_constant(graph, i))
            fg_builder_borrow_constant(&builder, fg_network_constant(network, (fg_operand){i, 0}),
                                       (size_t)graph->values[i].size);
        else
            fg_builder_add_node(&builder, *fg_value_producer(graph, i));
    builder.graph.output = graph->output;
    return builder;
}

double fg_network_flops(const fg_network *network) {
    double flops = 0;
    for (int i = 0; i < network->graph.node_count; i++)
        flops += fg_node_flops(&network->graph.nodes[i]);
    return flops;
}

bool fg_network_has(const fg_network *network, fg_op op) {
    for (int i = 0; i < network->graph.node_count; i++)
        if (network->graph.nodes[i].op == op)
            return true;
    return false;
}
