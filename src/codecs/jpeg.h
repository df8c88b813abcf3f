/* Encodes baseline JPEG through libjpeg-turbo, with its defaults: the integer DCT, the standard's Huffman
 * tables, and colour at half the resolution (4:2:0). Rows are added from the top, any number at a time. */
#ifndef FG_CODECS_JPEG_H
#define FG_CODECS_JPEG_H

#include "base/error.h"
#include "shared/jpeg.h"
#include "shared/layer.h"

enum {
    FG_JPEG_MAX_SIDE = 65500,
};

typedef struct fg_jpeg fg_jpeg;

/* Receives the file's bytes, in order. */
typedef fg_status fg_jpeg_output(void *context, const uint8_t *data, size_t size, fg_error *error);

/* Refuses pictures that JPEG cannot hold, and any in a build without libjpeg-turbo. */
fg_status fg_jpeg_check(fg_shape shape, fg_error *error);

/* No file is larger, even if every byte of its blocks is 0xff and so is followed by a zero. */
static inline size_t fg_jpeg_bound(fg_shape shape) {
    size_t squares = FG_CEIL_DIV((size_t)shape.height, 16) * FG_CEIL_DIV((size_t)shape.width, 16);
    return FG_JPEG_MAX_HEADER_BYTES + squares * (shape.channels == 1 ? 4 : 6) * 2 * FG_JPEG_MAX_BLOCK_BYTES;
}

fg_status fg_jpeg_open(fg_shape shape, int quality, fg_jpeg_output *output, void *context, fg_jpeg **opened,
                       fg_error *error);

/* The call that adds the last row also ends the file. After a failure, only closing is allowed. */
fg_status fg_jpeg_add_rows(fg_jpeg *jpeg, const uint8_t *rows, size_t count, fg_error *error);

/* Safe on NULL and on an unfinished picture. */
void fg_jpeg_close(fg_jpeg *jpeg);

/* Reads back a file that was written with this shape. */
fg_status fg_jpeg_decode(const uint8_t *file, size_t bytes, fg_shape shape, uint8_t *pixels, fg_error *error);

#endif
