/* Finds layer norm and RMS norm among reductions and elementwise nodes.
 *
 * A row is a run of values that is normalised alone. The pass describes what has one value for each row as a
 * statistic of the rows, and then looks for these products, with any bracketing and optional weights w and b:
 *
 *     w (x - mean) / sqrt(variance + epsilon)        layer norm
 *     x r + b - mean r, r = w / sqrt(variance + epsilon)   the same, as TensorFlow writes it
 *     w x / sqrt(mean(x^2) + epsilon)                RMS norm */
#include "graph/passes/formula.h"
#include "graph/passes/passes.h"

#include <float.h>

enum {
    MAX_STATISTIC_DEPTH = 10,
    MAX_SUM_TERMS = 3,
};

typedef enum {
    NO_MOMENT,
    MEAN,
    SQUARED_MEAN,
    MEAN_SQUARE,
    VARIANCE,
} moment_kind;

/* (scale moment + epsilon)^power of each row of `source`, whose rows have `length` values. */
typedef struct {
    moment_kind moment;
    double scale, epsilon, power;
    fg_view source;
    int length;
} statistic;

/* A copy is the same as what it copies. */
static bool same_values(const fg_builder *builder, fg_view a, fg_view b) {
    fg_view views[2] = {a, b};
    for (int i = 0; i < 2; i++) {
        const fg_node *node = fg_value_producer(&builder->graph, views[i].start.value);
        if (node && node->op == FG_OP_GATHER && fg_view_is_whole(&builder->graph, views[i]))
            views[i] = fg_view_of(node, FG_OPERAND_A);
    }
    return fg_view_equal(views[0], views[1]);
}

static bool same_rows(const fg_builder *builder, const statistic *a, const statistic *b) {
    return a->length == b->length && same_values(builder, a->source, b->source);
}

static bool is_near(double found, double expected) {
    return fabs(found - expected) <= 2e-7 * fabs(expected);
}

/* Whether it is `scale` times the moment and no more. */
static bool is_plain(const statistic *found, moment_kind moment, double scale) {
    return found->moment == moment && is_near(found->scale, scale) && found->epsilon == 0 &&
           found->power == 1;
}

static statistic statistic_of(const fg_builder *builder, const fg_node *node, int depth);

static statistic whole_statistic(const fg_builder *builder, fg_view view, int depth) {
    const fg_node *node = fg_value_producer(&builder->graph, view.start.value);
    return fg_view_is_whole(&builder->graph, view) ? statistic_of(builder, node, depth + 1) : (statistic){0};
}

/* The statistic that a view repeats along each row. */
static statistic repeated_statistic(const fg_builder *builder, fg_view view, int depth) {
    statistic found = statistic_of(builder, fg_value_producer(&builder->graph, view.start.value), depth + 1);
    if (found.moment == NO_MOMENT)
        return found;
    fg_access expected = fg_access_run(builder->graph.values[view.start.value].size, 1);
    fg_access_append(&expected, found.length, 0);
    return view.start.offset == 0 && fg_access_equal(&view.access, &expected) ? found : (statistic){0};
}

/* Whether the view is x less the mean of each of its rows of `length` values. */
static bool is_centred(const fg_builder *builder, fg_view view, int length, int depth, fg_view *x) {
    const fg_node *node = fg_view_function(builder, view, FG_FUNCTION_SUB);
    if (!node)
        return false;
    statistic mean = repeated_statistic(builder, fg_view_of(node, FG_OPERAND_B), depth);
    if (!is_plain(&mean, MEAN, 1) || mean.length != length ||
        !same_values(builder, mean.source, fg_view_of(node, FG_OPERAND_A)))
        return false;
    *x = fg_view_of(node, FG_OPERAND_A);
    return true;
}

static statistic statistic_of_sum(const fg_builder *builder, const fg_node *sum, int depth) {
    statistic found = {MEAN, sum->run.length, 0, 1, fg_view_of(sum, FG_OPERAND_A), sum->run.length};
    const fg_node *square = fg_view_function(builder, found.source, FG_FUNCTION_SQUARE);
    if (square) {
        found.source = fg_view_of(square, FG_OPERAND_A);
        found.moment =
            is_centred(builder, found.source, found.length, depth, &found.source) ? VARIANCE : MEAN_SQUARE;
    }
    return found;
}

