#include "graph/array.h"

#include "graph/access.h"

enum {
    BLOCK = 32,              /* the side of the squares in which a transposed matrix is copied */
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

/* Up to BLOCK rows of a matrix. Square blocks use each cache line of a transposed source to its end. */
static void copy_rows(fg_array from, matrix m, ptrdiff_t rows, fg_element_type type, void *to) {
    for (ptrdiff_t first = 0; first < m.columns; first += BLOCK)
        for (ptrdiff_t row = 0; row < rows; row++)
            for (ptrdiff_t column = first; column < FG_MIN(first + BLOCK, m.columns); column++)
                copy_element(from, row * m.row_stride + column * m.column_stride, type, to,
                             row * m.columns + column);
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
    ptrdiff_t blocks = FG_CEIL_DIV(m.rows, BLOCK), count = size / (m.rows * m.columns) * blocks;
#pragma omp parallel for if (size >= PARALLEL_SIZE)
    for (ptrdiff_t i = 0; i < count; i++) {
        ptrdiff_t row = i % blocks * BLOCK, first = (i / blocks * m.rows + row) * m.columns;
        copy_rows(fg_array_from(from, fg_access_position(access, (unsigned)first)), m,
                  FG_MIN(m.rows - row, BLOCK), type, (char *)to + first * bytes);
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
