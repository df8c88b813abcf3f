/* Encodes PNG, whole or in strips of rows that threads make apart. Each call returns the end of
 * its output. */
#ifndef FG_CODECS_PNG_H
#define FG_CODECS_PNG_H

#include "shared/layer.h"

#include <stdbool.h>

enum {
    FG_PNG_FRAME_BYTES = 64,      /* holds what fg_png_begin or fg_png_end writes */
    FG_PNG_CHUNK_START_BYTES = 8, /* its length and its type */
};

/* Rows of a picture. Only its first strip is not preceded in memory by the row above. */
typedef struct {
    const uint8_t *pixels;
    fg_shape shape;
    bool first, last;
} fg_png_strip;

/* What the zlib stream's checksum covers. All zero is nothing. */
typedef struct {
    uint64_t bytes;
    uint32_t adler;
} fg_png_sum;

/* The room that a strip of this shape, or a whole picture, needs: for `work`, and for the output. */
size_t fg_png_work_bytes(fg_shape shape);
size_t fg_png_bound(fg_shape shape);

uint8_t *fg_png_encode(const uint8_t *pixels, fg_shape shape, uint8_t *work, uint8_t *to);

uint8_t *fg_png_begin(fg_shape shape, uint8_t *to);
uint8_t *fg_png_encode_strip(fg_png_strip strip, fg_png_sum *sum, uint8_t *work, uint8_t *to);
fg_png_sum fg_png_sum_join(fg_png_sum first, fg_png_sum second);
uint8_t *fg_png_end(fg_png_sum sum, uint8_t *to);

/* Frames the data that already lies between `chunk + FG_PNG_CHUNK_START_BYTES` and `end`. */
uint8_t *fg_png_close_chunk(uint8_t *chunk, const char *type, uint8_t *end);

#endif
