/* Which images of a sequence a run makes, in order: one range, or a list of them. */
#ifndef FG_BASE_SELECTION_H
#define FG_BASE_SELECTION_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The most images in one run, and the end of the indices. */
#define FG_MAX_IMAGES (UINT64_C(1) << 40)
#define FG_MAX_INDEX (UINT64_C(1) << 63)

typedef struct {
    uint64_t first, count;
} fg_range;

typedef struct {
    uint64_t position; /* in the run */
    fg_range indices;
} fg_selection_part;

typedef struct {
    fg_selection_part *parts;
    size_t part_count;
    uint64_t count, largest;
} fg_selection;

/* From a list such as "1,2,5-10" or, if that is NULL, from `range`. */
fg_status fg_selection_make(const char *list, fg_range range, fg_selection *selection, fg_error *error);
void fg_selection_free(fg_selection *selection); /* safe on all zero */

/* The index at `position`, and how many consecutive indices start there. */
fg_range fg_selection_at(const fg_selection *selection, uint64_t position);

/* From the smallest index to the largest. */
fg_range fg_selection_span(const fg_selection *selection);

/* Looks for an index that is chosen twice. */
fg_status fg_selection_find_repeat(const fg_selection *selection, bool *found, uint64_t *index,
                                   fg_error *error);

#endif
