/* How a model's values become bytes. Devices and writers share it, so all outputs hold the same pixels. */
#ifndef FG_SHARED_PIXELS_H
#define FG_SHARED_PIXELS_H

#include "shared/portable.h"

#include <stddef.h>
#include <stdint.h>

typedef enum {
    FG_DTYPE_UINT8,
    FG_DTYPE_FLOAT32,
} fg_dtype;

typedef enum {
    FG_QUANTIZE_ROUND,    /* floor(127.5 x + 128) for values in [-1, 1] */
    FG_QUANTIZE_TRUNCATE, /* the course's (int)((x + 1) / 2 * 255) */
} fg_quantize_rule;

/* A byte is (x + before) * scale + after, each step rounded to float32, then clamped and truncated. */
typedef struct {
    float before, scale, after;
} fg_quantizer;

typedef struct {
    fg_dtype dtype;
    fg_quantizer quantizer; /* for uint8 */
} fg_pixel_format;

FG_INLINE size_t fg_dtype_bytes(fg_dtype dtype) {
    return dtype == FG_DTYPE_FLOAT32 ? sizeof(float) : 1;
}

/* Maps [low, high] to 0..255. */
FG_INLINE fg_quantizer fg_quantizer_for(fg_quantize_rule rule, float low, float high) {
    float scale = 255 / (high - low);
    fg_quantizer rounding = {0, scale, 0.5f - low * scale};
    fg_quantizer truncating = {-low, scale, 0};
    return rule == FG_QUANTIZE_ROUND ? rounding : truncating;
}

FG_INLINE uint8_t fg_quantize(fg_quantizer quantizer, float x) {
    float level = FG_ADD(FG_MUL(FG_ADD(x, quantizer.before), quantizer.scale), quantizer.after);
    level = level > 0 ? level : 0;
    return (uint8_t)(int)(level < 255 ? level : 255);
}

#endif
