/* Rows of finite numbers from a text or npy file, checked to the end and then read as needed. */
#ifndef FG_INPUT_TABLE_H
#define FG_INPUT_TABLE_H

#include "base/crc32.h"
#include "base/npy.h"

#define FG_MAX_TABLE_BYTES (UINT64_C(1) << 42)

typedef enum {
    FG_TABLE_LATENTS,
    FG_TABLE_LABELS, /* one value wide; there is no count line, and they may all stand on one line */
} fg_table_kind;

/* All zero is closed. */
typedef struct {
    fg_input input; /* the npy file, or a scratch file with a text's values */
    fg_npy array;
    uint64_t row_count;
    fg_checksum sum; /* of the rows as float32, so it does not depend on how they were saved */
    fg_error warning;
} fg_table;

/* Close the table afterwards, also on failure. */
fg_status fg_table_open(const char *path, fg_table_kind kind, size_t width, fg_table *table, fg_error *error);
void fg_table_close(fg_table *table);

static inline fg_status fg_table_read(const fg_table *table, uint64_t first, size_t count, float *values,
                                      fg_error *error) {
    return fg_npy_read_rows(&table->input, &table->array, first, count, values, error);
}

/* Fills all of the table but `sum`. */
fg_status fg_table_parse_text(const fg_input *input, fg_table_kind kind, size_t width, fg_table *table,
                              fg_error *error);

#endif
