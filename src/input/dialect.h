/* Reads the top of a text table: its separator, and the titles, header and count above its first row. */
#ifndef FG_INPUT_DIALECT_H
#define FG_INPUT_DIALECT_H

#include "input/header.h"

/* In the cells, line 0 means that there is none. */
typedef struct {
    char separator;
    uint64_t first_line; /* the rows start here */
    fg_cell count;       /* a number by itself above the rows: their count, or the top of a single column */
    fg_cell numbering;   /* the first cell of a header that numbers the columns */

    size_t *places; /* as in fg_columns, if the header chooses the columns; otherwise NULL */
    uint64_t header_line;
    size_t min_cells, max_cells; /* that a row under that header may have */
} fg_dialect;

/* Adds a note for what it skips. Free `places` afterwards, also on failure. */
fg_status fg_dialect_detect(const fg_input *text, const fg_table_spec *spec, fg_dialect *dialect,
                            fg_notes *notes, fg_error *error);

#endif
