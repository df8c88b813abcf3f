/* One pass over a text's rows: it stores their numbers in order, and notes how they were laid out. What that
 * layout means is for table_text.c to decide. */
#ifndef FG_INPUT_TEXT_ROWS_H
#define FG_INPUT_TEXT_ROWS_H

#include "input/dialect.h"

/* A line with cells. */
typedef struct {
    uint64_t line;  /* 0: there is no such row */
    uint64_t width; /* its cells that are not empty */
    fg_cell first;  /* of those */
} fg_text_row;

/* Lines that were passed over. */
typedef struct {
    uint64_t count, first_line;
} fg_skipped;

typedef struct {
    uint64_t row_count, value_count, last_line;
    bool has_fractions;

    /* The first row, and the first that... */
    fg_text_row first;
    fg_text_row wrong_width;  /* is not as wide as expected */
    fg_text_row other_width;  /* is not as wide as the first row */
    fg_text_row with_gap;     /* has an empty cell inside, or starts in another column than the first row */
    fg_text_row with_name;    /* starts with text */
    fg_text_row no_index;     /* has one cell more than expected, which cannot be an index */
    fg_text_row named_total;  /* is called Total, Mean or the like */
    fg_text_row not_numbered; /* starts with a word or nothing where other rows have an index */

    uint64_t counted_rows;    /* that start 0, 1, 2, ... beside fractions */
    uint64_t numbered_rows;   /* that start with a number which may be an index */
    uint64_t unnumbered_rows; /* that are like `not_numbered` */
    fg_skipped empty_rows, commented_rows;
} fg_text_rows;

/* Appends the values to `values` as float32: those of the dialect's columns if it has chosen some, and
 * otherwise all numbers, or with `indexed` all but each row's first cell. */
fg_status fg_text_rows_read(const fg_input *text, const fg_table_spec *spec, const fg_dialect *dialect,
                            bool indexed, fg_input *values, fg_text_rows *rows, fg_error *error);

#endif
