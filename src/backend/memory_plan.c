#include "backend/memory_plan.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    fg_live_range *buffer;
} entry;

static int largest_first(const void *left, const void *right) {
    const fg_live_range *a = ((const entry *)left)->buffer, *b = ((const entry *)right)->buffer;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return a < b ? -1 : a > b;
}

/* `placed` is sorted by offset. */
static size_t lowest_free_offset(const fg_live_range *buffer, const entry *placed, size_t count) {
    size_t offset = 0;
    for (size_t i = 0; i < count && placed[i].buffer->offset < offset + buffer->bytes; i++) {
        const fg_live_range *other = placed[i].buffer;
        if (other->first <= buffer->last && buffer->first <= other->last &&
            other->offset + other->bytes > offset)
            offset = other->offset + other->bytes;
    }
    return offset;
}

bool fg_plan_memory(fg_live_range *buffers, size_t count, size_t *total_bytes) {
    entry *order = malloc((count + 1) * sizeof *order);
    if (!order)
        return false;
    for (size_t i = 0; i < count; i++)
        order[i].buffer = &buffers[i];
    qsort(order, count, sizeof *order, largest_first);
    *total_bytes = 0;
    for (size_t placed = 0; placed < count && order[placed].buffer->bytes > 0; placed++) {
        fg_live_range *buffer = order[placed].buffer;
        buffer->offset = lowest_free_offset(buffer, order, placed);
        size_t position = placed;
        while (position > 0 && order[position - 1].buffer->offset > buffer->offset)
            position--;
        memmove(order + position + 1, order + position, (placed - position) * sizeof *order);
        order[position].buffer = buffer;
        if (buffer->offset + buffer->bytes > *total_bytes)
            *total_bytes = buffer->offset + buffer->bytes;
    }
    free(order);
    return true;
}
