/* Finds the arithmetic whose last bit matters, because a step comes after it: a rounding, a cast, a
 * comparison or an index. Ceil(21 / 7) is 3, but Ceil(21 * (1 / 7)) is 4. Such arithmetic must round where
 * the file does.
 *
 * The search goes back from each step, and ends at what no two programs compute alike: sums of products,
 * norms and smooth activations. */
#include "graph/passes/rounding.h"

#include "graph/passes/passes.h"

#include <stdlib.h>

/* Adding this much rounds a float by up to 2^-12, and adding 1.5 * 2^23 is a known way to round it whole. */
static const double large_shift = 4096;

static bool is_step(fg_function_kind kind) {
    static const fg_function_kind steps[] = {
        FG_FUNCTION_FLOOR, FG_FUNCTION_CEIL,    FG_FUNCTION_ROUND,       FG_FUNCTION_TRUNCATE,
        FG_FUNCTION_SIGN,  FG_FUNCTION_NOT,     FG_FUNCTION_THRESHOLD,   FG_FUNCTION_SHRINK,
        FG_FUNCTION_MOD,   FG_FUNCTION_FMOD,    FG_FUNCTION_INTEGER_DIV, FG_FUNCTION_EQUAL,
        FG_FUNCTION_LESS,  FG_FUNCTION_GREATER, FG_FUNCTION_LESS_EQUAL,  FG_FUNCTION_GREATER_EQUAL,
    };
    for (size_t i = 0; i < FG_LENGTH(steps); i++)
        if (steps[i] == kind)
            return true;
    return false;
}

static bool is_smooth_activation(fg_function_kind kind) {
    return kind == FG_FUNCTION_TANH || kind == FG_FUNCTION_SIGMOID || kind == FG_FUNCTION_SILU ||
           kind == FG_FUNCTION_GELU || kind == FG_FUNCTION_GELU_TANH || fg_is_gated_activation(kind);
}

static bool adds(const fg_node *node) {
    return node->op == FG_OP_ELEMENTWISE &&
           (node->function.kind == FG_FUNCTION_ADD || node->function.kind == FG_FUNCTION_SUB);
}

static bool adds_large_shift(const fg_builder *builder, const fg_node *node) {
    for (int slot = FG_OPERAND_A; adds(node) && slot <= FG_OPERAND_B; slot++) {
        int64_t first = 0, last = -1;
        if (fg_value_is_constant(&builder->graph, node->operands[slot].value))
            fg_access_bounds(&node->accesses[slot], &first, &last);
        for (int64_t i = first; i <= last; i++)
            if (fabs(fg_array_at(fg_builder_array(builder, node->operands[slot]), i)) >= large_shift)
                return true;
    }
    return false;
}

/* Whether the last bits of its operands decide those of its result. */
static bool keeps_last_bits(const fg_node *node) {
    if (node->op == FG_OP_ELEMENTWISE)
        return !is_smooth_activation(node->function.kind);
    return fg_op_has(node->op, FG_TRAIT_COPIES) || node->op == FG_OP_REDUCE || node->op == FG_OP_RESIZE;
}

/* Whether an epilogue would round as the elementwise node does. That holds for functions that do not round,
 * for a residual, and for the first constant that is added to a product. */
static bool epilogue_rounds_alike(const fg_builder *builder, const fg_node *node) {
    const fg_graph *graph = &builder->graph;
    fg_function_kind kind = node->function.kind;
    if (!adds(node))
        return is_smooth_activation(kind) || kind == FG_FUNCTION_NONE || kind == FG_FUNCTION_RELU ||
               kind == FG_FUNCTION_LEAKY_RELU || kind == FG_FUNCTION_CLIP || kind == FG_FUNCTION_NEG;
    const fg_node *a = fg_value_producer(graph, node->operands[FG_OPERAND_A].value);
    const fg_node *b = fg_value_producer(graph, node->operands[FG_OPERAND_B].value);
    if (a && b)
        return fg_view_is_whole(graph, fg_view_of(node, FG_OPERAND_A)) &&
               fg_view_is_whole(graph, fg_view_of(node, FG_OPERAND_B)) && fg_shape_pixels(node->out) > 1;
    const fg_node *map = a ? a : b;
    return map && fg_node_has_weights(map) && fg_has_empty_epilogue(map);
}

