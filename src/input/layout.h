/* Reads the top of a text table: its separator, and the titles, count and header above its first row. */
#ifndef FG_INPUT_LAYOUT_H
#define FG_INPUT_LAYOUT_H

#include "input/header.h"

/* A line number of 0 means that there is no such line. */
typedef struct {
    char separator;
    uint64_t title_line; /* the last one */
    fg_cell count;       /* a number by itself above the rows: their count, or the top of a single column */
    fg_line names;       /* the header's line */
    fg_header header;
    fg_line first_row;          /* without a comment mark */
    bool starts_with_numbering; /* the first row could also be a header 0, 1, 2 */
} fg_layout;

/* Free the layout afterwards, also on failure. */
fg_status fg_layout_read(const fg_input *text, const fg_table_spec *spec, fg_layout *layout, fg_error *error);
void fg_layout_free(fg_layout *layout);

#endif
