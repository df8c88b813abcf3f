/* Reads a text's values. They are a table with a row for each image, or a plain list whose line ends mean
 * nothing. What could be read in two ways is refused with its line. */
#include "input/layout.h"
#include "shared/portable.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    BUFFERED_VALUES = 1 << 12,
};

typedef struct {
    const fg_input *text;
    const fg_table_spec *spec;
    fg_layout layout;
    fg_table *table;
    fg_cells cells;
    fg_line line;

    /* Without a header, the values are the columns from `shift` on. With one, they lie `shift` to the right
     * of their names, as R writes them. */
    size_t shift, row_end;
    bool has_unnamed_index;

    fg_cell first_decimal;                 /* sets the decimal mark that all must use */
    fg_cell top, above;                    /* the first cell of the first row, and of the latest */
    uint64_t numbered_rows, counting_rows; /* that start with a number; with 0, 1, 2 and so on */
    bool has_fractions;
    size_t buffered;
    float buffer[BUFFERED_VALUES];
} text_reader;

static void start_reading(text_reader *reader) {
    fg_cells_open(&reader->cells, reader->text, reader->layout.separator);
    reader->table->input.size = reader->buffered = 0;
    reader->has_fractions = false;
}

static fg_status flush(text_reader *reader, fg_error *error) {
    size_t bytes = reader->buffered * sizeof(float);
    reader->buffered = 0;
    return fg_scratch_append(&reader->table->input, reader->buffer, bytes, error);
}

static fg_status store(text_reader *reader, const fg_cell *cell, fg_error *error) {
    const char *name = reader->text->name;
    if (cell->kind == FG_CELL_EMPTY)
        return FG_LINE_FAIL(error, name, cell->line,
                            ": found an empty cell in column %" PRIu64 " (expected a number)",
                            cell->column + 1);
    if (cell->kind == FG_CELL_TEXT || !isfinite(cell->value))
        return FG_LINE_FAIL(error, name, cell->line, ", value %" PRIu64 ": found '%.40s' (expected a %s)",
                            cell->column + 1, cell->text,
                            cell->kind == FG_CELL_TEXT ? "number" : "finite float32");
    if (cell->decimal_mark && !reader->first_decimal.line)
        reader->first_decimal = *cell;
    if (cell->decimal_mark && cell->decimal_mark != reader->first_decimal.decimal_mark)
        return FG_LINE_FAIL(error, name, cell->line,
                            ": found '%.40s' after '%.40s' (expected decimal points or commas, not both)",
                            cell->text, reader->first_decimal.text);
    reader->has_fractions |= cell->value != floorf(cell->value);
    reader->buffer[reader->buffered++] = cell->value;
    return reader->buffered == BUFFERED_VALUES ? flush(reader, error) : FG_OK;
}

/* The three forms of a list: the course's count and latents, one row as a column, and labels on one line.
 * Leaves the table without rows if the text is none of them. */
static fg_status read_list(text_reader *reader, fg_error *error) {
    const fg_layout *layout = &reader->layout;
    const fg_line *row = &layout->first_row;
    const fg_cell *top = layout->count.line ? &layout->count : &row->cells[row->start];
    uint64_t width = reader->spec->width, values = 0, lines = 0, last_line = 0, comment_line = 0;
    bool course = reader->spec->kind == FG_TABLE_LATENTS && top->digits_only && top->value >= 1 &&
                  strchr(" \t", layout->separator);
    bool column = layout->count.line, one_line = reader->spec->kind == FG_TABLE_LABELS && !layout->title_line;
    start_reading(reader);
    for (fg_cell cell;;) {
        FG_TRY(fg_cells_next(&reader->cells, &cell, error));
        if (cell.kind == FG_CELL_END_OF_FILE)
            break;
        comment_line = cell.has_comment_mark ? cell.line : comment_line;
        if (!fg_cell_is_filled(&cell) || cell.line < top->line || cell.line == comment_line)
            continue;
        lines += cell.line != last_line;
        last_line = cell.line;
        one_line &= lines == 1 && cell.column == values;
        column &= ++values == lines;
        if (cell.kind == FG_CELL_TEXT || !(course || column || one_line))
            return FG_OK;
        FG_TRY(store(reader, &cell, error));
    }
    uint64_t count = strtoull(top->text, NULL, 10), after_count = values - 1;
    if (course && after_count % width == 0 && after_count / width == count) {
        reader->table->row_count = count;
        reader->table->array.offset = sizeof(float);
    } else if (one_line || (column && values == width)) {
        reader->table->row_count = values / width;
    } else if (course && layout->count.line && row->number && row->filled < width && lines - 1 != count) {
        return FG_LINE_FAIL(error, reader->text->name, last_line,
                            ": ends after %" PRIu64 " values (expected %.40s latents of %" PRIu64 ")",
                            after_count, top->text, width);
    }
    return FG_OK;
}

