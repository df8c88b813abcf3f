/* An npy file is read in place, and may be overwritten while a job runs. Modification times are too coarse to
 * tell, and network file systems cache them, so every read is compared with checksums of the first one. */
#include "input/table.h"

#include "input/text.h"
#include "shared/portable.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    BLOCK_VALUES = 1 << 10, /* a block has the fewest rows that hold this many values */
    MAX_BLOCKS = 128,       /* read at once; fewer if the rows are longer than BLOCK_VALUES */
};

static size_t block_rows(const fg_table *table) {
    return (size_t)FG_CEIL_DIV(BLOCK_VALUES, fg_npy_width(&table->array));
}

/* The axes from `first` on that are longer than 1. */
static fg_npy_shape squeezed(fg_npy_shape shape, int first) {
    fg_npy_shape kept = {0};
    for (int axis = first; axis < shape.rank; axis++)
        if (shape.sizes[axis] != 1)
            kept.sizes[kept.rank++] = shape.sizes[axis];
    return kept;
}

/* Whether the axes from `first` on are one row. A latent's sides must be the model's, or else be flat. */
static bool holds_row(fg_npy_shape shape, int first, const fg_table_spec *spec) {
    fg_npy_shape found = squeezed(shape, first), sides = squeezed(spec->sides, 0);
    uint64_t size = 1;
    for (int axis = 0; axis < found.rank; axis++)
        size *= found.sizes[axis];
    return size == spec->width && (found.rank <= 1 || spec->kind == FG_TABLE_INPUT ||
                                   memcmp(found.sizes, sides.sizes, sizeof found.sizes) == 0);
}

static fg_status check_shape(fg_table *table, const fg_table_spec *spec, fg_error *error) {
    fg_npy_shape *shape = &table->array.shape;
    const char *name = table->input.name;
    size_t width = spec->width;
    if (spec->kind == FG_TABLE_LATENTS && !spec->integer && table->array.kind != 'f')
        return FG_FAIL(error, FG_BAD_INPUT, "%s: holds integers (expected float16, float32 or float64)",
                       name);
    if (!holds_row(*shape, 1, spec) && holds_row(*shape, 0, spec) && shape->rank < FG_NPY_MAX_RANK &&
        (shape->rank == 1 || shape->rank == spec->sides.rank)) {
        memmove(shape->sizes + 1, shape->sizes, (size_t)shape->rank++ * sizeof *shape->sizes);
        shape->sizes[0] = 1;
    }
    table->row_count = shape->sizes[0];
    if (holds_row(*shape, 1, spec))
        return FG_OK;
    char found[FG_NPY_SHAPE_TEXT], sides[FG_NPY_SHAPE_TEXT];
    fg_npy_shape_text(*shape, found);
    fg_npy_shape_text(spec->sides, sides);
    if (spec->kind == FG_TABLE_LABELS)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: has shape %s (expected (N,): one class each)", name, found);
    if (squeezed(spec->sides, 0).rank > 1)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: has shape %s (expected (N, %s or (N, %zu))", name, found,
                       sides + 1, width);
    return FG_FAIL(error, FG_BAD_INPUT, "%s: has shape %s (expected (N, %zu), (N, %zu, 1, 1) or (%zu,))",
                   name, found, width, width, width);
}

/* Blocks of consecutive rows. */
typedef struct {
    size_t width, block_capacity;
    uint64_t first_row;
    size_t row_count, block_count;
    float *values;
    uint32_t crcs[MAX_BLOCKS];
} blocks;

/* Makes room for as many of `row_count` rows, in whole blocks, as are read at once. */
static fg_status allocate_blocks(const fg_table *table, uint64_t row_count, blocks *read, fg_error *error) {
    size_t rows = block_rows(table), width = (size_t)fg_npy_width(&table->array);
    size_t fitting = (size_t)MAX_BLOCKS * BLOCK_VALUES / (rows * width);
    read->width = width;
    read->block_capacity = (size_t)FG_MAX(1, FG_MIN(FG_CEIL_DIV(row_count, rows), fitting));
    read->values = malloc(read->block_capacity * rows * width * sizeof(float));
    return read->values ? FG_OK : FG_FAIL(error, FG_FAILURE, "%s: out of memory", table->input.name);
}

