/* The verifier. A graph that passes cannot make a kernel read outside an array, but for the positions in the
 * tables of a RESIZE, which are data. */
#include "graph/access.h"
#include "graph/graph.h"

#include <stdlib.h>

/* The first and the last element that a node reads of an operand, from the operand's offset. `last` is -1 for
 * an operand that the node cannot have. */
typedef struct {
    int64_t first, last;
} extent;

static extent elements(double count) {
    return (extent){0, (int64_t)count - 1};
}

/* An access that has not the expected number of indices reads nothing valid. */
static extent walked(const fg_access *access, double indices) {
    extent found = {-1, -1};
    if ((double)fg_access_size(access) == indices)
        fg_access_bounds(access, &found.first, &found.last);
    return found;
}

static extent matrices(const fg_access *access, int count, int rows, int columns) {
    bool fits = access->rank == 3 && access->sizes[0] == count && access->sizes[1] == rows;
    return fits ? walked(access, (double)count * rows * columns) : elements(0);
}

static extent main_extent(const fg_node *node, int slot) {
    const fg_access *access = &node->accesses[slot];
    fg_shape out = fg_product_shape(node);
    double size = (double)fg_shape_size(node->out);
    bool first = slot == FG_OPERAND_A, second = slot == FG_OPERAND_B;
    if (node->op == FG_OP_ELEMENTWISE || (node->op == FG_OP_GATHER && first))
        return walked(access, size);
    if (node->op == FG_OP_ATTENTION && (node->product.interleaves_heads ? (double)fg_shape_size(out) != size
                                                                        : !fg_shape_equal(out, node->out)))
        return elements(0);
    if (node->op == FG_OP_ATTENTION)
        return first    ? matrices(access, out.height, out.width, node->product.depth)
               : second ? matrices(access, out.height, node->product.depth, node->product.keys)
                        : matrices(access, out.height, node->product.keys, out.channels);
    if (!first && !second)
        return elements(0);
    fg_conv conv = fg_node_conv(node);
    switch (node->op) {
    case FG_OP_EMBEDDING:
        return elements(first ? (double)node->embedding.rows * out.channels : (double)fg_shape_pixels(out));
    case FG_OP_CONCAT:
        return elements(size / (node->concat.a_run + node->concat.b_run) *
                        (first ? node->concat.a_run : node->concat.b_run));
    case FG_OP_REDUCE:
        return first ? walked(access, size * node->run.length) : elements(0);
    case FG_OP_MATMUL:
        return first ? matrices(access, out.height, out.width, node->product.depth)
                     : matrices(access, out.height, node->product.depth, out.channels);
    case FG_OP_DENSE:
    case FG_OP_CONV:
    case FG_OP_TCONV:
        return elements(first ? (double)fg_shape_size(node->in) : (double)fg_conv_weight_count(&conv));
    case FG_OP_MAX_POOL:
    case FG_OP_RESIZE:
        return elements(first ? (double)fg_shape_size(node->in)
                              : 2.0 * out.height * node->y.kernel + 2.0 * out.width * node->x.kernel);
    default:
        return elements(first && !fg_node_is_source(node) ? size : 0);
    }
}

static extent extent_of(const fg_node *node, int slot) {
    fg_shape out = fg_node_epilogue_shape(node);
    int shift = node->epilogue.residual_shift;
    if (slot <= FG_OPERAND_C)
        return main_extent(node, slot);
    if (fg_node_is_chain(node) && slot < FG_CHAIN_OPERANDS && node->operands[slot].value) {
        const fg_access *access = fg_operand_access(node, slot);
        return access ? walked(access, (double)fg_shape_size(out)) : elements(1);
    }
    if (node->op == FG_OP_ATTENTION && slot == FG_OPERAND_MASK) {
        const int *strides = node->product.mask_strides;
        fg_shape heads = fg_product_shape(node);
        return walked(&(fg_access){3,
                                   {heads.height, heads.width, node->product.keys},
                                   {strides[0], strides[1], strides[2]}},
                      (double)fg_shape_pixels(heads) * node->product.keys);
    }
    if (!fg_node_has_epilogue(node))
        return elements(0);
    if (slot == FG_OPERAND_RESIDUAL)
        return elements((out.height | out.width) % (1 << shift) ? 0
                                                                : (double)(fg_shape_size(out) >> 2 * shift));
    return elements(slot == FG_OPERAND_NOISE ? (double)fg_shape_pixels(out) : out.channels);
}