static size_t column_of(const text_reader *reader, size_t value) {
    return reader->shift + (reader->layout.names.number ? reader->layout.header.columns[value] : value);
}

/* Whether the first column holds no value, and so may hold any text. */
static bool starts_with_index(const text_reader *reader) {
    for (size_t i = 0; i < reader->spec->width; i++)
        if (column_of(reader, i) == 0)
            return false;
    return true;
}

static fg_status wrong_width(const text_reader *reader, size_t expected, fg_error *error) {
    static const char *const reasons[] = {
        [FG_TABLE_LATENTS] = ", the model's latent size",
        [FG_TABLE_LABELS] = ": one class on each line, or a header that names the column 'label'",
        [FG_TABLE_INPUT] = ", the input's size; other columns need a header that names them"};
    const fg_line *line = &reader->line;
    return FG_LINE_FAIL(error, reader->text->name, line->number, ": found %zu value%s (expected %zu%s)",
                        line->filled, line->filled == 1 ? "" : "s", expected,
                        expected > reader->spec->width ? ", with the index" : reasons[reader->spec->kind]);
}

/* An index without a header is a name in every row, or a whole number. Beside labels the numbers must count
 * from 0 or 1, beside latents they must change, and beside codes or a named input they could be values. */
static bool may_be_index(const text_reader *reader, const fg_cell *cell) {
    uint64_t rows = reader->table->row_count;
    if (cell->kind != FG_CELL_NUMBER)
        return true;
    if (reader->spec->kind == FG_TABLE_LATENTS && !reader->spec->integer)
        return cell->value >= 0 && cell->value == floorf(cell->value) &&
               strcmp(cell->text, reader->above.text) != 0;
    return reader->counting_rows > rows &&
           (reader->spec->kind == FG_TABLE_LABELS || reader->layout.names.number);
}

static fg_status refuse_total(const text_reader *reader, const fg_cell *cell, fg_error *error) {
    return FG_LINE_FAIL(error, reader->text->name, cell->line,
                        ": the row that starts '%.40s' might be a total or a title (delete it, or give it an "
                        "index like the others)",
                        cell->text);
}

static fg_status check_first_cell(text_reader *reader, const fg_cell *cell, fg_error *error) {
    if (reader->table->row_count == 0)
        reader->top = *cell;
    reader->numbered_rows += cell->kind == FG_CELL_NUMBER;
    reader->counting_rows += cell->digits_only && reader->top.value <= 1 &&
                             cell->value == reader->top.value + (float)reader->table->row_count;
    if (cell->kind == FG_CELL_TEXT && starts_with_index(reader) &&
        fg_is_one_of(
            cell->text, strcspn(cell->text, ":("),
            "total,totals,subtotal,grand total,sum,all,count,mean,average,avg,median,std,summe,gesamt"))
        return refuse_total(reader, cell, error);
    if (reader->has_unnamed_index && !may_be_index(reader, cell))
        return wrong_width(reader, reader->spec->width, error);
    reader->above = *cell;
    return FG_OK;
}

/* Whether the line's values are 0, 1, 2 and so on, or the same from 1, as in the header that pandas writes.
 */
static bool numbers_columns(const text_reader *reader) {
    const fg_cell *cells = reader->line.cells;
    for (size_t i = 0; i < reader->spec->width; i++)
        if (cells[column_of(reader, i)].value != (float)(i + (cells[column_of(reader, 0)].value == 1)))
            return false;
    return true;
}

