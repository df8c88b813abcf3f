/* A batch of images as finished files, in one block of memory. The block holds no pointers, so it can be sent
 * to another process or shared with one.
 *
 * Files can be much larger than their pixels, as when noise is saved as JPEG at quality 100. Pinning memory
 * for that case would slow every job's start. So a batch whose files do not fit holds its pixels instead, and
 * its reader encodes them, which gives the same bytes. */
#ifndef FG_CODECS_ENCODED_BATCH_H
#define FG_CODECS_ENCODED_BATCH_H

#include "shared/encoding.h"
#include "shared/layer.h"

#include <stdbool.h>

typedef struct {
    uint64_t bytes; /* in use, from the start of this struct */
    bool holds_pixels;
    /* One for each image, with offsets from the start of this struct. The files follow, in any order. */
    fg_file_extent files[];
} fg_encoded_batch;

/* The size of a block for `count` images. `bytes` never exceeds it. */
static inline size_t fg_encoded_batch_capacity(fg_shape image, size_t count) {
    size_t pixels = fg_shape_size(image);
    return sizeof(fg_encoded_batch) + count * FG_ROUND_UP(pixels + pixels / 16 + 1024, sizeof(uint64_t));
}

/* Starts a block for `count` files, none of which has taken its room yet. */
static inline void fg_encoded_batch_start_files(fg_encoded_batch *batch, size_t count) {
    *batch = (fg_encoded_batch){.bytes = sizeof *batch + count * sizeof *batch->files};
}

/* Starts a block for `bytes` of pixels, and returns where they go. */
static inline void *fg_encoded_batch_start_pixels(fg_encoded_batch *batch, size_t bytes) {
    *batch = (fg_encoded_batch){.bytes = sizeof *batch + bytes, .holds_pixels = true};
    return batch->files;
}

/* The batch's uint8 pixels, [count][height][width][channels], or NULL if it holds files. */
static inline const uint8_t *fg_encoded_batch_pixels(const fg_encoded_batch *batch) {
    return batch->holds_pixels ? (const uint8_t *)batch->files : NULL;
}

/* The first of the `files[image].bytes` bytes of an image's file. */
static inline const uint8_t *fg_encoded_batch_file(const fg_encoded_batch *batch, size_t image) {
    return (const uint8_t *)batch + batch->files[image].offset;
}

#endif
