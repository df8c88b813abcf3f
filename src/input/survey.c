#include "input/survey.h"

#include "shared/portable.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    SAMPLE_BYTES = 32 << 10,
    SAMPLE_BYTES_PER_VALUE = 128, /* so that the sample reaches past a header of any width */
    WAITING_VALUES = 1 << 14,
};

fg_status fg_survey_separator(const fg_input *text, size_t width, char *separator, fg_error *error) {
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

typedef struct {
    fg_cells cells;
    size_t width;
    bool indexed;
    fg_survey *survey;
    fg_cell previous_first;
    fg_cell first_decimal; /* sets the mark that all must use */
    fg_input *values;
    size_t waiting_count;
    float waiting[WAITING_VALUES];
} surveyor;

/* What a row has shown so far. */
typedef struct {
    fg_row row;
    uint64_t numbers, fractions;
    uint64_t counting; /* how many of its last cells count up by one */
    float last;
    uint64_t numbered_names, last_name; /* as in z0, z1 */
    bool indented, gapped, shuffled;
    fg_cell fault, decimal, clash; /* the first of each; line 0 if there is none */
    uint64_t fault_column;
} row_facts;

static fg_status flush(surveyor *work, fg_error *error) {
    size_t size = work->waiting_count * sizeof(float);
    work->waiting_count = 0;
    return fg_scratch_append(work->values, work->waiting, size, error);
}

static void note_name(row_facts *facts, const char *name) {
    const char *digits = strpbrk(name, "0123456789");
    facts->counting = 0;
    if (!digits)
        return;
    uint64_t number = strtoull(digits, NULL, 10);
    facts->shuffled |= facts->numbered_names++ > 0 && number < facts->last_name;
    facts->last_name = number;
}

static void note_cell(row_facts *facts, const fg_cell *cell) {
    bool number = cell->kind == FG_CELL_NUMBER;
    if (facts->row.width++ == 0) {
        facts->row.line = cell->line;
        facts->row.first = *cell;
    }
    if (!facts->fault.line && (number ? !isfinite(cell->value) : facts->row.width > 1)) {
        facts->fault = *cell;
        facts->fault_column = facts->row.width;
    }
    if (!number) {
        note_name(facts, cell->text);
        return;
    }
    facts->counting = cell->value == facts->last + 1 ? facts->counting + 1 : 1;
    facts->last = cell->value;
    facts->numbers++;
    facts->fractions += !cell->digits_only;
    if (cell->decimal_mark && !facts->decimal.line)
        facts->decimal = *cell;
    else if (cell->decimal_mark && cell->decimal_mark != facts->decimal.decimal_mark)
        facts->clash = *cell;
}

/* Leaves the row without a line at the end of the file. */
static fg_status read_row(surveyor *work, row_facts *facts, fg_error *error) {
    *facts = (row_facts){.numbers = 0};
    for (bool after_empty = false;;) {
        fg_cell cell;
        FG_TRY(fg_cells_next(&work->cells, &cell, error));
        if (cell.kind == FG_CELL_END_OF_FILE || (cell.kind == FG_CELL_END_OF_LINE && facts->row.width))
            return FG_OK;
        if (cell.kind == FG_CELL_TEXT || cell.kind == FG_CELL_NUMBER) {
            *(facts->row.width ? &facts->gapped : &facts->indented) |= after_empty;
            note_cell(facts, &cell);
        }
        after_empty = cell.kind == FG_CELL_EMPTY;
        if (cell.kind != FG_CELL_NUMBER || (work->indexed && facts->row.width == 1))
            continue;
        if (work->waiting_count == WAITING_VALUES)
            FG_TRY(flush(work, error));
        work->waiting[work->waiting_count++] = cell.value;
    }
}

/* A title or header has words and few numbers, or numbers its columns as pandas does. A row of values with a
 * slip in it must not pass for one. */
static bool is_heading(const surveyor *work, const row_facts *facts) {
    uint64_t width = work->width, words = facts->row.width - facts->numbers;
    bool ends_numbering = facts->last == (float)(width - 1) || facts->last == (float)width;
    if (width == 1)
        return facts->numbers == 0 ||
               (facts->indented && facts->row.width == 1 && facts->counting && facts->last == 0);
    if (facts->counting >= width && facts->row.width <= width + 1 && ends_numbering &&
        (width > 4 || !facts->fractions))
        return true;
    return words > 0 && facts->numbers < FG_CEIL_DIV(width, 2) &&
           facts->fractions <= (work->survey->lone.line ? 0 : words);
}

static fg_status check_cells(surveyor *work, const row_facts *facts, fg_error *error) {
    const char *name = work->cells.text.input->name;
    if (facts->fault.line)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64 ", value %" PRIu64 ": found '%.40s' (expected a %s)", name,
                       facts->fault.line, facts->fault_column, facts->fault.text,
                       facts->fault.kind == FG_CELL_TEXT ? "number" : "finite float32");
    if (!work->first_decimal.line)
        work->first_decimal = facts->decimal;
    const fg_cell *other =
        facts->decimal.decimal_mark != work->first_decimal.decimal_mark ? &facts->decimal : &facts->clash;
    if (other->line)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: line %" PRIu64
                       ": found '%.40s' after '%.40s' (expected decimal points or commas, not both)",
                       name, other->line, other->text, work->first_decimal.text);
    return FG_OK;
}

