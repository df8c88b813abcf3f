/* What the Strassen kernel and the packing of its weights agree on.
 *
 * Each matrix has 2 x 2 outer blocks, and each of those 2 x 2 inner blocks; both are numbered row by row. The
 * seven products of outer blocks are cut into stages, and a stage makes seven products of inner blocks. */
#ifndef FG_CPU_STRASSEN_STAGES_H
#define FG_CPU_STRASSEN_STAGES_H

#include "cpu/gemm.h"

enum {
    SIDE = 4, /* inner blocks along a matrix's side, which are also those in an outer block */
    PRODUCTS = FG_STRASSEN_PRODUCTS,
    STAGE_COLUMNS = FG_GEMM_BLOCK_COLUMNS,
    MAX_STAGE_DEPTH = 192, /* at 96, adding the stages' results made wide layers 5% slower */
};

/* An outer block as a term of a sum. The sign 0 stands for no term. */
typedef struct {
    size_t block;
    float sign;
} term;

/* (a0 + a1)(b0 + b1) is added to c0 and c1. In this order, a block of C is complete soon after it is begun.
 */
static const struct {
    term a[2], b[2], c[2];
} outer_products[PRODUCTS] = {
    {{{2, 1}, {0, -1}}, {{0, 1}, {1, 1}}, {{3, 1}, {3, 0}}},
    {{{2, 1}, {3, 1}}, {{0, 1}, {0, 0}}, {{2, 1}, {3, -1}}},
    {{{3, 1}, {3, 0}}, {{2, 1}, {0, -1}}, {{0, 1}, {2, 1}}},
    {{{0, 1}, {3, 1}}, {{0, 1}, {3, 1}}, {{0, 1}, {3, 1}}},
    {{{0, 1}, {0, 0}}, {{1, 1}, {3, -1}}, {{1, 1}, {3, 1}}},
    {{{0, 1}, {1, 1}}, {{3, 1}, {3, 0}}, {{0, -1}, {1, 1}}},
    {{{1, 1}, {3, -1}}, {{2, 1}, {3, 1}}, {{0, 1}, {0, 0}}},
};

/* Where an inner block of an outer block lies among the 4 x 4. */
static inline size_t block_row(size_t outer, size_t inner) {
    return outer / 2 * 2 + inner / 2;
}

static inline size_t block_column(size_t outer, size_t inner) {
    return outer % 2 * 2 + inner % 2;
}

/* Of an inner block of the weights. */
typedef struct {
    size_t depth, columns; /* a quarter of the channels in and out */
    size_t stage_depth;
} block_size;

static inline block_size block_size_of(const fg_conv *conv) {
    size_t depth = (size_t)conv->in.channels / SIDE, stages = FG_CEIL_DIV(depth, MAX_STAGE_DEPTH);
    return (block_size){depth, (size_t)conv->out.channels / SIDE,
                        FG_ROUND_UP(FG_CEIL_DIV(depth, stages), FG_LINE)};
}

typedef struct {
    size_t product, first_k, depth, first_column, columns;
} stage;

static inline stage stage_at(block_size size, size_t product, size_t first_k, size_t first_column) {
    return (stage){product, first_k, FG_MIN(size.depth - first_k, size.stage_depth), first_column,
                   FG_MIN(size.columns - first_column, STAGE_COLUMNS)};
}

/* The packed array, as offsets. It starts with a line whose first float is 1, or 0 if the direct kernel's
 * weights follow instead of all this. The scales and factors are those of cpu/balance.h. */
typedef struct {
    size_t row_scales, column_scales, row_factors, column_factors, weights;
} packed_layout;

static inline packed_layout lay_out_packed(block_size size) {
    size_t rows = SIDE * size.depth, both = rows + SIDE * size.columns;
    return (packed_layout){FG_LINE, FG_LINE + rows, FG_LINE + both, FG_LINE + both + rows,
                           FG_LINE + 2 * both};
}

/* The weights lie in the order of their use. Each inner product of a stage has a matrix for fg_gemm. */
static inline size_t stage_weights(block_size size, stage at) {
    return lay_out_packed(size).weights +
           PRODUCTS * ((at.product * size.depth + at.first_k) * size.columns + at.first_column * at.depth);
}

#endif
