/* Scales the rows and columns of a matrix of weights to one size, for an algorithm that adds them to each
 * other. */
#ifndef FG_CPU_BALANCE_H
#define FG_CPU_BALANCE_H

#include <stdbool.h>
#include <stddef.h>

/* Weight [r][c] is row_scales[r] * column_scales[c] times a balanced weight. A row or column of zeros has the
 * scale 0 and the factor 0; the other factors are the scales' inverses. */
typedef struct {
    const float *weights;
    size_t rows, columns; /* multiples of FG_LINE */
    float *row_scales, *row_factors, *column_scales, *column_factors;
} fg_balanced;

/* Fills in the scales and factors by which each row and each column gets a root mean square near 1. The
 * result does not depend on the threads. False if the balanced weights are still uneven: if a scale is
 * extreme, or a row or column has many weights far below its root mean square. */
bool fg_balance(const fg_balanced *matrix, int threads);

#endif
