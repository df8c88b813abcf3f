/* Splits text into cells and reads their numbers, whatever the locale.
 *
 * A cell may be quoted. Blanks and square brackets around it are dropped. A cell that starts with #, % or //
 * begins a comment, to the end of its line. */
#ifndef FG_INPUT_CELLS_H
#define FG_INPUT_CELLS_H

#include "input/characters.h"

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
    uint64_t line; /* from 1 */
    float value;
    char decimal_mark; /* '.', ',' or 0 */
    bool digits_only;
    char text[FG_CELL_BYTES];
} fg_cell;

typedef struct {
    fg_characters text;
    int separator; /* ' ' stands for any run of blanks */
    int next;      /* the first character not yet used */
    uint64_t line;
    bool in_line;
} fg_cells;

void fg_cells_open(fg_cells *cells, const fg_input *input, char separator);

/* Fails for a file that cannot be read or is not text. */
fg_status fg_cells_next(fg_cells *cells, fg_cell *cell, fg_error *error);

#endif
