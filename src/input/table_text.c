/* Decides what a text's numbers mean. It is a table, with a row for each image and perhaps a count above it
 * and an index before each row; or the course's form, a count and then values wrapped in any way. */
#include "input/text_rows.h"
#include "shared/portable.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    SUMMED_VALUES = 1 << 16, /* read at once */
};

typedef struct {
    uint64_t row_count;
    const fg_cell *count; /* or NULL */
    bool skips_first;     /* the first number stored is the count */
    bool indexed;
} layout;

typedef struct {
    const fg_input *input;
    const char *name;
    const fg_table_spec *spec;
    uint64_t width;
    fg_dialect dialect;
    fg_text_rows rows;
} text_table;

static fg_status not_a_number(const text_table *text, const fg_text_row *row, fg_error *error) {
    return FG_FAIL(error, FG_BAD_INPUT, "%s: line %" PRIu64 ", value 1: found '%.40s' (expected a number)",
                   text->name, row->line, row->first.text);
}

static fg_status wrong_width(const text_table *text, const fg_text_row *row, uint64_t expected,
                             fg_error *error) {
    static const char *const reasons[] = {
        [FG_TABLE_LATENTS] = ", the model's latent size",
        [FG_TABLE_LABELS] = ": one class on each line, or a header that names the column 'label'",
        [FG_TABLE_INPUT] = ", the input's size; other columns need a header that names them"};
    return FG_FAIL(error, FG_BAD_INPUT,
                   "%s: line %" PRIu64 ": found %" PRIu64 " value%s (expected %" PRIu64 "%s)", text->name,
                   row->line, row->width, row->width == 1 ? "" : "s", expected,
                   expected > text->width ? ", with the index" : reasons[text->spec->kind]);
}

static bool has_index_column(const text_table *text) {
    return text->rows.first.width == text->width + 1 && !text->rows.no_index.line;
}

/* Whether the lines, with more or fewer values than the count calls for, are rows of the wrong width. */
static bool looks_like_rows(const text_table *text, const fg_cell *count) {
    const fg_text_rows *rows = &text->rows;
    uint64_t width = rows->first.width;
    if ((double)count->value == (double)rows->row_count)
        return true;
    return !rows->other_width.line && rows->row_count > 1 &&
           (count != &text->dialect.count || (width > text->width && width % text->width));
}

/* The course's form, in which `values` follow the count. */
static fg_status choose_wrapped(const text_table *text, const fg_cell *count, uint64_t values, layout *chosen,
                                fg_error *error) {
    bool exact = values % text->width == 0 && values / text->width == strtoull(count->text, NULL, 10);
    if (!exact && looks_like_rows(text, count))
        return wrong_width(text, &text->rows.wrong_width, text->width, error);
    if (values % text->width)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64 ": ends after %" PRIu64 " values, inside latent %" PRIu64
                       " (expected %.40s latents of %" PRIu64 ")",
                       text->name, text->rows.last_line, values, values / text->width + 1, count->text,
                       text->width);
    *chosen = (layout){.row_count = values / text->width, .count = count, .skips_first = true};
    return FG_OK;
}

/* For lines that are not all as wide as a row. */
static fg_status choose_irregular(const text_table *text, layout *chosen, fg_error *error) {
    const fg_text_rows *rows = &text->rows;
    const fg_cell *count = &text->dialect.count, *first = &rows->first.first;
    bool may_wrap = text->spec->kind == FG_TABLE_LATENTS &&
                    (text->dialect.separator == ' ' || text->dialect.separator == '\t');
    if (count->line && rows->value_count == rows->row_count && rows->value_count + 1 == text->width) {
        *chosen = (layout){.row_count = 1}; /* one vector, saved as a column */
        return FG_OK;
    }
    if (may_wrap && count->digits_only)
        return choose_wrapped(text, count, rows->value_count, chosen, error);
    if (may_wrap && !count->line && first->digits_only && first->value >= 1 &&
        rows->value_count % text->width == 1)
        return choose_wrapped(text, first, rows->value_count - 1, chosen, error);
    if (has_index_column(text))
        return wrong_width(text, &rows->other_width, text->width + 1, error);
    return wrong_width(text, &rows->wrong_width, text->width, error);
}

