/* Splits text into cells and reads their numbers, whatever the locale.
 *
 * A cell may be quoted. Blanks and square brackets around it are dropped. A # after a blank, behind a cell
 * or a number, begins a comment that is dropped to the end of the line. */
#ifndef FG_INPUT_CELLS_H
#define FG_INPUT_CELLS_H

#include "input/text.h"

enum {
    FG_CELL_BYTES = 128, /* a longer cell is text */
};

typedef enum {
    FG_CELL_END_OF_FILE,
    FG_CELL_END_OF_LINE, /* the last line gets one too */
    FG_CELL_EMPTY,
    FG_CELL_TEXT,
    FG_CELL_NUMBER, /* NaN and infinity included */
} fg_cell_kind;

typedef struct {
    fg_cell_kind kind;
    uint64_t line;   /* from 1 */
    uint64_t column; /* from 0; empty cells count */
    float value;
    char decimal_mark; /* '.', ',' or 0 */
    bool digits_only, quoted;
    bool has_comment_mark; /* the cell is first in its line, and starts with #, % or // */
    char text[FG_CELL_BYTES];
} fg_cell;

typedef struct {
    fg_text text;
    int separator; /* ' ' stands for any run of blanks */
    int next;      /* the first character not yet used */
    uint64_t line, column;
    bool in_line, after_separator;
} fg_cells;

void fg_cells_open(fg_cells *cells, const fg_input *input, char separator);

/* Fails for a file that cannot be read or is not text. */
fg_status fg_cells_next(fg_cells *cells, fg_cell *cell, fg_error *error);

static inline bool fg_cell_is_filled(const fg_cell *cell) {
    return cell->kind == FG_CELL_TEXT || cell->kind == FG_CELL_NUMBER;
}

/* Whether it is #N/A, #DIV/0! or the like, which must not pass for a comment. */
bool fg_is_spreadsheet_error(const char *text);

/* Whether the word is in a list such as "sum,total", in any letter case. */
bool fg_is_one_of(const char *word, size_t length, const char *list);

#endif
