/* The types in which constants are stored. Computed values are float32. */
#ifndef FG_SHARED_ELEMENT_TYPE_H
#define FG_SHARED_ELEMENT_TYPE_H

#include "shared/portable.h"

#include <stddef.h>

typedef enum {
    FG_FLOAT32,
    FG_FLOAT64, /* only while a graph is built; it also holds the whole numbers of shapes and indices */
    FG_FLOAT16,
    FG_BFLOAT16,
} fg_element_type;

FG_INLINE size_t fg_element_bytes(fg_element_type type) {
    return type == FG_FLOAT64 ? 8 : type == FG_FLOAT32 ? 4 : 2;
}

/* Numbers of one type, not always aligned. */
typedef struct {
    const void *data;
    fg_element_type type;
} fg_array;

FG_INLINE fg_array fg_array_from(fg_array array, ptrdiff_t first) {
    array.data = (const char *)array.data + first * (ptrdiff_t)fg_element_bytes(array.type);
    return array;
}

#endif
