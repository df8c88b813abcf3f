#include "base/selection.h"

#include "base/allocate.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Skips blanks on both sides. */
static bool parse_index(const char **text, uint64_t *index) {
    const char *digits = *text + strspn(*text, " \t\r\n");
    if (*digits < '0' || *digits > '9')
        return false;
    char *end;
    *index = strtoull(digits, &end, 10);
    *text = end + strspn(end, " \t\r\n");
    return *index < FG_MAX_INDEX;
}

static bool parse_range(const char **text, fg_range *range) {
    if (!parse_index(text, &range->first))
        return false;
    uint64_t last = range->first;
    if (**text == '-') {
        ++*text;
        if (!parse_index(text, &last))
            return false;
    }
    range->count = last - range->first + 1;
    return last >= range->first && (**text == ',' || **text == '\0');
}

static fg_status append(fg_selection *selection, fg_range range, fg_error *error) {
    if (range.count > FG_MAX_IMAGES - selection->count)
        return FG_FAIL(error, FG_BAD_INPUT, "too many images for one run (the limit is %" PRIu64 ")",
                       FG_MAX_IMAGES);
    if (range.first > FG_MAX_INDEX - range.count)
        return FG_FAIL(error, FG_BAD_INPUT, "first index %" PRIu64 ": indices must stay below %" PRIu64,
                       range.first, FG_MAX_INDEX);
    uint64_t last = range.first + range.count - 1;
    selection->parts[selection->part_count++] = (fg_selection_part){selection->count, range};
    selection->count += range.count;
    selection->largest = last > selection->largest ? last : selection->largest;
    return FG_OK;
}

static fg_status append_list(fg_selection *selection, const char *list, fg_error *error) {
    do {
        const char *item = list;
        fg_range range;
        if (!parse_range(&list, &range))
            return FG_FAIL(error, FG_BAD_INPUT,
                           "found '%.*s' (expected a number or a rising range, as in 1,2,5-10)",
                           (int)strcspn(item, ","), item);
        FG_TRY(append(selection, range, error));
    } while (*list++ == ',');
    return FG_OK;
}

fg_status fg_selection_make(const char *list, fg_range range, fg_selection *selection, fg_error *error) {
    *selection = (fg_selection){0};
    FG_TRY(FG_ALLOCATE(selection->parts, list ? strlen(list) / 2 + 1 : 1, "the indices", error));
    fg_status status = list ? append_list(selection, list, error) : append(selection, range, error);
    if (status != FG_OK)
        fg_selection_free(selection);
    return status;
}

void fg_selection_free(fg_selection *selection) {
    free(selection->parts);
    *selection = (fg_selection){0};
}

fg_range fg_selection_at(const fg_selection *selection, uint64_t position) {
    size_t low = 0;
    for (size_t high = selection->part_count; high - low > 1;) {
        size_t middle = (low + high) / 2;
        if (selection->parts[middle].position <= position)
            low = middle;
        else
            high = middle;
    }
    fg_selection_part part = selection->parts[low];
    uint64_t skipped = position - part.position;
    return (fg_range){part.indices.first + skipped, part.indices.count - skipped};
}

fg_range fg_selection_span(const fg_selection *selection) {
    uint64_t smallest = selection->largest;
    for (size_t i = 0; i < selection->part_count; i++)
        if (selection->parts[i].indices.first < smallest)
            smallest = selection->parts[i].indices.first;
    return (fg_range){smallest, selection->largest - smallest + 1};
}

static int by_first_index(const void *left, const void *right) {
    const fg_selection_part *a = left, *b = right;
    return (a->indices.first > b->indices.first) - (a->indices.first < b->indices.first);
}

fg_status fg_selection_find_repeat(const fg_selection *selection, bool *found, uint64_t *index,
                                   fg_error *error) {
    fg_selection_part *sorted;
    FG_TRY(FG_ALLOCATE(sorted, selection->part_count, "the indices", error));
    memcpy(sorted, selection->parts, selection->part_count * sizeof *sorted);
    qsort(sorted, selection->part_count, sizeof *sorted, by_first_index);
    *found = false;
    for (size_t i = 1; i < selection->part_count && !*found; i++) {
        *index = sorted[i].indices.first;
        *found = *index < sorted[i - 1].indices.first + sorted[i - 1].indices.count;
    }
    free(sorted);
    return FG_OK;
}
