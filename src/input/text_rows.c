#include "input/text_rows.h"

#include "shared/portable.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    BUFFERED_VALUES = 1 << 14,
};

typedef struct {
    fg_cells cells;
    const fg_table_spec *spec;
    const fg_dialect *dialect;
    bool indexed;
    fg_text_rows *rows;
    fg_cell previous_first;
    fg_cell first_decimal; /* sets the decimal mark that all must use */
    fg_skipped empty_rows; /* so far; those after the last row do not matter */
    fg_input *values;
    float *buffer; /* has room for one row and an index beyond BUFFERED_VALUES */
    size_t buffered;
} row_reader;

/* What one line has shown so far. */
typedef struct {
    fg_text_row row;
    uint64_t cell_count, filled_end; /* with empty cells; the column after the last filled one */
    uint64_t numbers, fractions;
    bool commented, has_gap;
    fg_cell fault, clash; /* the first that is no value, and the first with the other decimal mark */
} line_summary;

static fg_status flush(row_reader *reader, fg_error *error) {
    size_t bytes = reader->buffered * sizeof(float);
    reader->buffered = 0;
    return fg_scratch_append(reader->values, reader->buffer, bytes, error);
}

static size_t place_of(const fg_dialect *dialect, uint64_t column) {
    return column < dialect->max_cells ? dialect->places[column] : FG_UNUSED_COLUMN;
}

static void check_value(row_reader *reader, line_summary *line, const fg_cell *cell) {
    bool number = cell->kind == FG_CELL_NUMBER;
    if (!line->fault.line && !(number && isfinite(cell->value)))
        line->fault = *cell;
    line->fractions += number && !cell->digits_only;
    if (!number || !cell->decimal_mark)
        return;
    if (!reader->first_decimal.line)
        reader->first_decimal = *cell;
    else if (!line->clash.line && cell->decimal_mark != reader->first_decimal.decimal_mark)
        line->clash = *cell;
}

static fg_status store_cell(row_reader *reader, line_summary *line, const fg_cell *cell, fg_error *error) {
    if (reader->dialect->places) {
        size_t place = place_of(reader->dialect, cell->column);
        if (place != FG_UNUSED_COLUMN) {
            check_value(reader, line, cell);
            reader->buffer[reader->buffered + place] = cell->value;
        }
        return FG_OK;
    }
    if (!fg_cell_is_filled(cell) || (line->row.width == 1 && (reader->indexed || cell->kind == FG_CELL_TEXT)))
        return FG_OK;
    check_value(reader, line, cell);
    if (reader->buffered > BUFFERED_VALUES + reader->spec->width)
        FG_TRY(flush(reader, error));
    reader->buffer[reader->buffered++] = cell->value;
    return FG_OK;
}

/* Leaves the row without a line at the end of the file. */
static fg_status read_line(row_reader *reader, line_summary *line, fg_error *error) {
    *line = (line_summary){.numbers = 0};
    if (reader->buffered >= BUFFERED_VALUES)
        FG_TRY(flush(reader, error));
    for (;;) {
        fg_cell cell;
        FG_TRY(fg_cells_next(&reader->cells, &cell, error));
        if (cell.kind == FG_CELL_END_OF_FILE)
            return FG_OK;
        line->row.line = cell.line;
        line->commented = cell.commented;
        if (cell.kind == FG_CELL_END_OF_LINE)
            return FG_OK;
        line->cell_count++;
        line->numbers += cell.kind == FG_CELL_NUMBER;
        if (fg_cell_is_filled(&cell)) {
            if (line->row.width++ == 0)
                line->row.first = cell;
            else
                line->has_gap |= cell.column > line->filled_end;
            line->filled_end = cell.column + 1;
        }
        if (!cell.commented && cell.line >= reader->dialect->first_line)
            FG_TRY(store_cell(reader, line, &cell, error));
    }
}

/* Whether the row just stored is a header 0, 1, 2, ..., as where two files were joined. */
static bool repeats_numbering(const row_reader *reader, const line_summary *line) {
    const fg_cell *header = &reader->dialect->numbering, *first = &line->row.first;
    size_t width = reader->spec->width;
    if (line->numbers < width || (line->row.width > width + 1 && !reader->dialect->places))
        return false;
    const float *values = reader->buffer + reader->buffered - width;
    for (size_t i = 0; i < width; i++)
        if (values[i] != (float)(i + (values[0] == 1)))
            return false;
    if (header->line)
        return first->column == header->column && strcmp(first->text, header->text) == 0;
    return reader->spec->kind == FG_TABLE_LATENTS && width > 4;
}

static fg_status check_line(const row_reader *reader, const line_summary *line, fg_error *error) {
    const fg_dialect *dialect = reader->dialect;
    const fg_cell *fault = &line->fault;
    const char *name = reader->cells.text.input->name;
    if (fault->line && fault->kind == FG_CELL_EMPTY)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64 ": found an empty cell in column %" PRIu64 " (expected a number)",
                       name, fault->line, fault->column + 1);
    if (fault->line)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64 ", value %" PRIu64 ": found '%.40s' (expected a %s)", name,
                       fault->line, fault->column + 1, fault->text,
                       fault->kind == FG_CELL_TEXT ? "number" : "finite float32");
    if (dialect->places && (line->cell_count < dialect->min_cells || line->filled_end > dialect->max_cells))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64 ": found %" PRIu64
                       " cell%s (expected %zu, as the header on line %" PRIu64 " has names)",
                       name, line->row.line, line->cell_count, line->cell_count == 1 ? "" : "s",
                       dialect->min_cells, dialect->header_line);
    if (line->clash.line)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64
                       ": found '%.40s' after '%.40s' (expected decimal points or commas, not both)",
                       name, line->clash.line, line->clash.text, reader->first_decimal.text);
    if (repeats_numbering(reader, line))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64
                       ": found a header that numbers the columns, as where two files were "
                       "joined (delete the line, or save the values as npy)",
                       name, line->row.line);
    return FG_OK;
}

