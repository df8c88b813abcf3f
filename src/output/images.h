/* Images on their way to a file, and the conversions that several formats share. */
#ifndef FG_OUTPUT_IMAGES_H
#define FG_OUTPUT_IMAGES_H

#include "output/buffer.h"
#include "output/config.h"
#include "output/writer.h"

/* Consecutive images of the run. */
struct fg_images {
    uint64_t position;
    size_t count;
    const uint8_t *data;         /* their values, or the memory that `files` counts from */
    const fg_file_extent *files; /* NULL unless they are encoded already */
    const int32_t *labels;       /* NULL if the model has none */
    const float *latents;        /* NULL if no output needs them */
};

/* The result's `position` is the chunk's step. */
fg_images fg_images_of_chunk(const fg_output_config *config, const fg_chunk *chunk);

/* At most `count` of the images, from the one at `first` on. */
fg_images fg_images_part(const fg_output_config *config, fg_images images, size_t first, size_t count);

/* Whether arriving values differ from those that a file of this type stores. */
bool fg_images_need_conversion(const fg_output_config *config, fg_dtype dtype);

/* Turns `count` arriving pixels, from the one at `first` on, into stored pixels of this type. */
void fg_images_convert(const fg_output_config *config, fg_images images, size_t first, size_t count,
                       fg_dtype dtype, void *to);

typedef struct {
    const uint8_t *data;
    size_t size;
} fg_image_file;

/* One image as a PNG or JPEG. Unless it arrived so, it is encoded into `work` from stored bytes. */
fg_status fg_images_file(const fg_output_config *config, fg_encoding encoding, fg_images images, size_t index,
                         fg_buffer *work, fg_image_file *file, fg_error *error);

#endif