static void note_first(fg_row *noted, bool applies, const fg_row *row) {
    if (applies && !noted->line)
        *noted = *row;
}

/* An index is a name or a whole number, and differs from the one above it. */
static void note_row(surveyor *work, const row_facts *facts) {
    fg_survey *survey = work->survey;
    const fg_row *row = &facts->row;
    bool worded = row->first.kind == FG_CELL_TEXT;
    survey->last_line = row->line;
    if (!survey->first.line && !survey->lone.line && row->width == 1 && !worded) {
        survey->lone = *row;
        return;
    }
    bool index = worded || (row->first.value == floorf(row->first.value) && row->first.value >= 0 &&
                            strcmp(row->first.text, work->previous_first.text) != 0);
    bool next_number =
        survey->row_count ? row->first.value == work->previous_first.value + 1 : row->first.value <= 1;
    survey->numbered_rows += !worded && row->first.digits_only && next_number && facts->fractions;
    work->previous_first = row->first;
    note_first(&survey->first, true, row);
    note_first(&survey->misfit, row->width != work->width, row);
    note_first(&survey->odd, row->width != survey->first.width, row);
    note_first(&survey->worded, worded, row);
    note_first(&survey->unnamed, !index && row->width == work->width + 1, row);
    note_first(&survey->gapped, facts->gapped, row);
    survey->row_count++;
    survey->value_count += row->width;
}

fg_status fg_survey_text(const fg_input *text, char separator, size_t width, bool indexed, fg_input *values,
                         fg_survey *survey, fg_error *error) {
    *survey = (fg_survey){.separator = separator};
    surveyor work = {.width = width, .indexed = indexed, .survey = survey, .values = values};
    fg_cells_open(&work.cells, text, separator);
    for (;;) {
        row_facts facts;
        if (!survey->first.line)
            FG_TRY(flush(&work, error));
        uint64_t stored = values->size;
        FG_TRY(read_row(&work, &facts, error));
        if (!facts.row.line)
            return flush(&work, error);
        if (!survey->first.line && is_heading(&work, &facts)) {
            note_first(&survey->shuffled, facts.shuffled && facts.numbered_names >= width, &facts.row);
            values->size = stored; /* takes its numbers back */
            work.waiting_count = 0;
        } else {
            FG_TRY(check_cells(&work, &facts, error));
            note_row(&work, &facts);
        }
    }
}
