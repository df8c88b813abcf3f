#include "cli/compare_reader.h"

#include "base/allocate.h"
#include "graph/model.h"

#include <inttypes.h>
#include <stdlib.h>

static fg_status next_filled_cell(fg_result *result, fg_cell *cell, fg_error *error) {
    do
        FG_TRY(fg_cells_next(&result->cells, cell, error));
    while (cell->kind == FG_CELL_END_OF_LINE);
    return FG_OK;
}

static fg_status read_count(fg_result *result, fg_error *error) {
    fg_cell cell;
    fg_cells_open(&result->cells, &result->input, ' ');
    FG_TRY(next_filled_cell(result, &cell, error));
    if (cell.kind == FG_CELL_END_OF_FILE)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: is empty (expected a count and images)", result->input.name);
    if (cell.kind != FG_CELL_NUMBER || !cell.digits_only || cell.value < 1 || cell.text[0] == '-')
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64 ": found '%.40s' (expected the count of images)",
                       result->input.name, cell.line, cell.text);
    result->image_count = strtoull(cell.text, NULL, 10);
    return FG_OK;
}

/* Stores as many of the line's values as `image` holds, and counts them all. */
static fg_status read_line(fg_result *result, uint64_t *count, fg_error *error) {
    fg_cell cell;
    FG_TRY(next_filled_cell(result, &cell, error));
    if (cell.kind == FG_CELL_END_OF_FILE)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: is short: it ends after %" PRIu64 " images (expected %" PRIu64 ")",
                       result->input.name, result->images_read, result->image_count);
    for (*count = 0; cell.kind == FG_CELL_NUMBER; ++*count) {
        if (*count < result->image_size)
            result->image[*count] = cell.value;
        FG_TRY(fg_cells_next(&result->cells, &cell, error));
    }
    if (cell.kind != FG_CELL_END_OF_LINE)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64 ", value %" PRIu64 ": found '%.40s' (expected a number)",
                       result->input.name, cell.line, *count + 1, cell.text);
    if (result->image && *count != result->image_size)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64 ": is %s: found %" PRIu64 " values (expected %zu)",
                       result->input.name, cell.line, *count < result->image_size ? "short" : "long", *count,
                       result->image_size);
    return FG_OK;
}

/* Text holds no shape. A size that fits a square colour image is taken for one. */
static fg_status measure_text(fg_result *result, uint64_t *image_size, fg_error *error) {
    FG_TRY(fg_text_convert_utf16(&result->input, error));
    FG_TRY(read_count(result, error));
    FG_TRY(read_line(result, image_size, error));
    uint64_t side = (uint64_t)sqrt((double)*image_size / 3);
    if (side * side * 3 == *image_size) {
        result->width = side;
        result->channels = 3;
    }
    return read_count(result, error);
}

static fg_status measure_npy(fg_result *result, uint64_t *image_size, fg_error *error) {
    FG_TRY(fg_npy_read_header(&result->input, &result->array, error));
    if (result->array.kind != 'f')
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: holds integers (expected floats: generate it with --dtype float32)",
                       result->input.name);
    fg_npy_shape shape = result->array.shape;
    result->image_count = shape.sizes[0];
    *image_size = fg_npy_width(&result->array);
    if (shape.rank == 4) {
        result->width = shape.sizes[2];
        result->channels = shape.sizes[3];
    }
    return FG_OK;
}

fg_status fg_result_open(const char *path, fg_result *result, fg_error *error) {
    *result = (fg_result){0};
    FG_TRY(fg_input_open(path, UINT64_MAX, &result->input, error));
    result->is_npy = fg_npy_recognise(&result->input);
    uint64_t size = 0;
    FG_TRY(result->is_npy ? measure_npy(result, &size, error) : measure_text(result, &size, error));
    if (size == 0 || size > FG_MAX_MAP_SIZE)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: has images of %" PRIu64 " values (expected 1 to %d)",
                       result->input.name, size, FG_MAX_MAP_SIZE);
    result->image_size = (size_t)size;
    return FG_ALLOCATE(result->image, result->image_size, "an image", error);
}

fg_status fg_result_next(fg_result *result, fg_error *error) {
    if (result->is_npy)
        return fg_npy_read_rows(&result->input, &result->array, result->images_read++, 1, result->image,
                                error);
    uint64_t count;
    FG_TRY(read_line(result, &count, error));
    if (++result->images_read < result->image_count)
        return FG_OK;
    fg_cell cell;
    FG_TRY(next_filled_cell(result, &cell, error));
    if (cell.kind != FG_CELL_END_OF_FILE)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64 ": found '%.40s' (expected the end after %" PRIu64 " images)",
                       result->input.name, cell.line, cell.text, result->image_count);
    return FG_OK;
}

void fg_result_close(fg_result *result) {
    fg_input_close(&result->input);
    free(result->image);
    result->image = NULL;
}
