/* Allocating, so that a failure is a status with a message. */
#ifndef FG_BASE_ALLOCATE_H
#define FG_BASE_ALLOCATE_H

#include "base/error.h"

#include <stdlib.h>

/* Zeroed memory for `count` items, which may be 0; the caller frees it. NULL if there is none, and the
 * message then names `what`, such as "the manifests". */
static inline void *fg_allocate(size_t count, size_t size, const char *what, fg_error *error) {
    void *memory = count && size ? calloc(count, size) : calloc(1, 1);
    if (!memory)
        fg_error_set(error, "out of memory for %s (%.0f bytes)", what, (double)count * (double)size);
    return memory;
}

/* Sets a typed pointer and gives a status: `FG_TRY(FG_ALLOCATE(rows, count, "the rows", error));`. */
#define FG_ALLOCATE(pointer, count, what, error)                                                             \
    (((pointer) = fg_allocate((size_t)(count), sizeof *(pointer), (what), (error))) ? FG_OK : FG_FAILURE)

#endif
