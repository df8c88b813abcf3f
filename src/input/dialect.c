#include "input/dialect.h"

#include "shared/portable.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    SAMPLE_BYTES = 32 << 10,
    SAMPLE_BYTES_PER_VALUE = 128, /* so that the sample reaches past a header of any width */
    MAX_EXTRA_COLUMNS = 1 << 16,
    MAX_NOTED_TITLES = 3, /* further ones share a note */
    MAX_SHORT_ROW = 4,    /* so few values may well be 0, 1, 2, 3 by chance */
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

/* A line near the top, and what it would say as a header. */
typedef struct {
    fg_line line;
    fg_columns columns;
    const fg_cell *first; /* that is not empty */
    size_t numbers, fractions, words;
    size_t missing;  /* words that stand for a missing value */
    size_t repeats;  /* words that are the same as the line's last cell */
    size_t counting; /* how many of its last numbers count up by one */
    float last_number;
} candidate;

typedef struct {
    fg_cells cells;
    const fg_table_spec *spec;
    fg_dialect *dialect;
    fg_notes *notes;
    candidate current, header;
    uint64_t title_count, further_titles[2]; /* the first and last line of those without their own note */
} detector;

/* Reads the next line that has a filled cell, or as much of it as a header could have. */
static fg_status read_line(detector *top, fg_line *line, fg_error *error) {
    line->count = line->filled_count = line->filled_end = 0;
    while (line->count < top->spec->width + MAX_EXTRA_COLUMNS) {
        if (line->count == line->capacity) {
            fg_cell *larger = realloc(line->cells, (2 * line->capacity + 16) * sizeof *larger);
            if (!larger)
                return FG_FAIL(error, FG_FAILURE, "%s: out of memory", top->cells.text.input->name);
            line->cells = larger;
            line->capacity = 2 * line->capacity + 16;
        }
        fg_cell *cell = &line->cells[line->count];
        FG_TRY(fg_cells_next(&top->cells, cell, error));
        if (cell->kind == FG_CELL_END_OF_FILE || (cell->kind == FG_CELL_END_OF_LINE && line->filled_count))
            break;
        line->count = cell->kind == FG_CELL_END_OF_LINE ? 0 : line->count + 1;
        line->filled_count += fg_cell_is_filled(cell);
        line->filled_end = fg_cell_is_filled(cell) ? line->count : line->filled_end;
    }
    return FG_OK;
}

static bool means_missing(const char *text) {
    return fg_is_spreadsheet_error(text) || !text[strspn(text, "?.")] ||
           fg_is_one_of(text, strlen(text), "na,n/a,n.a.,<na>,null,nil,none,missing,undefined,\\n,-,--");
}

static void count_cells(candidate *next) {
    const fg_cell *cells = next->line.cells, *end = cells + next->line.filled_end;
    for (const fg_cell *cell = cells; cell < end; cell++) {
        if (!next->first && fg_cell_is_filled(cell))
            next->first = cell;
        if (cell->kind == FG_CELL_TEXT) {
            next->words++;
            next->missing += means_missing(cell->text);
            next->repeats += strcmp(cell->text, end[-1].text) == 0;
        } else if (cell->kind == FG_CELL_NUMBER) {
            next->counting = cell->value == next->last_number + 1 ? next->counting + 1 : 1;
            next->last_number = cell->value;
            next->numbers++;
            next->fractions += !cell->digits_only;
        }
    }
}

/* Leaves `first` NULL at the end of the file. */
static fg_status read_candidate(detector *top, fg_error *error) {
    candidate *next = &top->current;
    free(next->columns.places);
    *next = (candidate){.line = next->line};
    FG_TRY(read_line(top, &next->line, error));
    count_cells(next);
    return next->first ? fg_header_choose_columns(&next->line, top->spec, &next->columns, error) : FG_OK;
}

static bool names_values(const candidate *line) {
    return line->columns.match >= FG_HEADER_NAMES_VALUES;
}