/* What a function makes of a statistic, if its other operand is `number`. */
static statistic transformed(statistic x, fg_function_kind kind, double number) {
    bool linear = x.power == 1;
    if (kind == FG_FUNCTION_MUL && linear) {
        x.scale *= number;
        x.epsilon *= number;
    } else if (kind == FG_FUNCTION_ADD && linear) {
        x.epsilon += number;
    } else if (kind == FG_FUNCTION_SQRT || kind == FG_FUNCTION_RSQRT) {
        x.power *= kind == FG_FUNCTION_SQRT ? 0.5 : -0.5;
    } else if (kind == FG_FUNCTION_RECIPROCAL || (kind == FG_FUNCTION_DIV && number == 1)) {
        x.power = -x.power;
    } else if (kind == FG_FUNCTION_SQUARE && is_plain(&x, MEAN, 1)) {
        x.moment = SQUARED_MEAN;
    } else if (!(kind == FG_FUNCTION_RELU || (kind == FG_FUNCTION_MAX && number == 0)) ||
               !is_plain(&x, VARIANCE, 1)) { /* Flax keeps its variance from falling below 0 */
        x.moment = NO_MOMENT;
    }
    return x;
}

static statistic statistic_of(const fg_builder *builder, const fg_node *node, int depth) {
    if (!node || depth > MAX_STATISTIC_DEPTH)
        return (statistic){0};
    if (node->op == FG_OP_REDUCE && node->function.kind == FG_FUNCTION_ADD)
        return statistic_of_sum(builder, node, depth);
    if (node->op != FG_OP_ELEMENTWISE)
        return (statistic){0};
    fg_view a = fg_view_of(node, FG_OPERAND_A), b = fg_view_of(node, FG_OPERAND_B), source;
    fg_function_kind kind = node->function.kind;
    double number = 0;
    if (fg_node_scales(builder, node, &source, &number))
        return transformed(whole_statistic(builder, source, depth), FG_FUNCTION_MUL, number);
    if (fg_view_number(builder, a, &number))
        return transformed(whole_statistic(builder, b, depth), kind, number);
    if (!b.start.value || fg_view_number(builder, b, &number))
        return transformed(whole_statistic(builder, a, depth), kind, number);
    statistic first = kind == FG_FUNCTION_SUB ? whole_statistic(builder, a, depth) : (statistic){0};
    if (!is_plain(&first, MEAN_SQUARE, 1))
        return (statistic){0};
    statistic second = whole_statistic(builder, b, depth);
    first.moment =
        is_plain(&second, SQUARED_MEAN, 1) && same_rows(builder, &first, &second) ? VARIANCE : NO_MOMENT;
    return first;
}

/* gain weights numerator / sqrt(moment + epsilon), where `spread` is the statistic under the root. */
typedef struct {
    statistic spread;
    fg_view numerator, weights;
    double gain, epsilon;
} quotient;

static bool find_quotient(const fg_builder *builder, const fg_node *node, quotient *found) {
    fg_product product;
    *found = (quotient){0};
    if (!node || !fg_node_product(builder, node, &product))
        return false;
    for (int i = 0; i < product.count; i++) {
        fg_view view = product.factors[i].view;
        statistic spread = repeated_statistic(builder, view, 0);
        fg_view *place =
            fg_value_is_constant(&builder->graph, view.start.value) ? &found->weights : &found->numerator;
        if (found->spread.moment == NO_MOMENT &&
            (spread.moment == VARIANCE || spread.moment == MEAN_SQUARE) &&
            spread.power == (product.factors[i].divides ? 0.5 : -0.5))
            found->spread = spread;
        else if (!place->start.value && !product.factors[i].divides)
            *place = view;
        else
            return false;
    }
    if (found->spread.moment == NO_MOMENT || !found->numerator.start.value)
        return false;
    found->gain = product.number / sqrt(found->spread.scale);
    found->gain = is_near(found->gain, 1) ? 1 : found->gain;
    found->epsilon = found->spread.epsilon / found->spread.scale;
    return fabs(found->gain) <= FLT_MAX && found->epsilon >= 0 && found->epsilon <= FLT_MAX;
}

