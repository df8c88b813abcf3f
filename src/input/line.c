#include "input/line.h"

#include <stdlib.h>

enum {
    MAX_EXTRA_COLUMNS = 1 << 16,
};

fg_status fg_line_read(fg_cells *cells, size_t width, fg_line *line, fg_error *error) {
    *line = (fg_line){.cells = line->cells, .capacity = line->capacity};
    for (;;) {
        if (line->count == line->capacity) {
            fg_cell *larger = realloc(line->cells, (2 * line->capacity + 16) * sizeof *larger);
            if (!larger)
                return FG_FAIL(error, FG_FAILURE, "%s: out of memory", cells->text.input->name);
            line->cells = larger;
            line->capacity = 2 * line->capacity + 16;
        }
        fg_cell *cell = &line->cells[line->count];
        FG_TRY(fg_cells_next(cells, cell, error));
        if (cell->kind == FG_CELL_END_OF_FILE)
            return FG_OK;
        line->number = cell->line;
        if (cell->kind == FG_CELL_END_OF_LINE)
            return FG_OK;
        line->has_comment_mark |= cell->has_comment_mark;
        line->numbers += cell->kind == FG_CELL_NUMBER;
        line->count += line->count < width + MAX_EXTRA_COLUMNS;
        if (fg_cell_is_filled(cell)) {
            line->start = line->filled++ ? line->start : line->count - 1;
            line->end = line->count;
        }
    }
}
