#include "input/cells.h"

#include "shared/portable.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

static bool parse_special(const char *text, float *value) {
    bool infinite = strcasecmp(text, "inf") == 0 || strcasecmp(text, "infinity") == 0;
    *value = infinite ? INFINITY : NAN;
    return infinite || strcasecmp(text, "nan") == 0;
}

/* The nearest float32. One exact division gives it for short numbers; strtof gets the rest without a decimal
 * mark, so that no locale matters. */
static float convert(char *digits, int count, long exponent) {
    static const float powers[] = {1, 1e1f, 1e2f, 1e3f, 1e4f, 1e5f, 1e6f, 1e7f, 1e8f, 1e9f, 1e10f};
    uint32_t whole = 0;
    for (int i = 0; i < count && whole < 1 << 24; i++)
        whole = whole * 10 + (uint32_t)(digits[i] - '0');
    if (whole < 1 << 24 && exponent <= 0 && exponent > -(long)FG_LENGTH(powers))
        return (float)whole / powers[-exponent];
    snprintf(digits + count, 24, "e%ld", exponent);
    return strtof(digits, NULL);
}

static bool parse_magnitude(const char *text, fg_cell *cell) {
    char digits[FG_CELL_BYTES + 24];
    int count = 0;
    long exponent = 0;
    for (; is_digit(*text) || (!cell->decimal_mark && (*text == '.' || *text == ',')); text++) {
        if (is_digit(*text)) {
            digits[count++] = *text;
            exponent -= cell->decimal_mark != 0;
        } else {
            cell->decimal_mark = *text;
        }
    }
    if (count == 0)
        return !cell->decimal_mark && parse_special(text, &cell->value);
    if (cell->decimal_mark == ',' && (text[-1] == ',' || exponent == -count))
        return false; /* "1," and ",5" are pieces of a list */
    cell->digits_only = !cell->decimal_mark && !*text;
    if ((*text == 'e' || *text == 'E') && is_digit(text[1 + (text[1] == '-' || text[1] == '+')])) {
        char *end;
        long power = strtol(text + 1, &end, 10);
        exponent += FG_MAX(FG_MIN(power, 9999), -9999);
        text = end;
    }
    cell->value = convert(digits, count, exponent);
    return !*text;
}

static fg_cell_kind classify(fg_cell *cell) {
    bool negative = cell->text[0] == '-';
    if (!cell->text[0])
        return FG_CELL_EMPTY;
    if (!parse_magnitude(cell->text + (negative || cell->text[0] == '+'), cell))
        return FG_CELL_TEXT;
    cell->value = negative ? -cell->value : cell->value;
    return FG_CELL_NUMBER;
}

bool fg_is_spreadsheet_error(const char *text) {
    if (text[0] != '#')
        return false;
    const char *end = text + 1 + strspn(text + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ/0");
    return strcmp(text, "#N/A") == 0 || strcmp(text, "#NV") == 0 ||
           (end > text + 3 && (strcmp(end, "!") == 0 || strcmp(end, "?") == 0));
}

static bool starts_with_comment_mark(const char *text) {
    return (text[0] == '#' && !fg_is_spreadsheet_error(text)) || text[0] == '%' ||
           (text[0] == '/' && text[1] == '/');
}

static inline void advance(fg_cells *cells) {
    cells->next = fg_text_next(&cells->text);
}

void fg_cells_open(fg_cells *cells, const fg_input *input, char separator) {
    *cells = (fg_cells){.separator = (unsigned char)separator, .line = 1};
    fg_text_open(&cells->text, input);
    advance(cells);
}

static inline bool is_blank(int character) {
    return character == ' ' || character == '\t' || character == '[' || character == ']';
}

static inline bool at_line_end(const fg_cells *cells) {
    return cells->next == '\n' || cells->next == FG_END_OF_TEXT;
}

static inline bool at_separator(const fg_cells *cells) {
    return cells->separator == ' ' ? is_blank(cells->next) : cells->next == cells->separator;
}

/* Reads up to the separator or the line's end. Returns false if the cell is too long. */
static bool read_text(fg_cells *cells, fg_cell *cell) {
    size_t length = 0, kept = 0;
    int quote = 0, just_closed = 0;
    for (; !at_line_end(cells) && (quote || !at_separator(cells)); advance(cells)) {
        int character = cells->next;
        bool doubled = character == just_closed;
        just_closed = character == quote ? quote : 0;
        if (character == quote) {
            quote = 0;
        } else if (doubled || (length == 0 && (character == '"' || character == '\''))) {
            quote = character;
            cell->quoted = true;
        } else if (character == '#' && !quote && length > kept && kept < FG_CELL_BYTES &&
                   strspn(cell->text, "0123456789+-.,eE") == kept) {
            break; /* a comment after a number and a blank */
        } else if (length > 0 || !is_blank(character)) {
            if (length < FG_CELL_BYTES)
                cell->text[length] = (char)character;
            length++;
            kept = is_blank(character) ? kept : length;
        }
    }
    cell->text[FG_MIN(kept, FG_CELL_BYTES - 1)] = '\0';
    return kept < FG_CELL_BYTES;
}

/* Returns false if the line has no more cells. */
static bool read_cell(fg_cells *cells, fg_cell *cell) {
    bool after_blank = false;
    for (; is_blank(cells->next) && (cells->separator != '\t' || cells->next != '\t'); advance(cells))
        after_blank = true;
    if (cells->next == '#' && cells->column > 0 && (after_blank || !cells->after_separator)) {
        while (!at_line_end(cells))
            advance(cells);
        return false;
    }
    if (at_line_end(cells) && !cells->after_separator)
        return false;
    bool whole = read_text(cells, cell);
    cells->in_line = true;
    cells->after_separator = cells->separator != ' ' && at_separator(cells);
    if (cells->after_separator)
        advance(cells);
    cell->kind = whole ? classify(cell) : FG_CELL_TEXT;
    cell->has_comment_mark = cells->column == 0 && !cell->quoted && starts_with_comment_mark(cell->text);
    return true;
}

fg_status fg_cells_next(fg_cells *cells, fg_cell *cell, fg_error *error) {
    cell->line = cells->line;
    cell->column = cells->column;
    cell->value = 0;
    cell->decimal_mark = 0;
    cell->digits_only = cell->quoted = cell->has_comment_mark = false;
    if (read_cell(cells, cell)) {
        cells->column++;
        return FG_OK;
    }
    cell->kind = cells->in_line || cells->next == '\n' ? FG_CELL_END_OF_LINE : FG_CELL_END_OF_FILE;
    cells->in_line = cells->after_separator = false;
    cells->column = 0;
    if (cells->next == '\n') {
        cells->line++;
        advance(cells);
    }
    if (cells->text.status != FG_OK)
        *error = cells->text.error;
    return cells->text.status;
}

bool fg_is_one_of(const char *word, size_t length, const char *list) {
    for (size_t size; (size = strcspn(list, ",")) > 0; list += size + (list[size] == ','))
        if (size == length && strncasecmp(word, list, size) == 0)
            return true;
    return false;
}
