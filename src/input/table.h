/* Rows of finite numbers from text or from a file of one array, checked to the end and then read as needed.
 */
#ifndef FG_INPUT_TABLE_H
#define FG_INPUT_TABLE_H

#include "base/crc32.h"
#include "input/array_file.h"

typedef enum {
    FG_TABLE_LATENTS,
    FG_TABLE_LABELS, /* one value wide; there is no count line, and they may all stand on one line */
    FG_TABLE_INPUT,  /* the values of one of the model's named inputs */
} fg_table_kind;

/* What the file has to hold. */
typedef struct {
    fg_table_kind kind;
    size_t width;       /* values in a row */
    bool integer;       /* the latent is whole numbers, such as codes */
    const char *name;   /* of the named input */
    fg_npy_shape sides; /* of a latent that is a map rather than a vector; otherwise rank 0 */
} fg_table_spec;

/* All zero is closed. */
typedef struct {
    fg_input input; /* the npy file, or a scratch file with a text's values */
    fg_npy array;
    uint64_t row_count;
    fg_checksum sum;     /* of the rows as float32, so it does not depend on how they were saved */
    fg_input block_crcs; /* a scratch file with a CRC-32 for each block of rows, as they were checked */
    bool may_start_with_header; /* the first number of a text's only column could be a count or a name */
} fg_table;

/* Close the table afterwards, also on failure. */
fg_status fg_table_open(const char *path, const fg_table_spec *spec, fg_table *table, fg_error *error);
void fg_table_close(fg_table *table);

/* Fails if the file no longer holds the rows that were checked. Several threads may call it at once. */
fg_status fg_table_read(const fg_table *table, uint64_t first, size_t count, float *values, fg_error *error);

/* Stores the text's values in a scratch file, and sets all of the table but its checksums. */
fg_status fg_table_parse_text(const fg_input *input, const fg_table_spec *spec, fg_table *table,
                              fg_error *error);

#endif
