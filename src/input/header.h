/* Finds the columns that a table's header names as the values. */
#ifndef FG_INPUT_HEADER_H
#define FG_INPUT_HEADER_H

#include "input/line.h"
#include "input/table.h"

typedef enum {
    FG_HEADER_NONE,      /* the line is a title or a row */
    FG_HEADER_UNCLEAR,   /* the line has a name for each column, but they do not say which are the values */
    FG_HEADER_REMAINING, /* without id, name and the like, just the right number of columns is left */
    FG_HEADER_NAMED,     /* by z0 to z99, 0 to 99, label or the input's name */
} fg_header_kind;

typedef struct {
    fg_header_kind kind;
    size_t *columns;     /* the column of each of a row's values; from malloc */
    bool is_numbers;     /* the names are plain numbers, so the line could also be a row */
    const char *problem; /* of an unclear header: what is wrong with the name in column `culprit` */
    size_t culprit;
} fg_header;

/* Free `columns` afterwards, also on failure. */
fg_status fg_header_match(const fg_line *line, const fg_table_spec *spec, fg_header *header, fg_error *error);

/* Whether a column of this name, such as id, seed, note or none, describes its row and holds no value. */
bool fg_header_names_index(const char *name);

#endif
