/* Finds activations that were written as several elementwise nodes.
 *
 * GELU and SiLU are x (1 + gate(p(x))) / 2 and x gate(p(x)), for a polynomial p. Exporters bracket these in
 * many ways, so the pass multiplies the polynomials out and compares their coefficients. */
#include "graph/passes/formula.h"
#include "graph/passes/passes.h"

enum {
    COEFFICIENTS = 4, /* of 1, x, x^2 and x^3 */
    MAX_FORMULA_DEPTH = 8,
};

typedef struct {
    double at[COEFFICIENTS];
} polynomial;

/* Each is x outer(gate(inner(x))). */
static const struct {
    fg_function_kind activation, gate;
    polynomial outer, inner;
} gated_forms[] = {
    {FG_FUNCTION_SILU, FG_FUNCTION_SIGMOID, {{0, 1}}, {{0, 1}}},
    {FG_FUNCTION_GELU, FG_FUNCTION_ERF, {{0.5, 0.5}}, {{0, 0.70710678}}},
    {FG_FUNCTION_GELU_TANH, FG_FUNCTION_TANH, {{0.5, 0.5}}, {{0, 0.79788456, 0, 0.79788456 * 0.044715}}},
    /* A file in float16 has the same constants, rounded. */
    {FG_FUNCTION_GELU, FG_FUNCTION_ERF, {{0.5, 0.5}}, {{0, 1 / 1.4140625}}},
    {FG_FUNCTION_GELU_TANH, FG_FUNCTION_TANH, {{0.5, 0.5}}, {{0, 0.79785156, 0, 0.79785156 * 0.04470825}}},
};

static bool nearly_equal(polynomial a, polynomial b) {
    for (int i = 0; i < COEFFICIENTS; i++)
        if (!(fabs(a.at[i] - b.at[i]) <= 1e-6 * fabs(b.at[i])))
            return false;
    return true;
}

/* A product whose degree is too high gets a coefficient of NaN, which equals nothing. */
static polynomial times(polynomial a, polynomial b) {
    polynomial product = {0};
    for (int i = 0; i < COEFFICIENTS; i++)
        for (int j = 0; j < COEFFICIENTS; j++)
            if (i + j < COEFFICIENTS)
                product.at[i + j] += a.at[i] * b.at[j];
            else if (a.at[i] * b.at[j] != 0)
                product.at[0] = NAN;
    return product;
}

/* The view as a polynomial in x. One that is none has a coefficient of NaN. */
static polynomial polynomial_of(const fg_builder *builder, fg_view view, fg_view x, int depth) {
    const polynomial none = {{NAN}};
    const fg_node *node = fg_view_formula(builder, view);
    double number = 0;
    if (fg_view_equal(view, x))
        return (polynomial){{0, 1}};
    if (fg_view_number(builder, view, &number))
        return (polynomial){{number}};
    if (!node || depth == MAX_FORMULA_DEPTH)
        return none;
    fg_view source, second = fg_view_of(node, FG_OPERAND_B);
    if (fg_node_scales(builder, node, &source, &number))
        return times(polynomial_of(builder, source, x, depth + 1), (polynomial){{number}});
    fg_function_kind kind = node->function.kind;
    polynomial a = polynomial_of(builder, fg_view_of(node, FG_OPERAND_A), x, depth + 1);
    if (kind == FG_FUNCTION_SQUARE)
        return times(a, a);
    if (kind == FG_FUNCTION_POW && fg_view_number(builder, second, &number) && number == 3)
        return times(a, times(a, a));
    if (kind != FG_FUNCTION_MUL && kind != FG_FUNCTION_ADD)
        return none;
    polynomial b = polynomial_of(builder, second, x, depth + 1);
    if (kind == FG_FUNCTION_MUL)
        return times(a, b);
    for (int i = 0; i < COEFFICIENTS; i++)
        a.at[i] += b.at[i];
    return a;
}

/* What lies behind any scales and shifts by numbers. */
static fg_view behind_numbers(const fg_builder *builder, fg_view view) {
    for (int depth = 0; depth < MAX_FORMULA_DEPTH; depth++) {
        const fg_node *node = fg_view_formula(builder, view);
        double number = 0;
        if (node && fg_view_number(builder, fg_view_of(node, FG_OPERAND_A), &number))
            view = fg_view_of(node, FG_OPERAND_B);
        else if (node && fg_view_number(builder, fg_view_of(node, FG_OPERAND_B), &number))
            view = fg_view_of(node, FG_OPERAND_A);
        else
            break;
    }
    return view;
}

