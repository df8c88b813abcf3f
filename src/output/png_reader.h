/* Reads back the PNGs that codecs/png.c writes. It is no reader for PNGs from elsewhere. */
#ifndef FG_OUTPUT_PNG_READER_H
#define FG_OUTPUT_PNG_READER_H

#include "shared/layer.h"

#include <stdbool.h>

/* A chunk of a PNG file. */
typedef struct {
    const uint8_t *data;
    size_t size;
} fg_png_chunk;

/* Steps to the file's next IDAT chunk. Start with a chunk that is all zero. */
bool fg_png_next_data(const uint8_t *file, size_t file_size, fg_png_chunk *chunk);

/* Decodes the top `shape.height` rows of a picture of that width and those channels. False if the file does
 * not hold them, or memory runs out. */
bool fg_png_decode(const uint8_t *file, size_t file_size, fg_shape shape, uint8_t *pixels);

#endif
