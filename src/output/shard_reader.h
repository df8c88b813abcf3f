/* Reads images back from a shard that facegen wrote. It is no reader for files from elsewhere. */
#ifndef FG_OUTPUT_SHARD_READER_H
#define FG_OUTPUT_SHARD_READER_H

#include "output/config.h"

/* Set the first four, and leave the rest zero. */
typedef struct {
    const fg_output_config *config;
    const fg_format *format;
    const char *path;
    fg_range positions;

    fg_bytes file;
    uint8_t *sheet; /* the pixels of a PNG sheet */
    size_t offset;  /* of the next image, in an archive or a text */
    uint64_t index; /* of that image in the shard */
} fg_shard_reader;

/* How many of a shard's first images can be read: all of them, but one of an animation, and none of a JPEG
 * sheet or of latents. */
uint64_t fg_shard_reader_count(const fg_shard_reader *shard);

/* Gives one image in the stored shape, as floats or as bytes. Indices must rise from call to call. The label
 * is needed only for the folders of classes. */
fg_status fg_shard_reader_read(fg_shard_reader *shard, uint64_t index, int32_t label, void *image,
                               fg_error *error);

void fg_shard_reader_close(fg_shard_reader *shard);

#endif
