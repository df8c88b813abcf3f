#include "graph/passes/formula.h"

enum {
    MAX_PRODUCT_DEPTH = 6,
};

const fg_node *fg_view_formula(const fg_builder *builder, fg_view view) {
    const fg_node *node = fg_value_producer(&builder->graph, view.start.value);
    return node && node->op == FG_OP_ELEMENTWISE && fg_view_is_whole(&builder->graph, view) ? node : NULL;
}

const fg_node *fg_view_function(const fg_builder *builder, fg_view view, fg_function_kind kind) {
    const fg_node *node = fg_view_formula(builder, view);
    return node && node->function.kind == kind ? node : NULL;
}

bool fg_view_number(const fg_builder *builder, fg_view view, double *number) {
    if (!view.start.value || !fg_value_is_constant(&builder->graph, view.start.value) ||
        !fg_access_is_uniform(&view.access))
        return false;
    *number = fg_array_at(fg_builder_array(builder, view.start), 0);
    return true;
}

static bool multiplies(const fg_node *node) {
    fg_function_kind kind = node->function.kind;
    return node->op == FG_OP_ELEMENTWISE &&
           (kind == FG_FUNCTION_MUL || kind == FG_FUNCTION_DIV || kind == FG_FUNCTION_NEG);
}

bool fg_node_scales(const fg_builder *builder, const fg_node *node, fg_view *source, double *factor) {
    fg_view a = fg_view_of(node, FG_OPERAND_A), b = fg_view_of(node, FG_OPERAND_B);
    if (!multiplies(node))
        return false;
    *source = a;
    *factor = -1;
    if (node->function.kind == FG_FUNCTION_NEG)
        return true;
    if (fg_view_number(builder, b, factor)) {
        *factor = node->function.kind == FG_FUNCTION_DIV ? 1 / *factor : *factor;
        return true;
    }
    *source = b;
    return node->function.kind == FG_FUNCTION_MUL && fg_view_number(builder, a, factor);
}

static bool add_factors(const fg_builder *builder, const fg_node *node, bool divides, int depth,
                        fg_product *product);

static bool add_factor(const fg_builder *builder, fg_view view, bool divides, int depth,
                       fg_product *product) {
    double number = 0;
    if (fg_view_number(builder, view, &number)) {
        product->number *= divides ? 1 / number : number;
        return true;
    }
    const fg_node *node = fg_view_formula(builder, view);
    if (node && multiplies(node) && depth < MAX_PRODUCT_DEPTH &&
        (builder->graph.values[node->output].readers == 1 ||
         (fg_view_repeats(fg_view_of(node, FG_OPERAND_A)) &&
          fg_view_repeats(fg_view_of(node, FG_OPERAND_B)))))
        return add_factors(builder, node, divides, depth + 1, product);
    if (product->count == FG_MAX_PRODUCT_FACTORS)
        return false;
    product->factors[product->count].view = view;
    product->factors[product->count++].divides = divides;
    return true;
}

static bool add_factors(const fg_builder *builder, const fg_node *node, bool divides, int depth,
                        fg_product *product) {
    if (!add_factor(builder, fg_view_of(node, FG_OPERAND_A), divides, depth, product))
        return false;
    if (node->function.kind == FG_FUNCTION_NEG) {
        product->number = -product->number;
        return true;
    }
    return add_factor(builder, fg_view_of(node, FG_OPERAND_B),
                      divides != (node->function.kind == FG_FUNCTION_DIV), depth, product);
}

bool fg_node_product(const fg_builder *builder, const fg_node *node, fg_product *product) {
    *product = (fg_product){.number = 1};
    return multiplies(node) && add_factors(builder, node, false, 0, product);
}