/* Reads whole blocks from the one that holds row `first` on, as far as needed to reach `end`. */
static fg_status read_blocks(const fg_table *table, uint64_t first, uint64_t end, blocks *read,
                             fg_error *error) {
    size_t rows = block_rows(table);
    read->first_row = first - first % rows;
    read->block_count = (size_t)FG_MIN(FG_CEIL_DIV(end - read->first_row, rows), read->block_capacity);
    read->row_count = (size_t)FG_MIN(read->block_count * rows, table->row_count - read->first_row);
    FG_TRY(fg_npy_read_rows(&table->input, &table->array, read->first_row, read->row_count, read->values,
                            error));
    for (size_t i = 0; i < read->block_count; i++)
        read->crcs[i] = fg_crc32(0, read->values + i * rows * read->width,
                                 FG_MIN(rows, read->row_count - i * rows) * read->width * sizeof(float));
    return FG_OK;
}

static fg_status check_rows(fg_table *table, blocks *read, fg_error *error) {
    FG_TRY(fg_scratch_open(table->input.name, &table->block_crcs, error));
    for (uint64_t first = 0; first < table->row_count; first += read->row_count) {
        FG_TRY(read_blocks(table, first, table->row_count, read, error));
        size_t count = read->row_count * read->width;
        for (size_t i = 0; i < count; i++)
            if (!isfinite(read->values[i]))
                return FG_FAIL(error, FG_BAD_INPUT,
                               "%s: [%" PRIu64 ", %zu] is %s (expected a finite float32)", table->input.name,
                               first + i / read->width, i % read->width,
                               isnan(read->values[i]) ? "NaN" : "infinite");
        table->sum = fg_checksum_add(table->sum, read->values, count * sizeof(float));
        FG_TRY(
            fg_scratch_append(&table->block_crcs, read->crcs, read->block_count * sizeof(uint32_t), error));
    }
    return fg_input_check_unchanged(&table->input, error);
}

static fg_status open_text(fg_input *input, const fg_table_spec *spec, fg_table *table, fg_error *error) {
    FG_TRY(fg_text_convert_utf16(input, error));
    fg_status status = fg_table_parse_text(input, spec, table, error);
    FG_TRY(fg_input_check_unchanged(input, error)); /* which would also explain a failure to parse */
    return status;
}

fg_status fg_table_open(const char *path, const fg_table_spec *spec, fg_table *table, fg_error *error) {
    *table = (fg_table){0};
    FG_TRY(fg_input_open(path, FG_MAX_TABLE_BYTES, &table->input, error));
    FG_TRY(fg_array_file_open(&table->input, &table->array, error));
    if (table->array.shape.rank) {
        FG_TRY(check_shape(table, spec, error));
    } else {
        fg_input input = table->input;
        table->input = (fg_input){0};
        fg_status status = open_text(&input, spec, table, error);
        fg_input_close(&input);
        FG_TRY(status);
    }
    blocks read;
    FG_TRY(allocate_blocks(table, table->row_count, &read, error));
    fg_status status = check_rows(table, &read, error);
    free(read.values);
    return status;
}

static fg_status copy_rows(const fg_table *table, uint64_t first, uint64_t end, blocks *read, float *values,
                           fg_error *error) {
    while (first < end) {
        uint32_t checked[MAX_BLOCKS];
        fg_status status = read_blocks(table, first, end, read, error);
        if (status == FG_FAILURE)
            return status;
        size_t crc_bytes = read->block_count * sizeof *checked;
        FG_TRY(fg_input_read(&table->block_crcs, first / block_rows(table) * sizeof *checked, checked,
                             crc_bytes, error));
        if (status != FG_OK || memcmp(checked, read->crcs, crc_bytes) != 0)
            return FG_FAIL(error, FG_BAD_INPUT,
                           "%s: changed while the job was running: its rows near %" PRIu64
                           " are not those that were checked at the start",
                           table->input.name, first);
        size_t count = (size_t)(FG_MIN(end, read->first_row + read->row_count) - first);
        memcpy(values, read->values + (first - read->first_row) * read->width,
               count * read->width * sizeof *values);
        values += count * read->width;
        first += count;
    }
    return FG_OK;
}

fg_status fg_table_read(const fg_table *table, uint64_t first, size_t count, float *values, fg_error *error) {
    blocks read;
    FG_TRY(allocate_blocks(table, first % block_rows(table) + count, &read, error));
    fg_status status = copy_rows(table, first, first + count, &read, values, error);
    free(read.values);
    return status;
}

void fg_table_close(fg_table *table) {
    fg_input_close(&table->input);
    fg_input_close(&table->block_crcs);
}
