/* NumPy's .npy files: writing the header, and reading any array of numbers as rows of float32. */
#ifndef FG_BASE_NPY_H
#define FG_BASE_NPY_H

#include "base/files.h"

enum {
    FG_NPY_HEADER_BYTES = 128, /* of the files written here */
    FG_NPY_MAX_RANK = 8,
    FG_NPY_SHAPE_TEXT = 200,
};

typedef struct {
    int rank;
    uint64_t sizes[FG_NPY_MAX_RANK];
} fg_npy_shape;

/* Row i is element i of the first axis, in C order. */
typedef struct {
    fg_npy_shape shape;
    char kind; /* NumPy's: 'f', 'i', 'u' or 'b' */
    size_t item_bytes;
    bool big_endian, fortran_order;
    uint64_t offset; /* of the data */
} fg_npy;

/* `type` is NumPy's, as in "<f4". The shape has up to 4 axes. */
void fg_npy_write_header(const char *type, fg_npy_shape shape, char header[FG_NPY_HEADER_BYTES]);

/* "(10, 100)" */
void fg_npy_shape_text(fg_npy_shape shape, char text[FG_NPY_SHAPE_TEXT]);

/* Whether the file starts as an npy file does. */
bool fg_npy_recognise(const fg_input *input);

/* Also checks that the file holds all that its header claims. */
fg_status fg_npy_read_header(const fg_input *input, fg_npy *array, fg_error *error);

/* Values in a row. */
uint64_t fg_npy_width(const fg_npy *array);

fg_status fg_npy_read_rows(const fg_input *input, const fg_npy *array, uint64_t first, size_t count,
                           float *values, fg_error *error);

#endif
