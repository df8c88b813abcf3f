/* A text table's lines, each as an array of cells. */
#ifndef FG_INPUT_LINE_H
#define FG_INPUT_LINE_H

#include "input/cells.h"

#include <inttypes.h>

/* All zero is empty. Free `cells` afterwards. */
typedef struct {
    uint64_t number; /* from 1; 0 at the end of the file */
    fg_cell *cells;  /* the empty ones included */
    size_t count, capacity;
    size_t start, end;      /* the first filled cell, and the column after the last */
    size_t filled, numbers; /* how many cells are so */
    bool has_comment_mark;
} fg_line;

/* Reads the next line. Cells far past a row's `width` are counted in `filled`, but not kept. */
fg_status fg_line_read(fg_cells *cells, size_t width, fg_line *line, fg_error *error);

/* `return FG_LINE_FAIL(error, file_name, line_number, ": found %d", ...);` */
#define FG_LINE_FAIL(error, name, line, format, ...)                                                         \
    FG_FAIL(error, FG_BAD_INPUT, "%s: line %" PRIu64 format, name, line, __VA_ARGS__)

#endif
