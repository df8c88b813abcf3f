#include "graph/array.h"

#include "graph/access.h"

#include <stdlib.h>

enum {
    BLOCK = 32, /* the side of the squares in which a transposed matrix is copied */
    MAX_INTERLEAVED = 64,
    PIECE = 1 << 16,         /* elements that a thread takes at a time */
    PARALLEL_SIZE = 1 << 19, /* elements from which a copy is worth starting threads for */
};

/* The last two digits of an access. */
typedef struct {
    ptrdiff_t rows, columns, row_stride, column_stride;
} matrix;

static inline void copy_element(fg_array from, ptrdiff_t source, fg_element_type type, void *to,
                                ptrdiff_t at) {
    if (type == FG_FLOAT32)
        ((float *)to)[at] = (float)fg_array_at(from, source);
    else if (type == FG_FLOAT64)
        ((double *)to)[at] = fg_array_at(from, source);
    else
        memcpy((uint16_t *)to + at, (const char *)from.data + 2 * source, 2);
}

/* Transposes up to BLOCK rows and columns of elements that keep their type. A column of the source is read
 * to its end before the next: columns that lie a power of two apart would push each other out of the cache.
 */
static inline __attribute__((always_inline)) void
transpose_block(const char *from, matrix m, ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t bytes, char *to) {
    char block[BLOCK][BLOCK * sizeof(float)];
    for (ptrdiff_t column = 0; column < columns; column++)
        for (ptrdiff_t row = 0; row < rows; row++)
            memcpy(block[row] + column * bytes,
                   from + (row * m.row_stride + column * m.column_stride) * bytes, (size_t)bytes);
    for (ptrdiff_t row = 0; row < rows; row++)
        if (columns == BLOCK) /* a copy of constant size takes a few instructions */
            memcpy(to + row * m.columns * bytes, block[row], (size_t)(BLOCK * bytes));
        else
            memcpy(to + row * m.columns * bytes, block[row], (size_t)(columns * bytes));
}

static void copy_block(fg_array from, matrix m, ptrdiff_t rows, ptrdiff_t columns, fg_element_type type,
                       void *to) {
    bool transposes = type == from.type && labs(m.row_stride) < labs(m.column_stride);
    if (transposes && type == FG_FLOAT32)
        transpose_block(from.data, m, rows, columns, sizeof(float), to);
    else if (transposes && fg_element_bytes(type) == sizeof(uint16_t))
        transpose_block(from.data, m, rows, columns, sizeof(uint16_t), to);
    else
        for (ptrdiff_t row = 0; row < rows; row++)
            for (ptrdiff_t column = 0; column < columns; column++)
                copy_element(from, row * m.row_stride + column * m.column_stride, type, to,
                             row * m.columns + column);
}

/* How many consecutive matrices share the source's cache lines, as those of a convolution's taps do. */
static ptrdiff_t count_interleaved(const fg_access *access, matrix m) {
    ptrdiff_t count = 1;
    for (int axis = access->rank - 3; axis >= 0 && abs(access->strides[axis]) < labs(m.row_stride); axis--)
        count *= access->sizes[axis];
    return count <= MAX_INTERLEAVED ? count : 1;
}

void fg_array_gather(fg_array from, const fg_access *access, fg_element_type type, void *to) {
    ptrdiff_t size = (ptrdiff_t)fg_access_size(access), bytes = (ptrdiff_t)fg_element_bytes(type);
    if (size == 0)
        return;
    if (type == from.type && fg_access_is_contiguous(access)) {
#pragma omp parallel for if (size >= PARALLEL_SIZE)
        for (ptrdiff_t first = 0; first < size; first += PIECE)
            memcpy((char *)to + first * bytes, fg_array_from(from, first).data,
                   (size_t)(FG_MIN(size - first, PIECE) * bytes));
        return;
    }
    int last = access->rank - 1;
    matrix m = {last > 0 ? access->sizes[last - 1] : 1, last >= 0 ? access->sizes[last] : 1,
                last > 0 ? access->strides[last - 1] : 0, last >= 0 ? access->strides[last] : 0};
    ptrdiff_t interleaved = count_interleaved(access, m), area = m.rows * m.columns;
#pragma omp parallel for collapse(3) if (size >= PARALLEL_SIZE)
    for (ptrdiff_t group = 0; group < size; group += interleaved * area)
        for (ptrdiff_t row = 0; row < m.rows; row += BLOCK)
            for (ptrdiff_t column = 0; column < m.columns; column += BLOCK)
                for (ptrdiff_t i = 0; i < interleaved; i++) {
                    ptrdiff_t first = group + i * area + row * m.columns + column;
                    copy_block(fg_array_from(from, fg_access_position(access, (unsigned)first)), m,
                               FG_MIN(m.rows - row, BLOCK), FG_MIN(m.columns - column, BLOCK), type,
                               (char *)to + first * bytes);
                }
}

void fg_array_widen(fg_array from, size_t count, float *to) {
    fg_access whole = fg_access_run((int64_t)count, 1);
    fg_array_gather(from, &whole, FG_FLOAT32, to);
}

/* NaN and infinity are the numbers whose exponent has all its bits set. A file's array may be unaligned. */
static inline bool exponents_are_finite(const char *data, size_t count, size_t bytes, uint32_t exponent) {
    int any = 0;
    for (size_t i = 0; i < count; i++) {
        uint16_t half = 0;
        uint32_t word = 0;
        if (bytes == sizeof half)
            memcpy(&half, data + i * bytes, sizeof half);
        else /* the exponent is in the last four bytes */
            memcpy(&word, data + (i + 1) * bytes - sizeof word, sizeof word);
        any |= ((half | word) & exponent) == exponent;
    }
    return !any;
}

static bool piece_is_finite(fg_array array, size_t count) {
    if (array.type == FG_FLOAT64)
        return exponents_are_finite(array.data, count, 8, 0x7ff00000);
    if (array.type == FG_FLOAT32)
        return exponents_are_finite(array.data, count, 4, 0x7f800000);
    return exponents_are_finite(array.data, count, 2, array.type == FG_FLOAT16 ? 0x7c00 : 0x7f80);
}

bool fg_array_is_finite(fg_array array, size_t count) {
    bool finite = true;
#pragma omp parallel for reduction(&& : finite) if (count >= PARALLEL_SIZE)
    for (size_t first = 0; first < count; first += PIECE)
        finite =
            piece_is_finite(fg_array_from(array, (ptrdiff_t)first), FG_MIN(count - first, PIECE)) && finite;
    return finite;
}
