/* Packs the right-hand matrix of an fg_gemm: panels of the family's `gemm_columns`, each [rows][columns]. The
 * last panel is as many vectors wide as it needs, and is filled up with zeros. */
#ifndef FG_CPU_GEMM_H
#define FG_CPU_GEMM_H

#include "cpu/simd.h"

enum {
    FG_GEMM_BLOCK_COLUMNS = 64, /* a whole number of panels in every family */
};

typedef struct {
    const float *values;
    size_t rows, columns;
    ptrdiff_t row_stride, column_stride;
} fg_matrix;

static inline size_t fg_gemm_packed_size(const fg_simd *simd, size_t rows, size_t columns) {
    return rows * FG_ROUND_UP(columns, simd->lanes);
}

static inline size_t fg_gemm_packed_position(const fg_simd *simd, size_t rows, size_t columns, size_t row,
                                             size_t column) {
    size_t first = column - column % simd->gemm_columns;
    return first * rows + row * FG_MIN(FG_ROUND_UP(columns - first, simd->lanes), simd->gemm_columns) +
           column - first;
}

void fg_gemm_pack(const fg_simd *simd, fg_matrix matrix, float *packed);

#endif