static fg_status read_row(text_reader *reader, fg_error *error) {
    const fg_line *line = &reader->line, *names = &reader->layout.names;
    const char *name = reader->text->name;
    size_t width = reader->spec->width, index = reader->has_unnamed_index;
    const fg_cell *first = &line->cells[names->number ? 0 : FG_MIN(reader->shift - index, line->count - 1)];
    if (names->number && (line->count < reader->row_end || line->end > reader->shift + names->count))
        return FG_LINE_FAIL(error, name, line->number,
                            ": found %zu cell%s (expected %zu, as the header on line %" PRIu64 " has names)",
                            line->count, line->count == 1 ? "" : "s", reader->row_end, names->number);
    for (size_t i = 0; i < width && column_of(reader, i) < line->count; i++)
        FG_TRY(store(reader, &line->cells[column_of(reader, i)], error));
    if (!names->number && (line->end != reader->row_end || line->start + index < reader->shift))
        return wrong_width(reader, width + index, error);
    bool like_header =
        names->number && reader->layout.header.is_numbers && strcmp(first->text, names->cells[0].text) == 0;
    if ((like_header ||
         (reader->spec->kind == FG_TABLE_LATENTS && width > 4 && !reader->layout.count.line)) &&
        numbers_columns(reader))
        return FG_LINE_FAIL(error, name, line->number, ": found a header that numbers the columns, as %s",
                            "where two files were joined (delete the line, or save the values as npy)");
    FG_TRY(check_first_cell(reader, first, error));
    reader->table->row_count++;
    return FG_OK;
}

/* A file's name may start as a comment does. So where rows start with a name, a line with a comment mark and
 * a row's cells is a row. If a blank follows the mark, and the values are numbers, it could be either. */
static fg_status is_comment(const text_reader *reader, bool *comment, fg_error *error) {
    const fg_line *line = &reader->line;
    size_t most = reader->layout.names.number ? reader->shift + reader->layout.names.count : reader->row_end;
    *comment = line->has_comment_mark;
    if (!*comment || !starts_with_index(reader) || line->count < reader->row_end || line->end > most)
        return FG_OK;
    const char *after_mark = line->cells[0].text + strspn(line->cells[0].text, "#%/");
    *comment = !*after_mark || *after_mark == ' ';
    if (*comment && line->numbers >= reader->spec->width)
        return FG_LINE_FAIL(
            error, reader->text->name, line->number,
            ": might be a comment or a row named '%.40s' (delete the line, or quote the name)",
            line->cells[0].text);
    return FG_OK;
}

/* Whether a line without values could be a row that has lost them. A count of the rows settles that. */
static bool might_be_empty_row(const text_reader *reader) {
    const fg_layout *layout = &reader->layout;
    bool under_title = layout->title_line && !layout->names.number;
    if (layout->count.line || (reader->table->row_count == 0 && under_title))
        return false;
    return reader->line.count >= reader->spec->width ||
           (reader->row_end == 1 && (reader->table->row_count > 0 || layout->names.number));
}

static fg_status read_rows(text_reader *reader, fg_error *error) {
    const fg_layout *layout = &reader->layout;
    const fg_line *line = &reader->line;
    /* Under a header there are no titles. Above a single column, a word could be the name of a class. */
    uint64_t top = layout->names.number      ? layout->names.number
                   : reader->spec->width > 1 ? layout->title_line
                                             : 0;
    uint64_t empty_line = 0;
    for (start_reading(reader);;) {
        bool comment;
        FG_TRY(fg_line_read(&reader->cells, reader->spec->width, &reader->line, error));
        if (!line->number)
            return FG_OK;
        if (line->number <= top || line->number == layout->count.line)
            continue;
        FG_TRY(is_comment(reader, &comment, error));
        if (!line->filled && !empty_line && might_be_empty_row(reader))
            empty_line = line->number;
        /* Spreadsheets pad their end with separators, but only a missing value is written as "". */
        if (empty_line && !comment && (line->filled || (line->count == 1 && line->cells[0].quoted)))
            return FG_LINE_FAIL(error, reader->text->name, empty_line, ": found an empty row (%s)",
                                "fill it or delete it");
        if (line->filled && !comment)
            FG_TRY(read_row(reader, error));
    }
}