/* The weights and the shift follow as nodes of their own, which later passes move into the epilogue. */
static void replace_by_norm(fg_builder *builder, int index, const quotient *found, fg_view x, fg_view shift) {
    fg_shape shape = builder->graph.nodes[index].out;
    int length = found->spread.length;
    if (shape.channels != length)
        shape = (fg_shape){1, (int)fg_shape_size(shape) / length, length};
    fg_node node = fg_node_of(FG_OP_LAYER_NORM, shape);
    node.operands[FG_OPERAND_A] = x.start;
    if (!fg_view_is_whole(&builder->graph, x)) {
        fg_node copy = fg_node_of(FG_OP_GATHER, shape);
        fg_node_read_view(&copy, FG_OPERAND_A, x);
        node.operands[FG_OPERAND_A] = (fg_operand){fg_builder_add_node(builder, copy), 0};
    }
    node.norm.epsilon = (float)found->epsilon;
    node.norm.is_rms = found->spread.moment == MEAN_SQUARE;
    node.epilogue.gain = (float)found->gain;
    if (found->weights.start.value)
        node = fg_followed_by(builder, node, FG_FUNCTION_MUL, found->weights);
    if (shift.start.value)
        node = fg_followed_by(builder, node, FG_FUNCTION_ADD, shift);
    fg_replace_node(builder, index, node);
}

static void match_quotient(fg_builder *builder, int index) {
    quotient found;
    if (!find_quotient(builder, &builder->graph.nodes[index], &found))
        return;
    fg_view x = found.numerator;
    if ((found.spread.moment == MEAN_SQUARE || is_centred(builder, x, found.spread.length, 0, &x)) &&
        same_values(builder, x, found.spread.source))
        replace_by_norm(builder, index, &found, x, (fg_view){0});
}

/* The terms of a sum of up to three, with their signs. Only the second term of the node may be a sum. */
static int list_terms(const fg_builder *builder, const fg_node *node, fg_view *terms, double *signs) {
    int count = 0;
    for (double sign = 1; node && count + 1 < MAX_SUM_TERMS; node = fg_view_formula(builder, terms[count])) {
        if (node->function.kind != FG_FUNCTION_ADD && node->function.kind != FG_FUNCTION_SUB)
            break;
        terms[count] = fg_view_of(node, FG_OPERAND_A);
        signs[count++] = sign;
        terms[count] = fg_view_of(node, FG_OPERAND_B);
        signs[count] = sign = node->function.kind == FG_FUNCTION_SUB ? -sign : sign;
    }
    return count ? count + 1 : 0;
}

/* TensorFlow's form, x r + (b - mean r). */
static void match_sum(fg_builder *builder, int index) {
    fg_view terms[MAX_SUM_TERMS], shift = {0};
    double signs[MAX_SUM_TERMS];
    int count = list_terms(builder, &builder->graph.nodes[index], terms, signs), means = 0;
    quotient scaled, other;
    if (count == 0 || !find_quotient(builder, fg_view_formula(builder, terms[0]), &scaled) ||
        scaled.spread.moment != VARIANCE || !same_values(builder, scaled.numerator, scaled.spread.source))
        return;
    for (int i = 1; i < count; i++) {
        if (fg_value_is_constant(&builder->graph, terms[i].start.value) && signs[i] > 0) {
            shift = terms[i];
            continue;
        }
        if (!find_quotient(builder, fg_view_formula(builder, terms[i]), &other))
            return;
        statistic mean = repeated_statistic(builder, other.numerator, 0);
        if (!is_plain(&mean, MEAN, -signs[i] * scaled.gain / other.gain) ||
            !same_rows(builder, &mean, &scaled.spread) ||
            !same_rows(builder, &other.spread, &scaled.spread) || other.spread.moment != VARIANCE ||
            other.epsilon != scaled.epsilon || !fg_view_equal(other.weights, scaled.weights))
            return;
        means++;
    }
    if (means == 1)
        replace_by_norm(builder, index, &scaled, scaled.numerator, shift);
}

void fg_match_layer_norm(fg_builder *builder, int index) {
    const fg_node *node = &builder->graph.nodes[index];
    if (node->op != FG_OP_ELEMENTWISE)
        return;
    if (node->function.kind == FG_FUNCTION_ADD || node->function.kind == FG_FUNCTION_SUB)
        match_sum(builder, index);
    else
        match_quotient(builder, index);
}
