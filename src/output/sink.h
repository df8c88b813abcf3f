/* One file or folder being written, and what formats write it with. */
#ifndef FG_OUTPUT_SINK_H
#define FG_OUTPUT_SINK_H

#include "output/crew.h"
#include "output/job.h"
#include "output/staging.h"

enum {
    FG_BLOCK_BYTES = 256 << 10, /* a thread's portion: it stays in the core's cache until it is written */
};

/* Consecutive images of the run. */
typedef struct {
    uint64_t position;
    size_t count;
    const void *values;
    const int32_t *labels; /* NULL if the job has none */
} fg_images;

/* The bytes written so far are one run, which grows at either end and is summed as it grows. */
typedef struct {
    const fg_output_job *job;
    const fg_format *format;
    fg_range positions;
    fg_atomic_file draft; /* of a file */
    fg_staging staging;   /* of a folder */
    uint64_t start;       /* of the run in the file */
    fg_checksum sum;
    void *state; /* the format's own; freed with the sink */
} fg_sink;

fg_status fg_sink_append(fg_sink *sink, const void *data, size_t size, fg_error *error);
fg_status fg_sink_append_result(fg_sink *sink, const fg_crew_member *worker, fg_error *error);
fg_status fg_sink_prepend(fg_sink *sink, const void *data, size_t size, fg_error *error);

/* Gives the sink a zeroed state. */
fg_status fg_sink_allocate(fg_sink *sink, size_t size, fg_error *error);

/* Encodes a few images, of the format's own type, and ends with fg_crew_deliver. */
typedef fg_status fg_encoder(const fg_sink *sink, fg_images images, fg_crew_member *worker, fg_error *error);

/* Encodes the images in parallel and appends the results in order. */
fg_status fg_sink_encode(fg_sink *sink, fg_crew crew, fg_images images, fg_encoder *encode, fg_error *error);

/* A chunk as if its steps were positions. */
fg_images fg_chunk_images(const fg_output_job *job, const fg_chunk *chunk);

/* Some of the images as they arrive. */
fg_images fg_images_part(const fg_output_job *job, fg_images images, size_t first, size_t count);

/* Copies arriving values, from the one at `first` on, as bytes. */
void fg_copy_pixels(const fg_output_job *job, const void *values, size_t first, size_t count, uint8_t *to);

#endif
