#include "input/header.h"

#include "shared/portable.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* A name with a number in it: z12 has the pattern "z#" and the number 12. */
typedef struct {
    char pattern[FG_CELL_BYTES];
    uint64_t number;
    size_t column;
} numbered_name;

bool fg_header_names_index(const char *name) {
    return !name[0] || strncasecmp(name, "unnamed:", 8) == 0 ||
           fg_is_one_of(
               name, strlen(name),
               "id,index,idx,no,no.,nr,row,seed,name,file,filename,path,image,image_id,sample,sample_id,"
               "note,notes,comment,comments,remark,remarks,description");
}

/* The last run of digits is the number. */
static bool parse_name(const fg_cell *cell, numbered_name *name) {
    const char *text = cell->text;
    name->column = (size_t)cell->column;
    if (cell->kind == FG_CELL_NUMBER) {
        bool whole = cell->value >= 0 && cell->value < 1e9f && cell->value == floorf(cell->value);
        memcpy(name->pattern, "#", 2);
        name->number = whole ? (uint64_t)cell->value : 0;
        return whole;
    }
    size_t end = strlen(text);
    while (end > 0 && (text[end - 1] < '0' || text[end - 1] > '9'))
        end--;
    size_t start = end;
    while (start > 0 && text[start - 1] >= '0' && text[start - 1] <= '9')
        start--;
    if (start == end || fg_header_names_index(text))
        return false;
    memcpy(name->pattern, text, start);
    name->pattern[start] = '#';
    memcpy(name->pattern + start + 1, text + end, strlen(text + end) + 1);
    name->number = strtoull(text + start, NULL, 10);
    return true;
}

static int by_pattern_and_number(const void *left, const void *right) {
    const numbered_name *a = left, *b = right;
    int order = strcasecmp(a->pattern, b->pattern);
    return order ? order : (a->number > b->number) - (a->number < b->number);
}

/* Whether the pattern is "z#" for latents, or "attrs_#" for an input named attrs. */
static bool is_expected_pattern(const char *pattern, const fg_table_spec *spec) {
    size_t length = strcspn(pattern, "#");
    while (length > 0 && strchr("_ .-", pattern[length - 1]))
        length--;
    return fg_is_one_of(pattern, length, spec->name ? spec->name : "z,latent,latents");
}

static void use_names(const numbered_name *names, size_t width, fg_columns *columns) {
    for (size_t i = 0; i < width; i++) {
        columns->places[names[i].column] = i;
        columns->reordered |= i > 0 && names[i].column < names[i - 1].column;
    }
    columns->first = names[0].column;
    columns->last = names[width - 1].column;
    columns->counts_columns = strcmp(names[0].pattern, "#") == 0 && names[0].number <= 1 &&
                              names[width - 1].number == names[0].number + width - 1;
}

/* Looks for as many names of one pattern, with different numbers, as a row has values. */
static void match_numbered_names(numbered_name *names, size_t count, const fg_table_spec *spec,
                                 fg_columns *columns) {
    const numbered_name *chosen = NULL, *rival = NULL;
    qsort(names, count, sizeof *names, by_pattern_and_number);
    for (size_t first = 0, end = 1; first < count; first = end++) {
        bool repeats = false;
        for (; end < count && strcasecmp(names[end].pattern, names[first].pattern) == 0; end++)
            repeats |= names[end].number == names[end - 1].number;
        columns->numbered_count = FG_MAX(columns->numbered_count, end - first);
        if (end - first != spec->width || repeats)
            continue;
        if (!chosen || is_expected_pattern(names[first].pattern, spec))
            chosen = names + first;
        else
            rival = names + first;
    }
    if (!chosen)
        return;
    use_names(chosen, spec->width, columns);
    bool ambiguous = rival && !is_expected_pattern(chosen->pattern, spec);
    columns->match = ambiguous ? FG_HEADER_NAMES_SEVERAL : FG_HEADER_NAMES_VALUES;
    columns->other = ambiguous ? rival->column : 0;
}

static fg_status match_many_names(const fg_line *header, const fg_table_spec *spec, fg_columns *columns,
                                  fg_error *error) {
    numbered_name *names = malloc(header->count * sizeof *names);
    if (!names)
        return FG_FAIL(error, FG_FAILURE, "out of memory for a table's header");
    size_t count = 0;
    for (size_t i = 0; i < header->count; i++)
        count += parse_name(&header->cells[i], &names[count]);
    match_numbered_names(names, count, spec, columns);
    free(names);
    return FG_OK;
}

/* For a table of one value a row. A column `class` often holds names beside the numbers under `label`. */
static void match_one_name(const fg_line *header, const fg_table_spec *spec, fg_columns *columns) {
    static const char *const label_names[] = {
        "label,labels,label_id,label_idx,label_index,class_id,classid,class_idx,class_index,class_label",
        "class,classes,cls,target,y,category"};
    for (size_t rank = 0; rank < FG_LENGTH(label_names) && !columns->match; rank++) {
        const char *wanted = spec->kind == FG_TABLE_LABELS ? label_names[rank]
                             : spec->name                  ? spec->name
                                                           : "z,z0";
        for (size_t i = 0; i < header->count; i++) {
            if (!fg_is_one_of(header->cells[i].text, strlen(header->cells[i].text), wanted))
                continue;
            if (columns->match) {
                columns->match = FG_HEADER_NAMES_SEVERAL;
                columns->other = i;
                return;
            }
            columns->match = FG_HEADER_NAMES_VALUES;
            columns->first = columns->last = i;
            columns->places[i] = 0;
        }
    }
}

/* Takes all columns but those that identify rows, in the order in which they stand. */
static void match_remaining_names(const fg_line *header, size_t width, fg_columns *columns) {
    size_t count = 0;
    for (size_t i = 0; i < header->count; i++) {
        if (fg_header_names_index(header->cells[i].text)) {
            columns->other = header->cells[i].text[0] ? i : columns->other;
            continue;
        }
        columns->first = count ? columns->first : i;
        columns->last = i;
        columns->places[i] = count++;
    }
    if (count == width)
        columns->match = FG_HEADER_LEAVES_VALUES;
    else if (count < width && header->filled_count >= width)
        columns->match = FG_HEADER_LEAVES_TOO_FEW;
}

fg_status fg_header_choose_columns(const fg_line *header, const fg_table_spec *spec, fg_columns *columns,
                                   fg_error *error) {
    *columns = (fg_columns){.places = malloc(header->count * sizeof *columns->places)};
    if (!columns->places)
        return FG_FAIL(error, FG_FAILURE, "out of memory for a table's header");
    for (size_t i = 0; i < header->count; i++)
        columns->places[i] = FG_UNUSED_COLUMN;
    if (spec->width == 1)
        match_one_name(header, spec, columns);
    else
        FG_TRY(match_many_names(header, spec, columns, error));
    if (!columns->match)
        match_remaining_names(header, spec->width, columns);
    return FG_OK;
}
