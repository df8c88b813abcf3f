/* The limits of our JPEG files, and their tables in the form that the GPU's encoder reads. */
#ifndef FG_SHARED_JPEG_H
#define FG_SHARED_JPEG_H

#include "shared/code.h"

enum {
    FG_JPEG_BLOCK_SAMPLES = 64,
    FG_JPEG_MAX_BLOCK_BYTES = 209, /* 64 codes of 16 bits, each with a value of 10 or 11 bits */
    FG_JPEG_MAX_HEADER_BYTES = 640,
};

typedef struct {
    uint8_t steps[FG_JPEG_BLOCK_SAMPLES]; /* of the quantizer, in zigzag order */
    fg_code dc[256], ac[256];
} fg_jpeg_component;

typedef struct {
    fg_jpeg_component components[2];       /* brightness, colour */
    uint8_t zigzag[FG_JPEG_BLOCK_SAMPLES]; /* the place in its block of each coefficient of the file */
    uint32_t header_bytes;
    uint8_t header[FG_JPEG_MAX_HEADER_BYTES]; /* all that comes before the first block */
} fg_jpeg_tables;

#endif