/* The activation of x that `number` x `weight` is, or NONE. */
static fg_function_kind gated_activation(const fg_builder *builder, double number, fg_view x,
                                         fg_view weight) {
    fg_view gated = behind_numbers(builder, weight);
    for (size_t i = 0; i < FG_LENGTH(gated_forms); i++) {
        const fg_node *gate = fg_view_function(builder, gated, gated_forms[i].gate);
        if (gate &&
            nearly_equal(times(polynomial_of(builder, weight, gated, 0), (polynomial){{number}}),
                         gated_forms[i].outer) &&
            nearly_equal(polynomial_of(builder, fg_view_of(gate, FG_OPERAND_A), x, 0), gated_forms[i].inner))
            return gated_forms[i].activation;
    }
    return FG_FUNCTION_NONE;
}

static void replace_function(fg_builder *builder, int index, fg_function_kind kind, fg_view x) {
    fg_node node = fg_node_of(FG_OP_ELEMENTWISE, builder->graph.nodes[index].out);
    node.function.kind = kind;
    fg_node_read_view(&node, FG_OPERAND_A, x);
    fg_replace_node(builder, index, node);
}

void fg_match_activation(fg_builder *builder, int index) {
    fg_product product;
    if (!fg_node_product(builder, &builder->graph.nodes[index], &product) || product.count != 2 ||
        product.factors[0].divides || product.factors[1].divides)
        return;
    for (int i = 0; i < 2; i++) {
        fg_view x = product.factors[i].view;
        fg_function_kind kind = gated_activation(builder, product.number, x, product.factors[!i].view);
        if (kind != FG_FUNCTION_NONE) {
            replace_function(builder, index, kind, x);
            return;
        }
    }
}

/* A map times GELU or SiLU of another map is one function of both: GEGLU or SwiGLU. */
void fg_match_gated_activation(fg_builder *builder, int index) {
    static const fg_function_kind gated[][2] = {{FG_FUNCTION_GELU, FG_FUNCTION_GEGLU},
                                                {FG_FUNCTION_GELU_TANH, FG_FUNCTION_GEGLU_TANH},
                                                {FG_FUNCTION_SILU, FG_FUNCTION_SWIGLU}};
    fg_node node = builder->graph.nodes[index];
    if (node.op != FG_OP_ELEMENTWISE || node.function.kind != FG_FUNCTION_MUL)
        return;
    for (int slot = FG_OPERAND_A; slot <= FG_OPERAND_B; slot++)
        for (size_t i = 0; i < FG_LENGTH(gated); i++) {
            const fg_node *gate = fg_view_function(builder, fg_view_of(&node, slot), gated[i][0]);
            fg_view other = fg_view_of(&node, !slot);
            if (!gate || !fg_has_one_reader(builder, gate) || fg_view_repeats(other) ||
                fg_value_is_constant(&builder->graph, other.start.value))
                continue;
            node.function.kind = gated[i][1];
            fg_node_read_view(&node, FG_OPERAND_A, other);
            fg_node_read_view(&node, FG_OPERAND_B, fg_view_of(gate, FG_OPERAND_A));
            fg_replace_node(builder, index, node);
            return;
        }
}

/* 1 / sqrt(x) is one function. */
void fg_match_reciprocal_root(fg_builder *builder, int index) {
    const fg_node *node = &builder->graph.nodes[index];
    fg_function_kind kind = node->op == FG_OP_ELEMENTWISE ? node->function.kind : FG_FUNCTION_NONE;
    double number = 0;
    const fg_node *root = NULL;
    if (kind == FG_FUNCTION_RECIPROCAL)
        root = fg_view_function(builder, fg_view_of(node, FG_OPERAND_A), FG_FUNCTION_SQRT);
    if (kind == FG_FUNCTION_DIV && fg_view_number(builder, fg_view_of(node, FG_OPERAND_A), &number) &&
        number == 1)
        root = fg_view_function(builder, fg_view_of(node, FG_OPERAND_B), FG_FUNCTION_SQRT);
    if (root)
        replace_function(builder, index, FG_FUNCTION_RSQRT, fg_view_of(root, FG_OPERAND_A));
}
