#include "import/analysis.h"

#include "graph/access.h"

#include <stdlib.h>

/* A constant up to this size is taken for an epsilon, which only keeps a divisor from being zero. */
static const double largest_epsilon = 1e-4;

typedef struct {
    double low, high; /* the bounds that an activation or a clip gave it, moved by the arithmetic since */
    double degree;    /* scaling the latent by s scales it by s to this power; NaN if by no power */
    bool is_number;   /* one constant, which is `low` */
    bool rounded;
} traits;

static const traits unknown = {-INFINITY, INFINITY, 0, false, false};

static traits traits_of(const fg_builder *builder, const traits *values, const fg_node *node, int slot) {
    fg_operand operand = node->operands[slot];
    if (!fg_value_is_constant(&builder->graph, operand.value))
        return values[operand.value];
    if (!operand.value || node->op != FG_OP_ELEMENTWISE || !fg_access_is_uniform(&node->accesses[slot]))
        return unknown;
    double number = fg_array_at(fg_builder_array(builder, operand), 0);
    return (traits){number, number, 0, true, false};
}

static traits between(double a, double b) {
    return isnan(a) || isnan(b) ? unknown : (traits){fmin(a, b), fmax(a, b), 0, false, false};
}

/* A clip gives its bounds, unless what it clips lay within them already. */
static traits clipped(traits x, double low, double high) {
    if (x.low >= low && x.high <= high)
        return between(x.low, x.high);
    return between(isfinite(low) ? low : x.low, isfinite(high) ? high : x.high);
}

static traits bounds_of_function(fg_function function, traits x, traits y) {
    bool commutes = function.kind == FG_FUNCTION_ADD || function.kind == FG_FUNCTION_MUL ||
                    function.kind == FG_FUNCTION_MAX || function.kind == FG_FUNCTION_MIN;
    if (commutes && x.is_number)
        return y.is_number ? unknown : bounds_of_function(function, y, x);
    switch (function.kind) {
    case FG_FUNCTION_TANH:
    case FG_FUNCTION_SOFTSIGN:
    case FG_FUNCTION_SIN:
        return between(-1, 1);
    case FG_FUNCTION_SIGMOID:
    case FG_FUNCTION_HARD_SIGMOID:
        return between(0, 1);
    case FG_FUNCTION_CLIP:
        return clipped(x, function.a, function.b);
    case FG_FUNCTION_RELU:
        return clipped(x, 0, INFINITY);
    case FG_FUNCTION_MAX:
        return y.is_number ? clipped(x, y.low, INFINITY) : unknown;
    case FG_FUNCTION_MIN:
        return y.is_number ? clipped(x, -INFINITY, y.low) : unknown;
    case FG_FUNCTION_NEG:
        return between(-x.high, -x.low);
    case FG_FUNCTION_FLOOR:
    case FG_FUNCTION_TRUNCATE:
        return between(floor(x.low), floor(x.high));
    case FG_FUNCTION_ROUND:
        return between(rint(x.low), rint(x.high));
    case FG_FUNCTION_ADD:
        return y.is_number ? between(x.low + y.low, x.high + y.low) : unknown;
    case FG_FUNCTION_SUB:
        return x.is_number || y.is_number ? between(x.low - y.high, x.high - y.low) : unknown;
    case FG_FUNCTION_MUL:
        return y.is_number ? between(x.low * y.low, x.high * y.low) : unknown;
    case FG_FUNCTION_DIV:
        return y.is_number ? between(x.low / y.low, x.high / y.low) : unknown;
    default:
        return unknown;
    }
}

static bool is_epsilon(traits x) {
    return x.is_number && fabs(x.low) <= largest_epsilon;
}

static double degree_of_function(fg_function function, traits x, traits y) {
    switch (function.kind) {
    case FG_FUNCTION_ABS:
    case FG_FUNCTION_NEG:
        return x.degree;
    case FG_FUNCTION_CLIP:
        return fabsf(function.a) <= largest_epsilon && isinf(function.b) ? x.degree : NAN;
    case FG_FUNCTION_ADD:
    case FG_FUNCTION_SUB:
    case FG_FUNCTION_MAX:
        return is_epsilon(x) ? y.degree : is_epsilon(y) || x.degree == y.degree ? x.degree : NAN;
    case FG_FUNCTION_SQUARE:
        return 2 * x.degree;
    case FG_FUNCTION_SQRT:
        return x.degree / 2;
    case FG_FUNCTION_RSQRT:
        return -x.degree / 2;
    case FG_FUNCTION_RECIPROCAL:
        return -x.degree;
    case FG_FUNCTION_POW:
        return y.is_number ? x.degree * y.low : NAN;
    case FG_FUNCTION_MUL:
        return x.degree + y.degree;
    case FG_FUNCTION_DIV:
        return x.degree - y.degree;
    default:
        return NAN;
    }
}

static traits traits_of_node(const fg_builder *builder, const traits *values, const fg_node *node) {
    traits x = traits_of(builder, values, node, FG_OPERAND_A),
           y = traits_of(builder, values, node, FG_OPERAND_B);
    traits found = unknown;
    fg_function_kind kind = node->function.kind;
    if (node->op == FG_OP_ELEMENTWISE) {
        found = bounds_of_function(node->function, x, y);
        found.degree = degree_of_function(node->function, x, y);
        found.rounded = kind == FG_FUNCTION_FLOOR || kind == FG_FUNCTION_CEIL || kind == FG_FUNCTION_ROUND ||
                        kind == FG_FUNCTION_TRUNCATE;
    } else if (node->op == FG_OP_GATHER || node->op == FG_OP_RESIZE || node->op == FG_OP_MAX_POOL) {
        found = x;
    } else if (node->op ==
               FG_OP_CONCAT) { /* a constant part, such as an alpha channel, takes the other's bounds */
        bool first = !fg_value_is_constant(&builder->graph, node->operands[FG_OPERAND_A].value);
        bool second = !fg_value_is_constant(&builder->graph, node->operands[FG_OPERAND_B].value);
        found = first && second ? between(fmin(x.low, y.low), fmax(x.high, y.high)) : first ? x : y;
        found.degree = NAN;
    } else {
        found.degree = node->op == FG_OP_LATENT                              ? 1
                       : node->op == FG_OP_REDUCE && kind != FG_FUNCTION_MUL ? x.degree
                                                                             : NAN;
    }
    bool unscaled = node->op != FG_OP_LATENT;
    for (int slot = 0; slot < FG_OPERAND_COUNT; slot++) {
        traits operand = traits_of(builder, values, node, slot);
        unscaled &= operand.degree == 0;
        found.rounded |= operand.rounded && node->op != FG_OP_EMBEDDING && !fg_node_has_weights(node);
    }
    found.degree = unscaled ? 0 : found.degree;
    return found;
}

void fg_analyze_graph(fg_builder *builder, fg_model *model) {
    const fg_graph *graph = &builder->graph;
    traits *values = fg_builder_allocate(builder, (size_t)graph->value_count, sizeof *values);
    if (!values)
        return;
    for (const fg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        values[node->output] = traits_of_node(builder, values, node);
    traits image = values[graph->output];
    float low = (float)image.low, high = (float)image.high;
    model->range_is_known = low < high && isfinite(high - low) && isfinite(255 / (high - low));
    model->low = model->range_is_known ? low : -1;
    model->high = model->range_is_known ? high : 1;
    model->normalizes_latent = image.degree == 0;
    model->rounds_output = image.rounded;
    free(values);
}
