#include "import/analysis.h"

#include "graph/access.h"
#include "graph/resize_table.h"

#include <stdlib.h>

/* A constant up to this size is taken for an epsilon, which only keeps a divisor from being zero. */
static const double largest_epsilon = 1e-4;

typedef struct {
    double low, high; /* the bounds that an activation or a clip gave it, moved by the arithmetic since */
    double degree;    /* scaling the latent by s scales it by s to this power; NaN if by no power */
    bool is_number;   /* every element is the constant `low` */
    bool rounded;
    bool is_clipped; /* a clip gave the bounds, which may only guard against overflow */
} traits;

static const traits unknown = {.low = -INFINITY, .high = INFINITY};

static traits traits_of(const fg_builder *builder, const traits *values, const fg_node *node, int slot) {
    fg_operand operand = node->operands[slot];
    if (!fg_value_is_constant(&builder->graph, operand.value))
        return values[operand.value];
    if (!operand.value || node->op != FG_OP_ELEMENTWISE)
        return unknown;
    int64_t first, last;
    fg_access_bounds(&node->accesses[slot], &first, &last);
    fg_array array = fg_builder_array(builder, operand);
    double number = fg_array_at(array, first);
    for (int64_t i = first + 1; i <= last; i++)
        if (fg_array_at(array, i) != number)
            return unknown;
    return (traits){.low = number, .high = number, .is_number = true};
}

static traits between(double a, double b) {
    return isnan(a) || isnan(b) ? unknown : (traits){.low = fmin(a, b), .high = fmax(a, b)};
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

/* Whether the function's bounds come from a clip: its own, or one before it. */
static bool keeps_clip(fg_function_kind kind, traits x, traits y, traits found) {
    bool clips = kind == FG_FUNCTION_CLIP || kind == FG_FUNCTION_MAX || kind == FG_FUNCTION_MIN;
    traits input = x.is_number ? y : x;
    if (clips && (found.low != input.low || found.high != input.high))
        return true;
    bool saturates = kind == FG_FUNCTION_TANH || kind == FG_FUNCTION_SOFTSIGN || kind == FG_FUNCTION_SIN ||
                     kind == FG_FUNCTION_SIGMOID || kind == FG_FUNCTION_HARD_SIGMOID;
    return input.is_clipped && !saturates;
}

/* What a filter multiplies a flat image by along one axis, away from the borders. NaN if that changes from
 * one pixel to the next. */
static double gain_of_filter(const fg_resize_table *table) {
    double gains[2] = {0, 0};
    for (int i = 0; i < 2; i++) {
        for (int tap = 0; tap < FG_MAX(table->taps, 1); tap++) {
            fg_table_tap found = fg_resize_table_tap(table, (table->out - i) / 2, tap);
            gains[i] += found.position >= 0 ? found.weight : 0;
        }
    }
    if (fabs(gains[0] - gains[1]) > 1e-4 * fabs(gains[0]) || gains[0] == 0)
        return NAN;
    return fabs(gains[0] - 1) < 1e-4 ? 1 : gains[0];
}

static traits filtered(const fg_builder *builder, const fg_node *node, traits x) {
    fg_resize_table rows = fg_resize_table_of(builder, node, 0),
                    columns = fg_resize_table_of(builder, node, 1);
    double gain = gain_of_filter(&rows) * gain_of_filter(&columns);
    traits bounds = between(x.low * gain, x.high * gain);
    x.low = bounds.low;
    x.high = bounds.high;
    return x;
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
        found.is_clipped = keeps_clip(kind, x, y, found);
        found.rounded = kind == FG_FUNCTION_FLOOR || kind == FG_FUNCTION_CEIL || kind == FG_FUNCTION_ROUND ||
                        kind == FG_FUNCTION_TRUNCATE;
    } else if (node->op == FG_OP_RESIZE) {
        found = filtered(builder, node, x);
    } else if (node->op == FG_OP_GATHER || node->op == FG_OP_MAX_POOL) {
        found = x;
    } else if (node->op ==
               FG_OP_CONCAT) { /* a constant part, such as an alpha channel, takes the other's bounds */
        bool first = !fg_value_is_constant(&builder->graph, node->operands[FG_OPERAND_A].value);
        bool second = !fg_value_is_constant(&builder->graph, node->operands[FG_OPERAND_B].value);
        found = first && second ? between(fmin(x.low, y.low), fmax(x.high, y.high)) : first ? x : y;
        found.is_clipped = x.is_clipped || y.is_clipped;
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

/* Whether the bounds are those in which images are kept, to within a level or so. */
static bool is_usual_range(double low, double high) {
    static const double usual[][2] = {{-1, 1}, {0, 1}, {-0.5, 0.5}, {0, 255}};
    for (size_t i = 0; i < FG_LENGTH(usual); i++)
        if (fmax(fabs(low - usual[i][0]), fabs(high - usual[i][1])) <= (usual[i][1] - usual[i][0]) / 200)
            return true;
    return false;
}

/* Other bounds are a guess, for sample images to confirm. Where a clip gave them and they pass -1 or 1, they
 * are taken for a guard against overflow, as in StyleGAN3, and the guess is that for a model without bounds.
 */
static void set_range(traits image, fg_model *model) {
    float low = (float)image.low, high = (float)image.high;
    model->range_is_known = is_usual_range(low, high);
    bool is_guard = image.is_clipped && (low < -1 || high > 1);
    bool usable = low < high && isfinite(high - low) && isfinite(255 / (high - low)) && !is_guard;
    model->low = model->range_is_known || usable ? low : -1;
    model->high = model->range_is_known || usable ? high : 1;
}

void fg_analyze_graph(fg_builder *builder, fg_model *model) {
    const fg_graph *graph = &builder->graph;
    traits *values = fg_builder_allocate(builder, (size_t)graph->value_count, sizeof *values);
    if (!values)
        return;
    for (const fg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        values[node->output] = traits_of_node(builder, values, node);
    traits image = values[graph->output];
    set_range(image, model);
    model->normalizes_latent = image.degree == 0;
    model->rounds_output = image.rounded;
    free(values);
}
