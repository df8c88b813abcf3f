#include "input/layout.h"

#include "shared/portable.h"

#include <stdlib.h>
#include <string.h>

enum {
    SAMPLE_BYTES = 32 << 10,
    SAMPLE_BYTES_PER_VALUE = 128, /* so that the sample reaches past a header of any width */
    MAX_SHORT_ROW = 4,            /* so few values may well be 0, 1, 2, 3 by chance */
};

/* The separator that yields the most numbers at the start of the text. */
static fg_status detect_separator(const fg_input *text, size_t width, char *separator, fg_error *error) {
    static const char by_preference[] = "\t ;,|";
    fg_input sample = *text;
    sample.size = FG_MIN(text->size, SAMPLE_BYTES + SAMPLE_BYTES_PER_VALUE * (uint64_t)width);
    uint64_t best = 0;
    *separator = ' ';
    for (const char *candidate = by_preference; *candidate; candidate++) {
        fg_cells cells;
        fg_cell cell;
        uint64_t numbers = 0;
        fg_cells_open(&cells, &sample, *candidate);
        do {
            FG_TRY(fg_cells_next(&cells, &cell, error));
            numbers += cell.kind == FG_CELL_NUMBER;
        } while (cell.kind != FG_CELL_END_OF_FILE);
        if (numbers > best) {
            best = numbers;
            *separator = *candidate;
        }
    }
    return FG_OK;
}

static bool means_missing(const char *text) {
    return fg_is_spreadsheet_error(text) || !text[strspn(text, "?.")] ||
           fg_is_one_of(text, strlen(text), "na,n/a,n.a.,<na>,null,nil,none,missing,undefined,\\n,-,--");
}

/* Whether the line is a row, perhaps one whose values are missing or mistyped. */
static bool is_row(const fg_line *line, size_t width) {
    size_t missing = 0, repeats = 0;
    for (const fg_cell *cell = line->cells; cell < line->cells + line->end; cell++) {
        missing += cell->kind == FG_CELL_TEXT && means_missing(cell->text);
        repeats += strcmp(cell->text, line->cells[line->end - 1].text) == 0;
    }
    return line->cells[line->start].kind == FG_CELL_NUMBER || 2 * line->numbers >= width ||
           (missing + line->numbers >= width && line->filled <= width + 1) || (width > 1 && repeats >= width);
}

/* Leaves the names of a header that numpy.savetxt wrote as a comment. */
static void remove_comment_mark(fg_line *line, char separator) {
    char *text = line->cells[0].text;
    size_t mark = strspn(text, "#%/ \t");
    memmove(text, text + mark, strlen(text + mark) + 1);
    if (!text[0] && separator == ' ') {
        memmove(line->cells, line->cells + 1, --line->count * sizeof *line->cells);
        line->end--;
        line->filled--;
    }
}

/* Whether the line is a header, and a better one than the layout has so far. */
static bool is_new_header(const fg_layout *layout, const fg_line *line, const fg_header *header,
                          size_t width) {
    bool has_header = layout->names.number && !layout->names.has_comment_mark;
    if (line->has_comment_mark)
        return header->kind == FG_HEADER_NAMED && !line->numbers && !has_header;
    if (header->is_numbers)
        return !has_header && (width > MAX_SHORT_ROW || fg_header_names_index(line->cells[0].text));
    if (!header->kind || (header->kind != FG_HEADER_NAMED && is_row(line, width)))
        return false;
    return !has_header || line->filled > layout->names.filled ||
           (header->kind == FG_HEADER_NAMED && layout->header.kind != FG_HEADER_NAMED) ||
           (width == 1 && header->kind == FG_HEADER_NAMED);
}

static fg_status read_top(fg_cells *cells, const fg_table_spec *spec, fg_layout *layout, fg_error *error) {
    fg_line *line = &layout->first_row;
    for (;;) {
        FG_TRY(fg_line_read(cells, spec->width, line, error));
        if (!line->number)
            return FG_OK;
        if (!line->filled)
            continue;
        if (line->has_comment_mark)
            remove_comment_mark(line, layout->separator);
        fg_header header;
        fg_status status = fg_header_match(line, spec, &header, error);
        if (status == FG_OK && is_new_header(layout, line, &header, spec->width)) {
            fg_line spare = layout->names;
            free(layout->header.columns);
            layout->header = header;
            layout->names = *line;
            *line = spare;
            continue;
        }
        layout->starts_with_numbering = header.is_numbers && line->cells[0].digits_only;
        for (size_t i = 0; header.is_numbers && i < spec->width; i++)
            layout->starts_with_numbering &= header.columns[i] == i;
        free(header.columns);
        FG_TRY(status);
        bool under_header = layout->names.number && !layout->names.has_comment_mark;
        if (line->has_comment_mark)
            continue;
        if (line->filled == 1 && line->numbers == 1 && spec->width > 1 && !layout->count.line &&
            !(under_header && line->count > 1))
            layout->count = line->cells[line->start];
        else if (is_row(line, spec->width))
            return FG_OK;
        else
            layout->title_line = line->number;
    }
}

fg_status fg_layout_read(const fg_input *text, const fg_table_spec *spec, fg_layout *layout,
                         fg_error *error) {
    *layout = (fg_layout){0};
    FG_TRY(detect_separator(text, spec->width, &layout->separator, error));
    fg_cells cells;
    fg_cells_open(&cells, text, layout->separator);
    FG_TRY(read_top(&cells, spec, layout, error));
    fg_line *names = &layout->names;
    if (names->has_comment_mark && names->end != layout->first_row.end)
        names->number = 0; /* the comment does not line up with the rows, so it is prose */
    if (names->number && layout->header.kind == FG_HEADER_UNCLEAR)
        return FG_LINE_FAIL(error, text->name, names->number,
                            ": '%.40s' %s (expected %zu column%s of values, named %s)",
                            names->cells[layout->header.culprit].text, layout->header.problem, spec->width,
                            spec->width == 1 ? "" : "s",
                            spec->kind == FG_TABLE_LABELS ? "'label'"
                            : spec->name                  ? "alike or after the input"
                                                          : "z0, z1 and so on");
    return FG_OK;
}

void fg_layout_free(fg_layout *layout) {
    free(layout->names.cells);
    free(layout->header.columns);
    free(layout->first_row.cells);
}
