#include "graph/invocation.h"

#include <stdlib.h>

fg_status fg_invocations_append(fg_invocation_list *list, fg_invocation invocation, fg_error *error) {
    if (list->count == FG_MAX_INVOCATIONS)
        return FG_FAIL(error, FG_BAD_INPUT, "an image needs more than the limit of %d runs of a network",
                       FG_MAX_INVOCATIONS);
    if (list->count == list->capacity) {
        int capacity = 2 * list->capacity + 1;
        fg_invocation *grown = realloc(list->at, (size_t)capacity * sizeof *grown);
        if (!grown)
            return FG_FAIL(error, FG_FAILURE, "out of memory for %d invocations", capacity);
        list->at = grown;
        list->capacity = capacity;
    }
    list->at[list->count++] = invocation;
    return FG_OK;
}

int fg_invocations_of(const fg_invocation_list *list, int network) {
    int count = 0;
    for (int i = 0; i < list->count; i++)
        count += list->at[i].network == network;
    return count;
}