/* For a table whose header does not choose the columns. */
static fg_status choose_by_position(const text_table *text, layout *chosen, fg_error *error) {
    const fg_text_rows *rows = &text->rows;
    const fg_cell *count = chosen->count;
    if (rows->with_gap.line && !(text->dialect.separator == '\t' && count))
        return FG_FAIL(error, FG_BAD_INPUT, "%s: line %" PRIu64 ": found an empty cell (expected a number)",
                       text->name, rows->with_gap.line);
    if (text->spec->kind == FG_TABLE_LABELS && rows->row_count == 1 && !rows->with_name.line)
        chosen->row_count = rows->value_count;
    else if (has_index_column(text) && !rows->other_width.line)
        chosen->indexed = true;
    else if (rows->with_name.line && !(has_index_column(text) && rows->first.first.kind == FG_CELL_TEXT))
        return not_a_number(text, &rows->with_name, error);
    else if (rows->wrong_width.line)
        return choose_irregular(text, chosen, error);
    else if (text->width == 1 && count && !(count->digits_only && count->value == (float)rows->row_count))
        *chosen = (layout){.row_count = rows->row_count + 1}; /* what looked like a count is a value */
    else if (rows->row_count > 1 && rows->counted_rows == rows->row_count)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64 ": found an index and %" PRIu64 " values (expected %" PRIu64
                       "; if the first column holds values, give them a decimal point)",
                       text->name, rows->first.line, text->width - 1, text->width);
    return FG_OK;
}

static fg_status choose_layout(const text_table *text, layout *chosen, fg_error *error) {
    const fg_cell *count = &text->dialect.count, *numbering = &text->dialect.numbering;
    bool may_be_whole = text->spec->kind == FG_TABLE_INPUT || text->width <= 4;
    if (numbering->line && numbering->column == 0 && !fg_header_names_index(numbering->text) &&
        may_be_whole && !text->rows.has_fractions)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64 ": might be values or a header that numbers the columns (put a "
                       "header of names first, or delete the line)",
                       text->name, numbering->line);
    if (!text->rows.first.line && !count->line)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: holds no numbers (expected %s)", text->name,
                       text->spec->kind == FG_TABLE_LABELS    ? "labels"
                       : text->spec->kind == FG_TABLE_LATENTS ? "latents"
                                                              : "the input's values");
    *chosen = (layout){text->rows.row_count, count->line ? count : NULL, count->line != 0, false};
    return text->dialect.places ? FG_OK : choose_by_position(text, chosen, error);
}

static fg_status apply_count(const text_table *text, layout chosen, fg_table *table, fg_error *error) {
    const fg_cell *cell = chosen.count;
    const char *rows = text->spec->kind == FG_TABLE_LATENTS ? "latents" : "rows";
    if (cell->value < 1 || cell->value != floorf(cell->value))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64 ": found '%.40s' (expected a count of 1 or more, or %" PRIu64
                       " values)",
                       text->name, cell->line, cell->text, text->width);
    uint64_t count = cell->digits_only ? strtoull(cell->text, NULL, 10) : (uint64_t)fminf(cell->value, 1e18f);
    if (count > chosen.row_count)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64 ": ends after %" PRIu64
                       " %s (expected %.40s, the count on line %" PRIu64 ")",
                       text->name, text->rows.last_line, chosen.row_count, rows, cell->text, cell->line);
    if (count < chosen.row_count)
        fg_error_set(fg_notes_add(&table->notes, true),
                     "%s: holds %" PRIu64 " %s, but its count is %" PRIu64 ": using the first %" PRIu64,
                     text->name, chosen.row_count, rows, count, count);
    table->row_count = count;
    return FG_OK;
}

/* Whether the last row is within 1% of the sum of those above, which allows for rounding in the text. */
static fg_status ends_in_sum(const fg_table *table, size_t width, double *sums, float *values, bool *found,
                             fg_error *error) {
    uint64_t above = table->row_count - 1;
    for (uint64_t first = 0, count; first < above; first += count) {
        count = FG_MIN(above - first, FG_CEIL_DIV(SUMMED_VALUES, width));
        FG_TRY(fg_npy_read_rows(&table->input, &table->array, first, (size_t)count, values, error));
        for (size_t row = 0; row < count; row++)
            for (size_t i = 0; i < width; i++)
                sums[i] += values[row * width + i];
    }
    FG_TRY(fg_npy_read_rows(&table->input, &table->array, above, 1, values, error));
    double norm = 0, distance = 0;
    for (size_t i = 0; i < width; i++) {
        norm += sums[i] * sums[i];
        distance += (sums[i] - values[i]) * (sums[i] - values[i]);
    }
    *found = distance < 1e-4 * norm;
    return FG_OK;
}

