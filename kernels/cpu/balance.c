#include "cpu/balance.h"

#include "cpu/simd.h"

enum {
    ROUNDS = 2,
    BLOCK_COLUMNS = 128,
    MOST_TINY_SHARE = 8, /* one weight in this many may be tiny */
};

static const float tiny = 1.0f / 64; /* one in 80 normally distributed weights is smaller */

static void set_scale(double squares, size_t count, float *scale, float *factor) {
    *scale = (float)sqrt(squares / (double)count);
    *factor = *scale > 0 ? 1 / *scale : 0;
}

static void balance_columns(const fg_balanced *m, size_t first, size_t count) {
    double squares[BLOCK_COLUMNS] = {0};
    for (size_t r = 0; r < m->rows; r++)
        for (size_t c = 0; c < count; c++) {
            double weight = m->weights[r * m->columns + first + c] * m->row_factors[r];
            squares[c] += weight * weight;
        }
    for (size_t c = 0; c < count; c++)
        set_scale(squares[c], m->rows, &m->column_scales[first + c], &m->column_factors[first + c]);
}

/* The partial sums are independent, so that they vectorise. */
static void balance_row(const fg_balanced *m, size_t r) {
    double squares[FG_LINE] = {0}, total = 0;
    for (size_t c = 0; c < m->columns; c += FG_LINE)
        for (size_t lane = 0; lane < FG_LINE; lane++) {
            double weight = m->weights[r * m->columns + c + lane] * m->column_factors[c + lane];
            squares[lane] += weight * weight;
        }
    for (size_t lane = 0; lane < FG_LINE; lane++)
        total += squares[lane];
    set_scale(total, m->columns, &m->row_scales[r], &m->row_factors[r]);
}

static bool is_ordinary(float scale) {
    return scale == 0 || (scale > 0x1p-40f && scale < 0x1p40f);
}

static inline unsigned is_tiny(const fg_balanced *m, size_t r, size_t c) {
    return fabsf(m->weights[r * m->columns + c]) < tiny * m->row_scales[r] * m->column_scales[c];
}

static bool row_is_even(const fg_balanced *m, size_t r) {
    unsigned count = 0;
    for (size_t c = 0; c < m->columns; c++)
        count += is_tiny(m, r, c);
    return is_ordinary(m->row_scales[r]) && count <= m->columns / MOST_TINY_SHARE;
}

static bool columns_are_even(const fg_balanced *m, size_t first, size_t count) {
    unsigned counts[BLOCK_COLUMNS] = {0};
    for (size_t r = 0; r < m->rows; r++)
        for (size_t c = 0; c < count; c++)
            counts[c] += is_tiny(m, r, first + c);
    bool even = true;
    for (size_t c = 0; c < count; c++)
        even &= is_ordinary(m->column_scales[first + c]) && counts[c] <= m->rows / MOST_TINY_SHARE;
    return even;
}

/* Columns and rows take turns, as in Sinkhorn's iteration. */
bool fg_balance(const fg_balanced *matrix, int threads) {
    size_t rows = matrix->rows, columns = matrix->columns;
    bool even = true;
    for (size_t r = 0; r < rows; r++)
        matrix->row_factors[r] = 1;
#pragma omp parallel num_threads(threads) reduction(&& : even)
    {
        for (int round = 0; round < ROUNDS; round++) {
#pragma omp for
            for (size_t first = 0; first < columns; first += BLOCK_COLUMNS)
                balance_columns(matrix, first, FG_MIN(columns - first, BLOCK_COLUMNS));
#pragma omp for
            for (size_t r = 0; r < rows; r++)
                balance_row(matrix, r);
        }
#pragma omp for nowait
        for (size_t first = 0; first < columns; first += BLOCK_COLUMNS)
            even = even && columns_are_even(matrix, first, FG_MIN(columns - first, BLOCK_COLUMNS));
#pragma omp for nowait
        for (size_t r = 0; r < rows; r++)
            even = even && row_is_even(matrix, r);
    }
    return even;
}