bool *fg_find_exact_arithmetic(fg_builder *builder) {
    const fg_graph *graph = &builder->graph;
    bool *exact = fg_builder_allocate(builder, (size_t)graph->value_count, sizeof *exact);
    for (int i = graph->node_count; exact && i-- > 0;) {
        const fg_node *node = &graph->nodes[i];
        bool elementwise = node->op == FG_OP_ELEMENTWISE, shifts = adds_large_shift(builder, node);
        if (shifts || (elementwise && is_step(node->function.kind)) ||
            (exact[node->output] && keeps_last_bits(node)))
            for (int slot = FG_OPERAND_A; slot <= FG_OPERAND_C; slot++)
                exact[node->operands[slot].value] = true;
        if (node->op == FG_OP_EMBEDDING)
            exact[node->operands[FG_OPERAND_B].value] = true;
        /* All readers of this node have been seen, so its entry can now take the answer. */
        exact[node->output] =
            shifts || (exact[node->output] && !(elementwise && epilogue_rounds_alike(builder, node)));
    }
    return exact;
}

static bool sums_products(const fg_node *node) {
    return fg_node_has_weights(node) || node->op == FG_OP_MATMUL || node->op == FG_OP_ATTENTION;
}

/* A node's work as a chain, so that steps are found alike within a chain and outside one. */
static fg_chain steps_of(const fg_node *node) {
    uint8_t kind = node->op == FG_OP_ELEMENTWISE ? (uint8_t)node->function.kind : FG_FUNCTION_NONE;
    fg_chain single = {.length = 1, .steps = {{kind, {FG_OPERAND_A, FG_OPERAND_B, FG_OPERAND_C}, 0}}};
    return fg_node_is_chain(node) ? node->chain : single;
}

typedef struct {
    bool follows_products;
    bool finishes_image[FG_CHAIN_STEPS]; /* for each step of the node that makes the value */
} value_facts;

/* The steps that finish the image lie on the way back from the output, along each one's first operand. */
static void mark_finishing_steps(const fg_graph *graph, value_facts *values) {
    const fg_node *node = fg_value_producer(graph, graph->output);
    while (node && !sums_products(node) && node->op != FG_OP_CONCAT) {
        fg_chain chain = steps_of(node);
        int wanted = FG_SOURCE_REGISTER + chain.steps[chain.length - 1].to;
        for (int i = chain.length; i-- > 0;)
            if (FG_SOURCE_REGISTER + chain.steps[i].to == wanted) {
                values[node->output].finishes_image[i] = true;
                wanted = chain.steps[i].from[0];
            }
        node = fg_source_is_operand(wanted) ? fg_value_producer(graph, node->operands[wanted].value) : NULL;
    }
}

static bool has_inner_step(const fg_node *node, const value_facts *values) {
    fg_chain chain = steps_of(node);
    bool follows[FG_SOURCE_ZERO + 1] = {false};
    for (int slot = 0; slot < FG_CHAIN_OPERANDS; slot++)
        follows[slot] = values[node->operands[slot].value].follows_products;
    for (int i = 0; i < chain.length; i++) {
        const fg_chain_step *step = &chain.steps[i];
        bool any = follows[step->from[0]] || follows[step->from[1]] || follows[step->from[2]];
        if (any && is_step((fg_function_kind)step->kind) && !values[node->output].finishes_image[i])
            return true;
        follows[FG_SOURCE_REGISTER + step->to] = any;
    }
    return false;
}

bool fg_has_inner_steps(const fg_graph *graph) {
    value_facts *values = calloc((size_t)graph->value_count, sizeof *values);
    if (!values)
        return true;
    mark_finishing_steps(graph, values);
    bool found = false;
    for (const fg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        bool follows = sums_products(node);
        for (int slot = 0; slot < FG_OPERAND_COUNT; slot++)
            follows |= values[node->operands[slot].value].follows_products;
        values[node->output].follows_products = follows;
        found |= has_inner_step(node, values);
    }
    free(values);
    return found;
}
