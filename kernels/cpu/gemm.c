#include "cpu/gemm.h"

void fg_gemm_pack(const fg_simd *simd, fg_matrix matrix, float *restrict packed) {
    for (size_t first = 0; first < matrix.columns; first += simd->gemm_columns) {
        size_t columns = FG_MIN(matrix.columns - first, simd->gemm_columns);
        size_t width = FG_ROUND_UP(columns, simd->lanes);
        for (size_t row = 0; row < matrix.rows; row++, packed += width) {
            const float *from =
                matrix.values + (ptrdiff_t)row * matrix.row_stride + (ptrdiff_t)first * matrix.column_stride;
            for (size_t i = 0; i < columns; i++)
                packed[i] = from[(ptrdiff_t)i * matrix.column_stride];
            for (size_t i = columns; i < width; i++)
                packed[i] = 0;
        }
    }
}
