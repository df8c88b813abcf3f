/* Decides what a text's numbers mean. It is a table, with a row for each latent and perhaps a count above it
 * and an index before each row; or the course's form, a count and then values wrapped in any way. */
#include "input/survey.h"
#include "input/table.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

typedef struct {
    uint64_t row_count;
    const fg_row *count; /* starts with the count, which is the first value stored; or NULL */
    bool indexed;
} layout;

typedef struct {
    const char *name;
    fg_table_kind kind;
    uint64_t width;
    fg_survey found;
} reading;

static fg_status not_a_number(const reading *text, const fg_row *row, fg_error *error) {
    return FG_FAIL(error, FG_BAD_INPUT, "%s: line %" PRIu64 ", value 1: found '%.40s' (expected a number)",
                   text->name, row->line, row->first.text);
}

static fg_status wrong_width(const reading *text, const fg_row *row, uint64_t expected, fg_error *error) {
    if (row->first.kind == FG_CELL_TEXT && !text->found.misfit.line)
        return not_a_number(text, row, error);
    return FG_FAIL(error, FG_BAD_INPUT,
                   "%s: line %" PRIu64 ": found %" PRIu64 " value%s (expected %" PRIu64 "%s)", text->name,
                   row->line, row->width, row->width == 1 ? "" : "s", expected,
                   expected > text->width           ? ", with the index"
                   : text->kind == FG_TABLE_LATENTS ? ", the model's latent size"
                                                    : ": one class on each line");
}

static bool has_index_column(const reading *text) {
    const fg_survey *found = &text->found;
    return found->first.width == text->width + 1 && !found->unnamed.line;
}

/* One value a line: the first may look like a count, but is one only if it counts the latents below it. */
static void read_column(const reading *text, layout *result) {
    const fg_survey *found = &text->found;
    const fg_cell *top = &found->lone.first;
    bool counts = text->kind == FG_TABLE_LATENTS && top->digits_only && top->value == (float)found->row_count;
    *result = (layout){found->row_count + (found->lone.line && !counts), counts ? &found->lone : NULL, false};
}

/* Whether the lines, with more or fewer values than the count calls for, are rows of the wrong width. */
static bool looks_like_rows(const reading *text, const fg_row *count) {
    const fg_survey *found = &text->found;
    uint64_t width = found->first.width;
    if ((double)count->first.value == (double)found->row_count)
        return true;
    return !found->odd.line && found->row_count > 1 &&
           (count != &found->lone || (width > text->width && width % text->width));
}

/* `values` follow the count. */
static fg_status read_wrapped(const reading *text, const fg_row *count, uint64_t values, layout *result,
                              fg_error *error) {
    const fg_survey *found = &text->found;
    bool exact = values % text->width == 0 && values / text->width == strtoull(count->first.text, NULL, 10);
    if (!exact && looks_like_rows(text, count))
        return wrong_width(text, &found->misfit, text->width, error);
    if (values % text->width)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64 ": ends after %" PRIu64 " values, inside latent %" PRIu64
                       " (expected %.40s latents of %" PRIu64 ")",
                       text->name, found->last_line, values, values / text->width + 1, count->first.text,
                       text->width);
    *result = (layout){values / text->width, count, false};
    return FG_OK;
}

static fg_status read_irregular(const reading *text, layout *result, fg_error *error) {
    const fg_survey *found = &text->found;
    bool blanks = found->separator == ' ' || found->separator == '\t',
         latents = text->kind == FG_TABLE_LATENTS;
    uint64_t all_values = found->value_count + found->lone.width;
    if (found->lone.line && found->value_count == found->row_count && all_values == text->width) {
        *result = (layout){1, NULL, false}; /* one vector, saved as a column */
        return FG_OK;
    }
    if (latents && blanks && found->lone.first.digits_only)
        return read_wrapped(text, &found->lone, found->value_count, result, error);
    if (latents && blanks && !found->lone.line && found->first.first.digits_only &&
        found->first.first.value >= 1 && all_values % text->width == 1)
        return read_wrapped(text, &found->first, all_values - 1, result, error);
    if (has_index_column(text))
        return wrong_width(text, &found->odd, text->width + 1, error);
    return wrong_width(text, &found->misfit, text->width, error);
}

