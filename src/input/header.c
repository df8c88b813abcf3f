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
static bool parse_name(const fg_cell *cell, size_t column, numbered_name *name) {
    const char *text = cell->text;
    name->column = column;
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

static void refuse(fg_header *header, size_t culprit, const char *problem) {
    header->kind = FG_HEADER_UNCLEAR;
    header->culprit = culprit;
    header->problem = problem;
}

/* Looks for as many names of one pattern, with different numbers, as a row has values. Plain numbers must
 * count from 0 or 1. Returns how many names share the most common pattern. */
static size_t match_numbered(const fg_line *line, const fg_table_spec *spec, numbered_name *names,
                             fg_header *header) {
    const numbered_name *chosen = NULL, *rival = NULL;
    size_t count = 0, most_alike = 0;
    for (size_t i = 0; i < line->count; i++)
        count += parse_name(&line->cells[i], i, &names[count]);
    qsort(names, count, sizeof *names, by_pattern_and_number);
    for (size_t first = 0, end = 1; first < count; first = end++) {
        bool repeats = false, plain = strcmp(names[first].pattern, "#") == 0;
        for (; end < count && strcasecmp(names[end].pattern, names[first].pattern) == 0; end++)
            repeats |= names[end].number == names[end - 1].number;
        most_alike = FG_MAX(most_alike, end - first);
        bool counts =
            names[first].number <= 1 && names[end - 1].number == names[first].number + spec->width - 1;
        if (end - first != spec->width || repeats || (plain && !counts))
            continue;
        if (!chosen || is_expected_pattern(names[first].pattern, spec))
            chosen = names + first;
        else
            rival = names + first;
    }
    if (!chosen)
        return most_alike;
    for (size_t i = 0; i < spec->width; i++)
        header->columns[i] = chosen[i].column;
    header->kind = FG_HEADER_NAMED;
    header->is_numbers = strcmp(chosen->pattern, "#") == 0;
    if (rival && !is_expected_pattern(chosen->pattern, spec))
        refuse(header, rival->column, "starts a second set of names for the values");
    return most_alike;
}

/* For a table of one value a row. A column `class` often holds names beside the numbers under `label`. */
static void match_one_name(const fg_line *line, const fg_table_spec *spec, fg_header *header) {
    static const char *const label_names[] = {
        "label,labels,label_id,label_idx,label_index,class_id,classid,class_idx,class_index,class_label",
        "class,classes,cls,target,y,category"};
    const char *own_name = spec->name ? spec->name : "z,z0";
    for (size_t rank = 0; rank < FG_LENGTH(label_names) && !header->kind; rank++) {
        const char *wanted = spec->kind == FG_TABLE_LABELS ? label_names[rank] : own_name;
        for (size_t i = 0; i < line->count; i++) {
            if (!fg_is_one_of(line->cells[i].text, strlen(line->cells[i].text), wanted))
                continue;
            if (header->kind) {
                refuse(header, i, "is a second name for the values");
                return;
            }
            header->kind = FG_HEADER_NAMED;
            header->columns[0] = i;
        }
    }
    if (!header->kind && line->count == 2 && line->start == 1 && strcmp(line->cells[1].text, "0") == 0) {
        header->kind = FG_HEADER_NAMED; /* as pandas names a series */
        header->is_numbers = true;
        header->columns[0] = 1;
    }
}

/* Takes all columns but those that describe rows, in the order in which they stand. */
static void match_remaining(const fg_line *line, const fg_table_spec *spec, size_t most_alike,
                            fg_header *header) {
    size_t count = 0, width = spec->width, index = line->start;
    for (size_t i = 0; i < line->count; i++) {
        const char *name = line->cells[i].text;
        bool describes =
            fg_header_names_index(name) ||
            (spec->kind == FG_TABLE_LATENTS && fg_is_one_of(name, strlen(name), "label,class,target,score"));
        index = describes && name[0] ? i : index;
        if (!describes && count++ < width)
            header->columns[count - 1] = i;
    }
    if (count < width)
        refuse(header, index, "names no value, and too few columns are left");
    else if (count == width && most_alike > 1 && 2 * most_alike > width)
        refuse(header, header->columns[0], "starts columns that are not all numbered alike");
    else if (count == width && (width > 1 || line->end > 1)) /* one unknown word could be a class's name */
        header->kind = FG_HEADER_REMAINING;
}

fg_status fg_header_match(const fg_line *line, const fg_table_spec *spec, fg_header *header,
                          fg_error *error) {
    *header = (fg_header){.kind = FG_HEADER_NONE};
    if (line->filled < spec->width)
        return FG_OK;
    header->columns = calloc(spec->width, sizeof *header->columns);
    numbered_name *names = malloc(line->count * sizeof *names);
    if (!header->columns || !names) {
        free(names);
        return FG_FAIL(error, FG_FAILURE, "out of memory for a table's header");
    }
    size_t most_alike = 0;
    if (spec->width == 1)
        match_one_name(line, spec, header);
    else
        most_alike = match_numbered(line, spec, names, header);
    free(names);
    if (!header->kind && !line->numbers)
        match_remaining(line, spec, most_alike, header);
    return FG_OK;
}
