/* The names that a run's images take over from the pictures that they are made from. A *stem* is a relative
 * path without its ending, and an image's number is that of its stem. */
#ifndef FG_OUTPUT_INPUT_NAMES_H
#define FG_OUTPUT_INPUT_NAMES_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FG_MAX_STEM_BYTES = 200,
};

/* All zero is empty. */
typedef struct {
    char *text; /* from malloc: each stem with its closing zero, so that it can be broadcast */
    size_t bytes;

    /* From fg_input_names_index. */
    uint64_t count;
    const char **stems;
    uint64_t *sorted; /* the numbers, in the order of their stems */
} fg_input_names;

fg_status fg_input_names_index(fg_input_names *names, fg_error *error);

/* Refuses stems that would leave the output's folder, that are equal, or that the format of this
 * ending cannot hold. */
fg_status fg_input_names_check(const fg_input_names *names, const char *ending, fg_error *error);

/* The number of the stem of a path, whatever its ending; UINT64_MAX if there is none. */
uint64_t fg_input_names_find(const fg_input_names *names, const char *path);

void fg_input_names_free(fg_input_names *names);

#endif
