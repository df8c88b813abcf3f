/* Packs the Strassen kernel's weights. */
#include "cpu/balance.h"
#include "cpu/conv_direct.h"
#include "cpu/strassen.h"
#include "cpu/strassen_stages.h"

#include <string.h>

enum {
    MIN_PANEL_COLUMNS = 8, /* of fg_gemm, in any family */
};

size_t fg_strassen_packed_size(const fg_conv *conv) {
    return stage_weights(block_size_of(conv), (stage){.product = PRODUCTS});
}

/* Adds row `k` of each inner block of an outer block of the balanced weights to `b`. */
static void add_term(const fg_balanced *matrix, stage at, size_t k, term outer,
                     float b[SIDE][STAGE_COLUMNS]) {
    for (size_t inner = 0; inner < SIDE; inner++) {
        size_t row = block_row(outer.block, inner) * (matrix->rows / SIDE) + at.first_k + k;
        size_t column = block_column(outer.block, inner) * (matrix->columns / SIDE) + at.first_column;
        const float *weights = matrix->weights + row * matrix->columns + column;
        float factor = outer.sign * matrix->row_factors[row];
        for (size_t c = 0; c < at.columns; c++)
            b[inner][c] += weights[c] * matrix->column_factors[column + c] * factor;
    }
}

static void pack_stage(const fg_simd *simd, const fg_balanced *matrix, stage at, float *packed) {
    const term *terms = outer_products[at.product].b;
    for (size_t k = 0; k < at.depth; k++) {
        float b[SIDE][STAGE_COLUMNS] = {{0}}, rows[PRODUCTS][STAGE_COLUMNS];
        for (size_t t = 0; t < 2 && terms[t].sign != 0; t++)
            add_term(matrix, at, k, terms[t], b);
        for (size_t c = 0; c < STAGE_COLUMNS; c++) {
            float b11 = b[0][c], b12 = b[1][c], b21 = b[2][c], b22 = b[3][c];
            const float sums[PRODUCTS] = {b11 + b22, b11, b12 - b22, b21 - b11, b22, b11 + b12, b21 + b22};
            for (size_t p = 0; p < PRODUCTS; p++)
                rows[p][c] = sums[p];
        }
        for (size_t c = 0; c < at.columns; c += MIN_PANEL_COLUMNS) {
            float *to = packed + fg_gemm_packed_position(simd, at.depth, at.columns, k, c);
            for (size_t p = 0; p < PRODUCTS; p++)
                memcpy(to + p * at.depth * at.columns, rows[p] + c, MIN_PANEL_COLUMNS * sizeof *to);
        }
    }
}

void fg_strassen_pack(const fg_simd *simd, const fg_conv *conv, const float *weights, float *packed,
                      int threads) {
    block_size size = block_size_of(conv);
    packed_layout at = lay_out_packed(size);
    fg_balanced matrix = {weights,
                          SIDE * size.depth,
                          SIDE * size.columns,
                          packed + at.row_scales,
                          packed + at.row_factors,
                          packed + at.column_scales,
                          packed + at.column_factors};
    packed[0] = fg_balance(&matrix, threads);
    if (!fg_strassen_is_used(packed)) {
        fg_direct_pack(simd, conv, weights, packed + FG_LINE);
        return;
    }
#pragma omp parallel for collapse(3) num_threads(threads)
    for (size_t k = 0; k < size.depth; k += size.stage_depth)
        for (size_t column = 0; column < size.columns; column += STAGE_COLUMNS)
            for (size_t product = 0; product < PRODUCTS; product++) {
                stage one = stage_at(size, product, k, column);
                pack_stage(simd, &matrix, one, packed + stage_weights(size, one));
            }
}