static fg_status choose_layout(const reading *text, layout *result, fg_error *error) {
    const fg_survey *found = &text->found;
    bool labels = text->kind == FG_TABLE_LABELS;
    if (!found->first.line && !found->lone.line)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: holds no numbers (expected %s)", text->name,
                       labels ? "labels" : "latents");
    if (found->gapped.line && !(found->separator == '\t' && found->lone.line))
        return FG_FAIL(error, FG_BAD_INPUT, "%s: line %" PRIu64 ": found an empty cell (expected a number)",
                       text->name, found->gapped.line);
    *result = (layout){found->row_count, found->lone.line ? &found->lone : NULL, false};
    if (labels && found->row_count == 1 && !found->lone.line && !found->worded.line)
        result->row_count = found->value_count;
    else if (has_index_column(text) && !found->odd.line && !(labels && found->lone.line))
        result->indexed = true;
    else if (found->worded.line && !(has_index_column(text) && found->first.first.kind == FG_CELL_TEXT))
        return not_a_number(text, &found->worded, error);
    else if (found->misfit.line)
        return read_irregular(text, result, error);
    else if (text->width == 1)
        read_column(text, result);
    else if (found->row_count > 1 && found->numbered_rows == found->row_count)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64 ": found an index and %" PRIu64 " values (expected %" PRIu64
                       "; if the first column holds values, give them a decimal point)",
                       text->name, found->first.line, text->width - 1, text->width);
    return FG_OK;
}

static fg_status apply_count(const reading *text, layout chosen, fg_table *table, fg_error *error) {
    table->row_count = chosen.row_count;
    if (!chosen.count)
        return FG_OK;
    const fg_cell *cell = &chosen.count->first;
    if (cell->value < 1 || cell->value != floorf(cell->value))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64 ": found '%.40s' (expected a count of 1 or more, or %" PRIu64
                       " values)",
                       text->name, cell->line, cell->text, text->width);
    uint64_t count = cell->digits_only ? strtoull(cell->text, NULL, 10) : (uint64_t)fminf(cell->value, 1e18f);
    if (count > chosen.row_count)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64 ": ends after %" PRIu64
                       " latents (expected %.40s, the count on line %" PRIu64 ")",
                       text->name, text->found.last_line, chosen.row_count, cell->text, cell->line);
    if (count < chosen.row_count)
        fg_error_set(&table->warning,
                     "%s: holds %" PRIu64 " latents, but its count is %" PRIu64 ": using the first %" PRIu64,
                     text->name, chosen.row_count, count, count);
    table->row_count = count;
    return FG_OK;
}

fg_status fg_table_parse_text(const fg_input *input, fg_table_kind kind, size_t width, fg_table *table,
                              fg_error *error) {
    reading text = {.name = input->name, .kind = kind, .width = width};
    char separator;
    layout chosen;
    FG_TRY(fg_survey_separator(input, width, &separator, error));
    FG_TRY(fg_scratch_open(input->name, &table->input, error));
    FG_TRY(fg_survey_text(input, separator, width, false, &table->input, &text.found, error));
    FG_TRY(choose_layout(&text, &chosen, error));
    if (text.found.shuffled.line)
        fg_error_set(&table->warning,
                     "%s: line %" PRIu64
                     ": the columns' names are out of order: using the columns as they stand",
                     text.name, text.found.shuffled.line);
    FG_TRY(apply_count(&text, chosen, table, error));
    table->array = (fg_npy){.shape = {2, {table->row_count, width}},
                            .kind = 'f',
                            .item_bytes = sizeof(float),
                            .offset = chosen.count && !chosen.indexed ? sizeof(float) : 0};
    if (!chosen.indexed)
        return FG_OK;
    table->input.size = 0;
    return fg_survey_text(input, separator, width, true, &table->input, &text.found, error);
}