static void keep_first(fg_text_row *kept, bool applies, const fg_text_row *row) {
    if (applies && !kept->line)
        *kept = *row;
}

static bool names_total(const char *text) {
    size_t length = strcspn(text, ":(");
    while (length > 0 && text[length - 1] == ' ')
        length--;
    return fg_is_one_of(text, length,
                        "total,totals,subtotal,grand total,sum,all,count,mean,average,avg,median,std,stdev,"
                        "summe,gesamt,gesamtergebnis,mittelwert,somme,moyenne,suma,totale,totaal");
}

/* An index is a name, or a whole number that differs from the one above. Beside one label it must also rise,
 * and beside a further input's values, which are often whole, it needs a header. */
static bool may_be_index(const row_reader *reader, const fg_cell *cell) {
    const fg_cell *above = &reader->previous_first;
    if (cell->kind == FG_CELL_TEXT)
        return true;
    if (reader->spec->kind == FG_TABLE_LABELS && above->kind == FG_CELL_NUMBER && cell->value < above->value)
        return false;
    return reader->spec->kind != FG_TABLE_INPUT && cell->value == floorf(cell->value) && cell->value >= 0 &&
           strcmp(cell->text, above->text) != 0;
}

static void note_index(row_reader *reader, const line_summary *line) {
    fg_text_rows *rows = reader->rows;
    const fg_text_row *row = &line->row;
    const fg_cell *cell = &row->first;
    bool named = cell->kind == FG_CELL_TEXT;
    bool is_value = reader->dialect->places && place_of(reader->dialect, cell->column) != FG_UNUSED_COLUMN;
    bool unnumbered = is_value || (named && !strpbrk(cell->text, "0123456789"));
    bool counts = rows->row_count ? cell->value == reader->previous_first.value + 1 : cell->value <= 1;
    rows->counted_rows += !named && cell->digits_only && counts && line->fractions;
    rows->numbered_rows += !named && !is_value;
    rows->unnumbered_rows += unnumbered;
    keep_first(&rows->with_name, named, row);
    keep_first(&rows->no_index, row->width == reader->spec->width + 1 && !may_be_index(reader, cell), row);
    keep_first(&rows->named_total, named && names_total(cell->text), row);
    keep_first(&rows->not_numbered, unnumbered, row);
    reader->previous_first = *cell;
}

static fg_status add_row(row_reader *reader, const line_summary *line, fg_error *error) {
    fg_text_rows *rows = reader->rows;
    const fg_text_row *row = &line->row;
    if (reader->dialect->places)
        reader->buffered += reader->spec->width;
    FG_TRY(check_line(reader, line, error));
    keep_first(&rows->first, true, row);
    keep_first(&rows->wrong_width, row->width != reader->spec->width, row);
    keep_first(&rows->other_width, row->width != rows->first.width, row);
    keep_first(&rows->with_gap, line->has_gap || row->first.column != rows->first.first.column, row);
    note_index(reader, line);
    rows->row_count++;
    rows->value_count += row->width;
    rows->last_line = row->line;
    rows->has_fractions |= line->fractions > 0;
    rows->empty_rows = reader->empty_rows;
    return FG_OK;
}

static void count_skipped(fg_skipped *skipped, bool applies, uint64_t line) {
    if (applies && skipped->count++ == 0)
        skipped->first_line = line;
}

static fg_status read_lines(row_reader *reader, fg_error *error) {
    size_t width = reader->spec->width;
    for (;;) {
        line_summary line;
        FG_TRY(read_line(reader, &line, error));
        const fg_text_row *row = &line.row;
        if (!row->line)
            return flush(reader, error);
        if (line.commented)
            count_skipped(&reader->rows->commented_rows,
                          line.numbers + 1 >= width && 2 * line.numbers > row->width, row->line);
        else if (row->line >= reader->dialect->first_line && row->width == 0)
            count_skipped(&reader->empty_rows, line.cell_count >= width || width == 1, row->line);
        else if (row->line >= reader->dialect->first_line)
            FG_TRY(add_row(reader, &line, error));
    }
}

fg_status fg_text_rows_read(const fg_input *text, const fg_table_spec *spec, const fg_dialect *dialect,
                            bool indexed, fg_input *values, fg_text_rows *rows, fg_error *error) {
    *rows = (fg_text_rows){.last_line = dialect->count.line};
    row_reader reader = {
        .spec = spec, .dialect = dialect, .indexed = indexed, .rows = rows, .values = values};
    reader.buffer = malloc((BUFFERED_VALUES + spec->width + 1) * sizeof *reader.buffer);
    if (!reader.buffer)
        return FG_FAIL(error, FG_FAILURE, "%s: out of memory", text->name);
    fg_cells_open(&reader.cells, text, dialect->separator);
    reader.cells.reads_comments = true;
    fg_status status = read_lines(&reader, error);
    free(reader.buffer);
    return status;
}
