/* RESIZE and GATHER keep tables among the float parameters. Copying bytes keeps C's aliasing rules. */
#ifndef FG_CPU_TABLES_H
#define FG_CPU_TABLES_H

#include "shared/layer.h"

#include <string.h>

static inline fg_blend fg_blend_at(const float *weights, int position) {
    fg_blend blend;
    memcpy(&blend, (const char *)weights + (size_t)position * sizeof blend, sizeof blend);
    return blend;
}

static inline void fg_blend_set(float *weights, int position, fg_blend blend) {
    memcpy((char *)weights + (size_t)position * sizeof blend, &blend, sizeof blend);
}

static inline int32_t fg_index_at(const float *weights, size_t position) {
    int32_t index;
    memcpy(&index, weights + position, sizeof index);
    return index;
}

static inline void fg_index_set(float *weights, size_t position, int32_t index) {
    memcpy(weights + position, &index, sizeof index);
}

#endif
