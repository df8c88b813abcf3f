/* A sheet as BMP: 24 bits in blue, green, red order. The bottom row comes first, so the file is filled from
 * its end. */
#include "base/bytes.h"
#include "output/formats/sheet.h"

enum {
    HEADER_BYTES = 54,
};

static size_t row_bytes(fg_shape shape) {
    return FG_ROUND_UP(3 * (size_t)shape.width, 4);
}

static fg_status measure(const fg_output_config *config, uint64_t count, fg_size_estimate *size,
                         fg_error *error) {
    int channels = config->image.channels;
    if (channels != 1 && channels != 3)
        return FG_FAIL(error, FG_BAD_INPUT, "BMP cannot hold %d channels (use .png or .npy)", channels);
    FG_TRY(fg_sheet_measure(config, count, 3, &size->likely_bytes, error));
    size->min_bytes = size->likely_bytes;
    return FG_OK;
}

static fg_status encode_strip(const fg_task *task, fg_task_buffers *buffers, fg_error *error) {
    fg_strip strip = fg_strip_of(task);
    size_t height = (size_t)strip.shape.height, width = (size_t)strip.shape.width,
           size = row_bytes(strip.shape);
    size_t step = (size_t)strip.shape.channels, green = step / 2, blue = step - 1;
    buffers->output.size = 0;
    FG_TRY(fg_buffer_reserve(&buffers->output, height * size, error));
    buffers->output.size = height * size;
    const uint8_t *from = strip.pixels;
    for (size_t y = height; y-- > 0;) {
        uint8_t *to = buffers->output.data + y * size;
        memset(to + size - 4, 0, 4);
        for (size_t x = 0; x < width; x++, from += step, to += 3) {
            to[0] = from[blue];
            to[1] = from[green];
            to[2] = from[0];
        }
    }
    return FG_OK;
}

static fg_status prepend_strip(const fg_task *task, fg_task_buffers *buffers, fg_error *error) {
    return fg_strip_release(
        task, fg_sink_prepend(fg_strip_sink(task), buffers->output.data, buffers->output.size, error));
}

static fg_status begin(fg_sink *sink, fg_error *error) {
    (void)error;
    fg_shape shape = fg_sheet_shape(sink->config, sink->positions.count);
    sink->start = HEADER_BYTES + (uint64_t)shape.height * row_bytes(shape);
    fg_atomic_file_reserve(&sink->file, sink->start);
    return FG_OK;
}

static fg_status write_images(fg_sink *sink, const fg_images *images, fg_error *error) {
    return fg_sheet_write(sink, images, encode_strip, prepend_strip, error);
}

static fg_status finish(fg_sink *sink, fg_error *error) {
    fg_shape shape = fg_sheet_shape(sink->config, sink->positions.count);
    uint8_t header[HEADER_BYTES] = {'B', 'M'};
    uint8_t *to = fg_put_little(header + 2, HEADER_BYTES + sink->sum.bytes, 8);
    to = fg_put_little(to, HEADER_BYTES, 4);
    to = fg_put_little(to, 40, 4); /* the bytes from here to the pixels */
    to = fg_put_little(to, (uint64_t)shape.width, 4);
    to = fg_put_little(to, (uint64_t)shape.height, 4);
    to = fg_put_little(to, 1, 2);  /* planes */
    to = fg_put_little(to, 24, 6); /* bits, not compressed */
    fg_put_little(to, sink->sum.bytes, 4);
    return fg_sink_prepend(sink, header, sizeof header, error);
}

const fg_format fg_bmp_format = {.ending = ".bmp",
                                 .traits = FG_FORMAT_IS_SHEET,
                                 .state_bytes = sizeof(fg_sheet),
                                 .measure = measure,
                                 .describe = fg_sheet_describe,
                                 .begin = begin,
                                 .finish = finish,
                                 .write = write_images,
                                 .close = fg_sheet_close};
