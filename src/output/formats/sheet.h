/* A sheet is one picture with a tile for each image. The writer's thread places the tiles in a band, which is
 * one row of tiles. A full band is cut into strips of rows, and a task encodes and writes each. */
#ifndef FG_OUTPUT_FORMATS_SHEET_H
#define FG_OUTPUT_FORMATS_SHEET_H

#include "output/sink.h"

#include <stdatomic.h>

typedef struct fg_band {
    struct fg_band *next; /* in the sheet's list */
    fg_sink *sink;
    size_t height, strip_height;
    bool is_first, is_last;
    atomic_size_t unwritten_strips; /* while there are none, the band can be used again */
    uint8_t rows[];                 /* the last row of the band above, then this band's */
} fg_band;

/* The start of a sheet format's state. */
typedef struct {
    fg_band *bands, *current;
    size_t band_count;
    uint64_t tile_count;
} fg_sheet;

typedef struct {
    const uint8_t *pixels; /* the row above them precedes them in memory */
    fg_shape shape;
    bool is_first, is_last; /* of the sheet */
} fg_strip;

/* The shape of a sheet of `count` images, which fg_sheet_measure has accepted. */
fg_shape fg_sheet_shape(const fg_output_config *config, uint64_t count);

/* Where an image lies in a sheet of `count` images, in pixels. */
typedef struct {
    size_t top, left, scale;
} fg_tile_place;

fg_tile_place fg_sheet_tile(const fg_output_config *config, uint64_t count, uint64_t index);

/* Refuses a sheet past the limits. `*bytes` gets the size of its pixels, at `pixel_bytes` each. */
fg_status fg_sheet_measure(const fg_output_config *config, uint64_t count, int pixel_bytes, double *bytes,
                           fg_error *error);

void fg_sheet_describe(const fg_output_options *options, fg_settings *settings);

/* Places the images, and submits a task with these steps for each strip that is complete. */
fg_status fg_sheet_write(fg_sink *sink, const fg_images *images, fg_task_step *encode, fg_task_step *append,
                         fg_error *error);

/* The next three functions are for the `encode` and `append` steps. The append step ends with
 * fg_strip_release. */
fg_strip fg_strip_of(const fg_task *task);
static inline fg_sink *fg_strip_sink(const fg_task *task) {
    return ((const fg_band *)task->context)->sink;
}
static inline fg_status fg_strip_release(const fg_task *task, fg_status status) {
    ((fg_band *)task->context)->unwritten_strips--;
    return status;
}

void fg_sheet_close(fg_sink *sink);

#endif
