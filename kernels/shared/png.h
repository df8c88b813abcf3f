/* The filters of our PNG files, which the host's encoder and the GPU's both choose. */
#ifndef FG_SHARED_PNG_H
#define FG_SHARED_PNG_H

#include "shared/portable.h"

#include <stdbool.h>
#include <stddef.h>

enum {
    FG_PNG_FILTER_LEFT = 1,
    FG_PNG_FILTER_PAETH = 4,
    FG_PNG_MIN_PAETH_BYTES = 16, /* after a row's first pixel */
};

/* The top row has no row above it, and a very short one has no room for the host's vectors. */
FG_INLINE int fg_png_row_filter(bool top, size_t row_bytes, size_t channels) {
    return top || row_bytes < channels + FG_PNG_MIN_PAETH_BYTES ? FG_PNG_FILTER_LEFT : FG_PNG_FILTER_PAETH;
}

#endif
