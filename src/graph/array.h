/* Reads arrays of any element type. */
#ifndef FG_GRAPH_ARRAY_H
#define FG_GRAPH_ARRAY_H

#include "base/half.h"
#include "shared/element_type.h"
#include "shared/node.h"

static inline double fg_array_at(fg_array array, ptrdiff_t index) {
    union {
        double wide;
        float single;
        uint16_t half;
    } element;
    const void *from = fg_array_from(array, index).data;
    if (array.type == FG_FLOAT32)
        return memcpy(&element, from, sizeof element.single), element.single;
    if (array.type == FG_FLOAT64)
        return memcpy(&element, from, sizeof element.wide), element.wide;
    memcpy(&element, from, sizeof element.half);
    return array.type == FG_FLOAT16 ? fg_float_from_half(element.half) : fg_float_from_bfloat16(element.half);
}

/* Copies the elements that the access visits, in its order. `type` is the array's own, or float32. */
void fg_array_gather(fg_array from, const fg_access *access, fg_element_type type, void *to);

/* The first `count` elements as float32. */
void fg_array_widen(fg_array from, size_t count, float *to);

bool fg_array_is_finite(fg_array array, size_t count);

#endif