/* Whether it is the header 0, 1, 2, ... that pandas writes, perhaps with other names around it. */
static bool numbers_columns(const fg_table_spec *spec, const candidate *line) {
    size_t width = spec->width;
    bool indented = line->first->column > 0, long_row = width > MAX_SHORT_ROW;
    if (line->fractions && (!long_row || spec->kind != FG_TABLE_LATENTS))
        return false;
    if (width == 1)
        return indented && line->line.filled_count == 1 && line->numbers == 1 && line->last_number == 0;
    if (line->columns.counts_columns && line->numbers == width)
        return !line->columns.reordered || long_row || indented;
    return line->counting >= width && line->line.filled_count <= width + 1 &&
           (line->last_number == (float)(width - 1) || line->last_number == (float)width);
}

/* Whether it could be a row whose values are missing or mistyped. */
static bool might_be_row(const detector *top, const candidate *line) {
    size_t width = top->spec->width;
    if (line->missing && line->missing + line->numbers >= width &&
        (width > 1 || line->line.filled_count <= 2))
        return true;
    if (!names_values(&top->header) || top->header.first->commented)
        return width > 1 && line->repeats >= width;
    return !names_values(line) && line->line.count >= top->header.line.filled_end &&
           line->line.filled_count <= top->header.line.filled_count && (width == 1 || line->words < width) &&
           !fg_header_names_index(line->first->text);
}

/* A title or header has words and few numbers. */
static bool is_title(const detector *top, const candidate *line) {
    size_t width = top->spec->width;
    if (line->words == 0 || top->cells.in_line || might_be_row(top, line))
        return false;
    if (names_values(line) && line->numbers > 1 && line->counting == line->numbers && !line->fractions)
        return true; /* it also numbers the columns of something else */
    return line->numbers < FG_CEIL_DIV(width, 2) && (width > 1 || line->numbers == 0) &&
           line->fractions <= (top->dialect->count.line ? 0 : line->words);
}

static bool is_count(const detector *top, const candidate *line) {
    bool padded_under_header = names_values(&top->header) && line->line.count > 1;
    return !top->dialect->count.line && line->line.filled_count == 1 && line->numbers == 1 &&
           (top->spec->width > 1 || top->spec->kind == FG_TABLE_LATENTS) && !padded_under_header;
}

static void note_title(detector *top, const fg_cell *first) {
    if (++top->title_count <= MAX_NOTED_TITLES)
        fg_error_set(fg_notes_add(top->notes, false),
                     "%s: line %" PRIu64 ": skipped as a title or header (it starts '%.40s')",
                     top->cells.text.input->name, first->line, first->text);
    else
        top->further_titles[top->further_titles[0] != 0] = top->further_titles[1] = first->line;
}

/* The header is the last line above the rows, unless an earlier one names the values and this one does not.
 */
static void keep_if_header(detector *top) {
    candidate line = top->current;
    bool better = !names_values(&top->header) || line.line.filled_count > top->header.line.filled_count;
    if (names_values(&line) || (better && !line.first->commented)) {
        top->current = top->header;
        top->header = line;
    }
}

/* Stops with the first row as the current line. */
static fg_status skip_to_rows(detector *top, fg_error *error) {
    fg_dialect *dialect = top->dialect;
    const candidate *line = &top->current;
    for (;;) {
        FG_TRY(read_candidate(top, error));
        if (!line->first || (dialect->count.line && top->spec->width == 1))
            return FG_OK;
        bool numbering = numbers_columns(top->spec, line) && !names_values(&top->header);
        if (line->first->commented) {
            if (!line->numbers)
                keep_if_header(top);
        } else if (!numbering && is_count(top, line)) {
            dialect->count = *line->first;
            dialect->first_line = line->first->line + 1;
        } else if (numbering || is_title(top, line)) {
            if (numbering)
                dialect->numbering = *line->first;
            dialect->first_line = line->first->line + 1;
            note_title(top, line->first);
            keep_if_header(top);
        } else {
            return FG_OK;
        }
    }
}

/* Whether the rows are to be read by the header's columns. Where these do not line up with the first row,
 * that is an error only if the header has something to say that the rows do not show by themselves. */
