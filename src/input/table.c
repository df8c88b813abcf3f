#include "input/table.h"

#include "shared/portable.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    SCAN_VALUES = 1 << 17,
};

/* One axis after the first has the width, and any others have size 1. */
static fg_status check_shape(fg_table *table, fg_table_kind kind, size_t width, fg_error *error) {
    fg_npy_shape *shape = &table->array.shape;
    if (kind == FG_TABLE_LATENTS && table->array.kind != 'f')
        return FG_FAIL(error, FG_BAD_INPUT, "%s: holds integers (expected float16, float32 or float64)",
                       table->input.name);
    if (shape->rank == 1 && shape->sizes[0] == width)
        *shape = (fg_npy_shape){2, {1, width}};
    uint64_t longest = 1;
    for (int axis = 1; axis < shape->rank; axis++)
        longest = FG_MAX(longest, shape->sizes[axis]);
    table->row_count = shape->sizes[0];
    if (longest == width && fg_npy_width(&table->array) == width)
        return FG_OK;
    char text[FG_NPY_SHAPE_TEXT];
    fg_npy_shape_text(*shape, text);
    if (kind == FG_TABLE_LABELS)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: has shape %s (expected (N,): one class each)",
                       table->input.name, text);
    return FG_FAIL(error, FG_BAD_INPUT, "%s: has shape %s (expected (N, %zu), (N, %zu, 1, 1) or (%zu,))",
                   table->input.name, text, width, width, width);
}

static fg_status scan_rows(fg_table *table, size_t width, float *values, size_t capacity, fg_error *error) {
    for (uint64_t first = 0; first < table->row_count; first += capacity) {
        size_t count = (size_t)FG_MIN(capacity, table->row_count - first);
        FG_TRY(fg_table_read(table, first, count, values, error));
        for (size_t i = 0; i < count * width; i++)
            if (!isfinite(values[i]))
                return FG_FAIL(error, FG_BAD_INPUT,
                               "%s: [%" PRIu64 ", %zu] is %s (expected a finite float32)", table->input.name,
                               first + i / width, i % width, isnan(values[i]) ? "NaN" : "infinite");
        table->sum = fg_checksum_add(table->sum, values, count * width * sizeof *values);
    }
    return FG_OK;
}

static fg_status scan(fg_table *table, size_t width, fg_error *error) {
    size_t capacity = FG_CEIL_DIV(SCAN_VALUES, width);
    float *values = malloc(capacity * width * sizeof *values);
    if (!values)
        return FG_FAIL(error, FG_FAILURE, "%s: out of memory", table->input.name);
    fg_status status = scan_rows(table, width, values, capacity, error);
    free(values);
    return status;
}

fg_status fg_table_open(const char *path, fg_table_kind kind, size_t width, fg_table *table,
                        fg_error *error) {
    *table = (fg_table){0};
    fg_input input;
    FG_TRY(fg_input_open(path, FG_MAX_TABLE_BYTES, &input, error));
    if (fg_npy_recognise(&input)) {
        table->input = input;
        FG_TRY(fg_npy_read_header(&input, &table->array, error));
        FG_TRY(check_shape(table, kind, width, error));
    } else {
        fg_status status = fg_table_parse_text(&input, kind, width, table, error);
        fg_input_close(&input);
        FG_TRY(status);
    }
    return scan(table, width, error);
}

void fg_table_close(fg_table *table) {
    fg_input_close(&table->input);
}
