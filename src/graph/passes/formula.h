/* Reads elementwise nodes as a formula, for the passes that look for a function which was written out. */
#ifndef FG_GRAPH_PASSES_FORMULA_H
#define FG_GRAPH_PASSES_FORMULA_H

#include "graph/view.h"

enum {
    FG_MAX_PRODUCT_FACTORS = 4,
};

/* The elementwise node whose whole output the view is, or NULL. */
const fg_node *fg_view_formula(const fg_builder *builder, fg_view view);

/* The elementwise node of this function whose whole output the view is, or NULL. */
const fg_node *fg_view_function(const fg_builder *builder, fg_view view, fg_function_kind kind);

/* Whether the view repeats one constant. */
bool fg_view_number(const fg_builder *builder, fg_view view, double *number);

/* Whether the node multiplies or divides by a number, or negates. It then makes `factor` times `source`. */
bool fg_node_scales(const fg_builder *builder, const fg_node *node, fg_view *source, double *factor);

/* `number` times each factor, or over it. */
typedef struct {
    double number;
    int count;
    struct {
        fg_view view;
        bool divides;
    } factors[FG_MAX_PRODUCT_FACTORS];
} fg_product;

/* The factors of a node that multiplies or divides, however they are bracketed. A map that something else
 * reads too counts as one factor. False for another node, or for too many factors. */
bool fg_node_product(const fg_builder *builder, const fg_node *node, fg_product *product);

#endif
