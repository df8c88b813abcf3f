/* A sheet as PNG. Its strips are compressed in parallel. */
#include "codecs/codec.h"
#include "codecs/png.h"
#include "output/formats/image_files.h"
#include "output/formats/sheet.h"

typedef struct {
    fg_sheet sheet;
    fg_png_sum sum;
} png_sheet;

static fg_status measure(const fg_output_config *config, uint64_t count, fg_size_estimate *size,
                         fg_error *error) {
    FG_TRY(fg_encoding_check((fg_encoding){FG_ENCODING_PNG, 0}, config->image, error));
    FG_TRY(fg_sheet_measure(config, count, config->image.channels, &size->likely_bytes, error));
    size->min_bytes = size->likely_bytes / fg_best_compression(FG_ENCODING_PNG);
    return FG_OK;
}

static fg_status encode_strip(const fg_task *task, fg_task_buffers *buffers, fg_error *error) {
    fg_strip strip = fg_strip_of(task);
    fg_buffer *output = &buffers->output;
    output->size = 0;
    FG_TRY(fg_buffer_reserve(output, fg_png_bound(strip.shape), error));
    FG_TRY(fg_buffer_reserve(&buffers->work, fg_png_work_bytes(strip.shape), error));
    FG_TRY(fg_buffer_reserve(&buffers->details, sizeof(fg_png_sum), error));
    fg_png_strip rows = {strip.pixels, strip.shape, strip.is_first, strip.is_last};
    fg_png_sum *sum = (fg_png_sum *)buffers->details.data;
    fg_buffer_set_end(output, fg_png_encode_strip(rows, sum, buffers->work.data, output->data));
    buffers->sum = fg_checksum_of(output->data, output->size);
    return FG_OK;
}

static fg_status append_strip(const fg_task *task, fg_task_buffers *buffers, fg_error *error) {
    fg_sink *sink = fg_strip_sink(task);
    png_sheet *state = sink->state;
    state->sum = fg_png_sum_join(state->sum, *(const fg_png_sum *)buffers->details.data);
    return fg_strip_release(task, fg_sink_append_output(sink, buffers, error));
}

static fg_status begin(fg_sink *sink, fg_error *error) {
    uint8_t start[FG_PNG_FRAME_BYTES];
    uint8_t *end = fg_png_begin(fg_sheet_shape(sink->config, sink->positions.count), start);
    return fg_sink_append(sink, start, (size_t)(end - start), error);
}

static fg_status write_images(fg_sink *sink, const fg_images *images, fg_error *error) {
    return fg_sheet_write(sink, images, encode_strip, append_strip, error);
}

static fg_status finish(fg_sink *sink, fg_error *error) {
    uint8_t end[FG_PNG_FRAME_BYTES];
    return fg_sink_append(sink, end, (size_t)(fg_png_end(((const png_sheet *)sink->state)->sum, end) - end),
                          error);
}

const fg_format fg_png_format = {.ending = ".png",
                                 .traits = FG_FORMAT_IS_SHEET | FG_FORMAT_STREAMS,
                                 .state_bytes = sizeof(png_sheet),
                                 .measure = measure,
                                 .describe = fg_sheet_describe,
                                 .begin = begin,
                                 .finish = finish,
                                 .write = write_images,
                                 .close = fg_sheet_close};
