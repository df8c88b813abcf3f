/* A sheet as JPEG. One encoder takes all its strips, in order. */
#include "codecs/jpeg.h"
#include "output/formats/image_files.h"
#include "output/formats/sheet.h"

typedef struct {
    fg_sheet sheet;
    fg_jpeg *encoder;
} jpeg_sheet;

static fg_status measure(const fg_output_config *config, uint64_t count, fg_size_estimate *size,
                         fg_error *error) {
    FG_TRY(fg_sheet_measure(config, count, config->image.channels, &size->likely_bytes, error));
    size->min_bytes = size->likely_bytes / fg_best_compression(FG_ENCODING_JPEG);
    return fg_jpeg_check(fg_sheet_shape(config, count), error);
}

static fg_status append_bytes(void *sink, const uint8_t *data, size_t size, fg_error *error) {
    return fg_sink_append(sink, data, size, error);
}

static fg_status begin(fg_sink *sink, fg_error *error) {
    return fg_jpeg_open(fg_sheet_shape(sink->config, sink->positions.count),
                        sink->config->options.encoding.quality, append_bytes, sink,
                        &((jpeg_sheet *)sink->state)->encoder, error);
}

static fg_status append_strip(const fg_task *task, fg_task_buffers *buffers, fg_error *error) {
    (void)buffers;
    const jpeg_sheet *state = fg_strip_sink(task)->state;
    fg_strip strip = fg_strip_of(task);
    return fg_strip_release(
        task, fg_jpeg_add_rows(state->encoder, strip.pixels, (size_t)strip.shape.height, error));
}

static fg_status write_images(fg_sink *sink, const fg_images *images, fg_error *error) {
    return fg_sheet_write(sink, images, NULL, append_strip, error);
}

static void close_sheet(fg_sink *sink) {
    fg_jpeg_close(((jpeg_sheet *)sink->state)->encoder);
    fg_sheet_close(sink);
}

const fg_format fg_jpeg_format = {.ending = ".jpg",
                                  .other_ending = ".jpeg",
                                  .traits = FG_FORMAT_IS_SHEET | FG_FORMAT_IS_JPEG | FG_FORMAT_STREAMS,
                                  .state_bytes = sizeof(jpeg_sheet),
                                  .measure = measure,
                                  .describe = fg_sheet_describe,
                                  .begin = begin,
                                  .write = write_images,
                                  .close = close_sheet};
