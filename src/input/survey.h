/* One pass over a text: it skips titles and headers, stores every number in order, and notes how they were
 * laid out. What that layout means is for table_text.c to decide. */
#ifndef FG_INPUT_SURVEY_H
#define FG_INPUT_SURVEY_H

#include "input/cells.h"

/* A line with cells. Empty cells at its ends do not count. */
typedef struct {
    uint64_t line; /* 0: there is no such row */
    uint64_t width;
    fg_cell first;
} fg_row;

typedef struct {
    char separator;
    fg_row lone;                     /* a number by itself before all rows, stored too: perhaps a count */
    fg_row first;                    /* after that */
    fg_row misfit;                   /* the first that is not as wide as the one expected */
    fg_row odd;                      /* the first that is not as wide as `first` */
    fg_row worded;                   /* the first that starts with text */
    fg_row unnamed;                  /* the first with one cell more, which cannot be an index */
    fg_row gapped;                   /* the first with an empty cell inside */
    fg_row shuffled;                 /* a header whose names are not in the order of their numbers */
    uint64_t row_count, value_count; /* without `lone` */
    uint64_t numbered_rows;          /* that start 0, 1, 2, ... beside fractions */
    uint64_t last_line;
} fg_survey;

/* The separator that yields the most numbers at the start of the text. */
fg_status fg_survey_separator(const fg_input *text, size_t width, char *separator, fg_error *error);

/* Appends the numbers to `values` as float32; with `indexed`, not the first cell of each row. */
fg_status fg_survey_text(const fg_input *text, char separator, size_t width, bool indexed, fg_input *values,
                         fg_survey *survey, fg_error *error);

#endif