/* Sums are not looked for among single values or small whole numbers, where they arise by chance. */
static fg_status check_last_row(const text_table *text, const fg_table *table, fg_error *error) {
    size_t width = (size_t)text->width;
    if (width == 1 || table->row_count < 3 || (!text->rows.has_fractions && table->row_count < 10))
        return FG_OK;
    double *sums = calloc(width, sizeof *sums);
    float *values = malloc((SUMMED_VALUES + width) * sizeof *values);
    bool found = false;
    fg_status status = sums && values ? ends_in_sum(table, width, sums, values, &found, error)
                                      : FG_FAIL(error, FG_FAILURE, "%s: out of memory", text->name);
    free(sums);
    free(values);
    if (found)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64
                       ": is the sum of the rows above, and might be a total (delete it, or "
                       "put the count of rows on a line above them)",
                       text->name, text->rows.last_line);
    return status;
}

/* Without a count, nothing says that the last rows are data. */
static fg_status refuse_totals(const text_table *text, const fg_table *table, fg_error *error) {
    const fg_text_rows *rows = &text->rows;
    const fg_text_row *suspect = &rows->named_total;
    if (!suspect->line && rows->numbered_rows + rows->unnumbered_rows == rows->row_count &&
        rows->numbered_rows >= rows->unnumbered_rows)
        suspect = &rows->not_numbered;
    if (suspect->line)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64
                       ": the row that starts '%.40s' might be a total or a title (delete it, "
                       "or give it an index like the others)",
                       text->name, suspect->line, suspect->first.text);
    return check_last_row(text, table, error);
}

static void note_skipped(const text_table *text, fg_skipped skipped, const char *what, fg_notes *notes) {
    if (skipped.count)
        fg_error_set(fg_notes_add(notes, false), "%s: line %" PRIu64 ": skipped %s (%" PRIu64 " in all)",
                     text->name, skipped.first_line, what, skipped.count);
}

/* In a single column without a header, a count or pandas's name for the column looks like any other value. */
static void note_doubtful_top(const text_table *text, fg_notes *notes) {
    const fg_text_rows *rows = &text->rows;
    const fg_cell *top = &rows->first.first;
    bool counts = top->value == (float)(rows->row_count - 1), names = top->value == 0 && rows->has_fractions;
    if (text->width == 1 && top->line == 1 && rows->first.width == 1 && rows->row_count > 1 &&
        top->digits_only && (counts || names))
        fg_error_set(fg_notes_add(notes, false), "%s: line 1: took '%.40s' for a value, not for a %s",
                     text->name, top->text, counts ? "count" : "header");
}

static fg_status store_values(text_table *text, bool indexed, fg_table *table, fg_error *error) {
    table->input.size = 0;
    if (text->dialect.count.line)
        FG_TRY(fg_scratch_append(&table->input, &text->dialect.count.value, sizeof(float), error));
    return fg_text_rows_read(text->input, text->spec, &text->dialect, indexed, &table->input, &text->rows,
                             error);
}

static fg_status read_table(text_table *text, fg_table *table, fg_error *error) {
    layout chosen;
    FG_TRY(fg_dialect_detect(text->input, text->spec, &text->dialect, &table->notes, error));
    FG_TRY(fg_scratch_open(text->name, &table->input, error));
    FG_TRY(store_values(text, false, table, error));
    FG_TRY(choose_layout(text, &chosen, error));
    if (chosen.indexed) {
        FG_TRY(store_values(text, true, table, error));
        fg_error_set(fg_notes_add(&table->notes, false), "%s: skipped the first column as an index",
                     text->name);
    }
    note_skipped(text, text->rows.empty_rows, "an empty row", &table->notes);
    note_skipped(text, text->rows.commented_rows, "a comment that looks like a row", &table->notes);
    note_doubtful_top(text, &table->notes);
    table->row_count = chosen.row_count;
    if (chosen.count)
        FG_TRY(apply_count(text, chosen, table, error));
    table->array = (fg_npy){.shape = {2, {table->row_count, text->width}},
                            .kind = 'f',
                            .item_bytes = sizeof(float),
                            .offset = chosen.skips_first ? sizeof(float) : 0};
    return chosen.count ? FG_OK : refuse_totals(text, table, error);
}

fg_status fg_table_parse_text(const fg_input *input, const fg_table_spec *spec, fg_table *table,
                              fg_error *error) {
    text_table text = {.input = input, .name = input->name, .spec = spec, .width = spec->width};
    fg_status status = read_table(&text, table, error);
    free(text.dialect.places);
    return status;
}