/* Returns what is wrong with the operand, or NULL. */
static const char *check_operand(const fg_graph *graph, int index, int slot) {
    const fg_node *node = &graph->nodes[index];
    fg_operand operand = node->operands[slot];
    extent read = extent_of(node, slot);
    if (operand.value == 0) {
        bool optional = slot > FG_OPERAND_C || (slot > FG_OPERAND_A && node->op == FG_OP_ELEMENTWISE);
        return optional || read.last < 0 ? NULL : "is missing";
    }
    if (operand.value < 0 || operand.value >= graph->value_count)
        return "is no value";
    const fg_value *value = &graph->values[operand.value];
    if (value->producer >= index)
        return "is made later";
    if (read.last < 0 || operand.offset + read.first < 0 || operand.offset + read.last >= value->size)
        return "is read outside its bounds";
    bool is_map = slot == FG_OPERAND_A && fg_node_has_epilogue(node);
    if ((is_map || slot == FG_OPERAND_RESIDUAL) && read.last + 1 != value->size)
        return "is read in part";
    if ((slot == FG_OPERAND_SCALE || slot == FG_OPERAND_BIAS) && fg_node_has_epilogue(node) &&
        value->producer != FG_NO_NODE)
        return "is no constant";
    return NULL;
}

/* Whether each step reads only operands that the node has, and registers that were written before. */
static bool chain_is_valid(const fg_node *node) {
    const fg_chain *chain = &node->chain;
    bool readable[FG_SOURCE_ZERO + 1];
    for (int source = 0; source <= FG_SOURCE_ZERO; source++)
        readable[source] =
            fg_source_is_operand(source) ? node->operands[source].value != 0 : !fg_source_is_register(source);
    if (chain->length > FG_CHAIN_STEPS)
        return false;
    for (const fg_chain_step *step = chain->steps; step < chain->steps + chain->length; step++) {
        for (int k = 0; k < FG_STEP_SOURCES; k++)
            if (step->from[k] > FG_SOURCE_ZERO || !readable[step->from[k]])
                return false;
        if (step->to >= FG_CHAIN_REGISTERS)
            return false;
        readable[FG_SOURCE_REGISTER + step->to] = true;
    }
    return true;
}

static fg_status check_nodes(const fg_graph *graph, int *readers, fg_error *error) {
    for (int i = 0; i < graph->node_count; i++) {
        const fg_node *node = &graph->nodes[i];
        if (node->output < 1 || node->output >= graph->value_count ||
            graph->values[node->output].producer != i ||
            (size_t)graph->values[node->output].size != fg_shape_size(node->out))
            return FG_FAIL(error, FG_FAILURE, "node %d (%s) does not match its value", i,
                           fg_op_name(node->op));
        if (fg_node_is_chain(node) && !chain_is_valid(node))
            return FG_FAIL(error, FG_FAILURE, "the chain of node %d reads what it does not have", i);
        for (int slot = 0; slot < FG_OPERAND_COUNT; slot++) {
            const char *fault = check_operand(graph, i, slot);
            if (fault)
                return FG_FAIL(error, FG_FAILURE, "operand %d of node %d (%s) %s", slot, i,
                               fg_op_name(node->op), fault);
            readers[node->operands[slot].value]++;
        }
    }
    if (graph->node_count == 0 || graph->nodes[graph->node_count - 1].output != graph->output)
        return FG_FAIL(error, FG_FAILURE, "the last node does not make the output");
    readers[graph->output]++;
    for (int i = 1; i < graph->value_count; i++)
        if (readers[i] != graph->values[i].readers)
            return FG_FAIL(error, FG_FAILURE, "value %d has %d readers, but counts %d", i, readers[i],
                           graph->values[i].readers);
    return FG_OK;
}

fg_status fg_graph_verify(const fg_graph *graph, fg_error *error) {
    int *readers = calloc((size_t)graph->value_count, sizeof *readers);
    if (!readers)
        return FG_FAIL(error, FG_FAILURE, "out of memory for checking the graph");
    fg_status status = check_nodes(graph, readers, error);
    free(readers);
    return status;
}
