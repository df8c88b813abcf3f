/* Finds the columns that a table's header names as the values. */
#ifndef FG_INPUT_HEADER_H
#define FG_INPUT_HEADER_H

#include "input/cells.h"
#include "input/table.h"

#define FG_UNUSED_COLUMN SIZE_MAX

/* A line's cells, the empty ones included. */
typedef struct {
    fg_cell *cells;
    size_t count, capacity;
    size_t filled_count; /* cells that are not empty */
    size_t filled_end;   /* the column after the last of those */
} fg_line;

typedef enum {
    FG_HEADER_SAYS_NOTHING,
    FG_HEADER_LEAVES_TOO_FEW, /* without the columns that identify rows, too few are left */
    FG_HEADER_LEAVES_VALUES,  /* without those, just the right number is left */
    FG_HEADER_NAMES_VALUES,   /* as z0 to z99 or label do */
    FG_HEADER_NAMES_SEVERAL,  /* more than one set of names would fit */
} fg_header_match;

typedef struct {
    fg_header_match match;
    size_t *places;                 /* for each column, its place in a row or FG_UNUSED_COLUMN; from malloc */
    size_t first, last;             /* the columns of a row's first and last value */
    size_t other;                   /* a column that identifies rows, or the first of a second set of names */
    size_t numbered_count;          /* the most names that share a pattern */
    bool reordered, counts_columns; /* the second: its names are the numbers from 0 or 1 on */
} fg_columns;

/* Free `places` afterwards, also on failure. */
fg_status fg_header_choose_columns(const fg_line *header, const fg_table_spec *spec, fg_columns *columns,
                                   fg_error *error);

/* Whether a column of this name, such as id, seed or note, describes its row rather than holding a value. */
bool fg_header_names_index(const char *name);

#endif
