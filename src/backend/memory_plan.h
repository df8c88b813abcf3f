/* The memory planner of both backends: buffers that are never in use at the same step share their bytes. */
#ifndef FG_BACKEND_MEMORY_PLAN_H
#define FG_BACKEND_MEMORY_PLAN_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    size_t bytes;    /* 0: it needs no place */
    int first, last; /* the steps that use it, both included */
    size_t offset;   /* set by the planner, to a sum of other buffers' sizes */
} fg_live_range;

/* Places the largest first, each at the lowest offset that is free for all its steps. False if memory ran
 * out. */
bool fg_plan_memory(fg_live_range *buffers, size_t count, size_t *total_bytes);

#endif