static bool header_applies(const detector *top) {
    const candidate *header = &top->header;
    const fg_line *names = &header->line, *row = &top->current.line;
    if (!header->columns.match || !top->current.first || (top->dialect->count.line && top->spec->width == 1))
        return false;
    if (row->count >= names->filled_end && row->filled_end <= names->count)
        return !header->first->commented || row->filled_end == names->filled_end;
    bool has_extras = names->filled_count > top->spec->width && top->dialect->separator != ' ';
    return names_values(header) && (header->columns.reordered || (has_extras && !header->first->commented));
}

static fg_status apply_header(detector *top, fg_error *error) {
    fg_columns *columns = &top->header.columns;
    const fg_line *header = &top->header.line;
    const char *file = top->cells.text.input->name, *first = header->cells[columns->first].text,
               *last = header->cells[columns->last].text, *other = header->cells[columns->other].text;
    uint64_t line = header->cells[0].line;
    size_t width = top->spec->width;
    if (columns->match == FG_HEADER_NAMES_SEVERAL)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64 ": both '%.40s' and '%.40s' could name the values (keep only one)",
                       file, line, first, other);
    if (columns->match == FG_HEADER_LEAVES_TOO_FEW && header->filled_count == 1) {
        fg_error_set(fg_notes_add(top->notes, true),
                     "%s: line %" PRIu64 ": using the only column, though its name '%.40s' suggests an index",
                     file, line, other);
        return FG_OK;
    }
    if (columns->match == FG_HEADER_LEAVES_TOO_FEW)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64
                       ": names too few columns beside '%.40s', which is taken for an index "
                       "(expected %zu)",
                       file, line, other, width);
    if (columns->numbered_count < width && 2 * columns->numbered_count > width)
        fg_error_set(fg_notes_add(top->notes, true),
                     "%s: line %" PRIu64
                     ": using '%.40s' to '%.40s', though only %zu of these %zu names are numbered alike",
                     file, line, first, last, columns->numbered_count, width);
    else if (columns->match == FG_HEADER_LEAVES_VALUES && width > 1)
        fg_error_set(fg_notes_add(top->notes, false),
                     "%s: line %" PRIu64 ": the names give no order: using '%.40s' to '%.40s' as they stand",
                     file, line, first, last);
    if (columns->reordered)
        fg_error_set(fg_notes_add(top->notes, true),
                     "%s: line %" PRIu64
                     ": the columns' names are out of order: using '%.40s' to '%.40s' in the "
                     "order of their numbers",
                     file, line, first, last);
    if (header->filled_count > width)
        fg_error_set(fg_notes_add(top->notes, false),
                     "%s: line %" PRIu64 ": using only %zu of %zu columns: '%.40s%s%.40s'", file, line, width,
                     header->filled_count, first, width > 1 ? "' to '" : "", width > 1 ? last : "");
    top->dialect->places = columns->places;
    columns->places = NULL;
    top->dialect->header_line = line;
    top->dialect->min_cells = header->filled_end;
    top->dialect->max_cells = header->count;
    return FG_OK;
}

fg_status fg_dialect_detect(const fg_input *text, const fg_table_spec *spec, fg_dialect *dialect,
                            fg_notes *notes, fg_error *error) {
    *dialect = (fg_dialect){.first_line = 1};
    FG_TRY(detect_separator(text, spec->width, &dialect->separator, error));
    detector top = {.spec = spec, .dialect = dialect, .notes = notes};
    fg_cells_open(&top.cells, text, dialect->separator);
    top.cells.reads_comments = true; /* numpy.savetxt writes its header as one */
    fg_status status = skip_to_rows(&top, error);
    if (top.further_titles[0])
        fg_error_set(fg_notes_add(notes, false),
                     "%s: lines %" PRIu64 " to %" PRIu64 ": skipped as titles too", text->name,
                     top.further_titles[0], top.further_titles[1]);
    if (status == FG_OK && header_applies(&top))
        status = apply_header(&top, error);
    free(top.current.line.cells);
    free(top.current.columns.places);
    free(top.header.line.cells);
    free(top.header.columns.places);
    return status;
}
