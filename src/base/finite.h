#ifndef FG_BASE_FINITE_H
#define FG_BASE_FINITE_H

#include <float.h>
#include <math.h>
#include <stddef.h>

/* The position of the first NaN or infinity, or `count` if there is none. */
static inline size_t fg_first_not_finite(const float *values, size_t count) {
    int any = 0; /* a pass without branches vectorises, and is usually the only one */
    for (size_t i = 0; i < count; i++)
        any |= !(fabsf(values[i]) <= FLT_MAX);
    size_t position = any ? 0 : count;
    while (position < count && isfinite(values[position]))
        position++;
    return position;
}

#endif