/* Checks what only the whole table shows. */
static fg_status check_table(const text_reader *reader, fg_error *error) {
    const fg_layout *layout = &reader->layout;
    const fg_cell *count = &layout->count, *last = &reader->above;
    const char *name = reader->text->name;
    uint64_t rows = reader->table->row_count;
    size_t width = reader->spec->width;
    if (count->line && (count->digits_only ? count->value < 1 || strtoull(count->text, NULL, 10) != rows
                                           : count->value < 1 || (double)count->value != (double)rows))
        return FG_LINE_FAIL(error, name, count->line,
                            ": found '%.40s' above %" PRIu64 " rows (expected their count, or %zu values)",
                            count->text, rows, width);
    bool numbered = layout->names.number
                        ? layout->header.is_numbers && !fg_header_names_index(layout->names.cells[0].text) &&
                              !reader->has_fractions
                        : layout->starts_with_numbering && rows > 1;
    if (numbered && !count->line)
        return FG_LINE_FAIL(error, name, layout->names.number ? layout->names.number : reader->top.line,
                            ": might be values or a header that numbers the columns (%s)",
                            "put a header of names first, or delete the line");
    if (rows == 0)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: holds no numbers (expected rows of %zu)", name, width);
    if (rows > 1 && reader->numbered_rows == rows - 1 && last->kind != FG_CELL_NUMBER &&
        !strpbrk(last->text, "0123456789"))
        return refuse_total(reader, last, error);
    if (rows > 1 && reader->counting_rows == rows && reader->has_fractions && !layout->names.number &&
        !reader->has_unnamed_index)
        return FG_LINE_FAIL(
            error, name, reader->top.line,
            ": found an index and %zu values (expected %zu; if the first column holds values, "
            "give them a decimal point)",
            width - 1, width);
    return FG_OK;
}

static fg_status read_table(text_reader *reader, fg_error *error) {
    const fg_line *names = &reader->layout.names, *row = &reader->layout.first_row;
    size_t width = reader->spec->width;
    reader->has_unnamed_index = names->number ? row->end == names->count + 1 && names->start == 0
                                              : row->end - row->start == width + 1;
    reader->shift = (names->number ? 0 : row->start) + reader->has_unnamed_index;
    reader->row_end = reader->shift + (names->number ? names->end : width);
    FG_TRY(read_rows(reader, error));
    FG_TRY(check_table(reader, error));
    const fg_cell *top = &reader->top;
    uint64_t below = reader->table->row_count - 1;
    reader->table->may_start_with_header =
        reader->row_end == 1 && top->line == 1 && top->digits_only && below > 0 &&
        (top->value == (float)below || (top->value == 0 && reader->has_fractions));
    return FG_OK;
}

static fg_status read_values(text_reader *reader, fg_error *error) {
    const fg_layout *layout = &reader->layout;
    fg_table *table = reader->table;
    table->array = (fg_npy){.kind = 'f', .item_bytes = sizeof(float)};
    FG_TRY(fg_layout_read(reader->text, reader->spec, &reader->layout, error));
    FG_TRY(fg_scratch_open(reader->text->name, &table->input, error));
    if (layout->count.line || (layout->first_row.number && !layout->names.number))
        FG_TRY(read_list(reader, error));
    if (table->row_count == 0)
        FG_TRY(read_table(reader, error));
    table->array.shape = (fg_npy_shape){2, {table->row_count, reader->spec->width}};
    return flush(reader, error);
}

fg_status fg_table_parse_text(const fg_input *input, const fg_table_spec *spec, fg_table *table,
                              fg_error *error) {
    text_reader reader = {.text = input, .spec = spec, .table = table};
    fg_status status = read_values(&reader, error);
    fg_layout_free(&reader.layout);
    free(reader.line.cells);
    return status;
}
