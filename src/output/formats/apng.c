/* An animated PNG that loops for ever, with a frame for each image. A frame holds the compressed data of that
 * image's own PNG. A viewer that knows no animation shows the first. */
#include "base/bytes.h"
#include "codecs/codec.h"
#include "codecs/png.h"
#include "output/formats/image_files.h"
#include "output/png_reader.h"

#include <inttypes.h>

enum {
    MAX_FRAMES = 1 << 30, /* each takes two sequence numbers, which must stay below 2^31 */
    FRAME_OVERHEAD_BYTES = 64,
};

static const fg_encoding png = {FG_ENCODING_PNG, 0};

/* A frame's time in seconds, as a numerator and a denominator of 16 bits each. */
static uint32_t frame_delay(double frames_per_second) {
    uint32_t numerator = 1;
    while (numerator < 10000 && 10 * numerator * frames_per_second <= UINT16_MAX)
        numerator *= 10;
    return numerator << 16 | (uint32_t)lround(numerator * frames_per_second);
}

static uint8_t *put_frame_control(const fg_sink *sink, uint32_t frame, uint8_t *chunk) {
    fg_shape image = sink->config->image;
    uint8_t *to = fg_put_big32(chunk + FG_PNG_CHUNK_START_BYTES, frame ? 2 * frame - 1 : 0);
    to = fg_put_big32(fg_put_big32(to, (uint32_t)image.width), (uint32_t)image.height);
    to = fg_put_little(to, 0, 8); /* the frame's corner */
    to = fg_put_big32(to, frame_delay(sink->config->options.frames_per_second));
    return fg_png_close_chunk(chunk, "fcTL", fg_put_little(to, 0, 2)); /* it replaces the frame before */
}

static uint8_t *put_frame_data(fg_image_file file, uint32_t frame, uint8_t *chunk) {
    uint8_t *to = chunk + FG_PNG_CHUNK_START_BYTES;
    if (frame > 0)
        to = fg_put_big32(to, 2 * frame);
    for (fg_png_chunk data = {0}; fg_png_next_data(file.data, file.size, &data);)
        to = fg_put_bytes(to, data.data, data.size);
    return fg_png_close_chunk(chunk, frame > 0 ? "fdAT" : "IDAT", to);
}

static fg_status encode(const fg_sink *sink, const fg_images *images, fg_task_buffers *buffers,
                        fg_error *error) {
    fg_buffer *output = &buffers->output;
    for (size_t i = 0; i < images->count; i++) {
        uint32_t frame = (uint32_t)(images->position + i - sink->positions.first);
        fg_image_file file;
        FG_TRY(fg_images_file(sink->config, png, *images, i, &buffers->work, &file, error));
        FG_TRY(fg_buffer_reserve(output, FRAME_OVERHEAD_BYTES + file.size, error));
        fg_buffer_set_end(output,
                          put_frame_data(file, frame, put_frame_control(sink, frame, fg_buffer_end(output))));
    }
    return FG_OK;
}

static fg_status begin(fg_sink *sink, fg_error *error) {
    uint8_t start[2 * FG_PNG_FRAME_BYTES], *chunk = fg_png_begin(sink->config->image, start);
    uint8_t *to = fg_put_big32(chunk + FG_PNG_CHUNK_START_BYTES, (uint32_t)sink->positions.count);
    to = fg_png_close_chunk(chunk, "acTL", fg_put_big32(to, 0)); /* it plays without end */
    return fg_sink_append(sink, start, (size_t)(to - start), error);
}

static fg_status finish(fg_sink *sink, fg_error *error) {
    uint8_t end[FG_PNG_FRAME_BYTES];
    return fg_sink_append(
        sink, end, (size_t)(fg_png_close_chunk(end, "IEND", end + FG_PNG_CHUNK_START_BYTES) - end), error);
}

static fg_status measure(const fg_output_config *config, uint64_t count, fg_size_estimate *size,
                         fg_error *error) {
    if (count > MAX_FRAMES)
        return FG_FAIL(error, FG_BAD_INPUT, "an animation cannot hold %" PRIu64 " frames (the limit is %d)",
                       count, MAX_FRAMES);
    size->likely_bytes = (double)count * (double)(fg_shape_size(config->image) + FRAME_OVERHEAD_BYTES);
    size->min_bytes = size->likely_bytes / fg_best_compression(FG_ENCODING_PNG);
    return fg_encoding_check(png, config->image, error);
}

static void describe(const fg_output_options *options, fg_settings *settings) {
    fg_settings_add(settings, "fps", "%g", options->frames_per_second);
}

const fg_format fg_apng_format = {.ending = ".apng",
                                  .traits = FG_FORMAT_IS_ANIMATION | FG_FORMAT_STREAMS,
                                  .measure = measure,
                                  .describe = describe,
                                  .encode = encode,
                                  .begin = begin,
                                  .finish = finish};
