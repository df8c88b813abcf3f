/* Labels and integer inputs travel as float32. */
#ifndef FG_INPUT_WHOLE_H
#define FG_INPUT_WHOLE_H

#include <math.h>
#include <stdbool.h>

enum {
    FG_MAX_WHOLE = (1 << 24) - 1, /* larger whole numbers may have been rounded on the way */
};

static inline bool fg_is_whole(float value, int min, int max) {
    return (double)value >= min && (double)value <= max && value == floorf(value);
}

#endif
