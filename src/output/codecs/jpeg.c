#include "output/codecs/jpeg.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>

enum {
    BUFFER_BYTES = 64 << 10,
};

struct fg_jpeg {
    struct jpeg_compress_struct compressor; /* first, so that a callback can find the rest */
    struct jpeg_error_mgr errors;
    struct jpeg_destination_mgr destination;
    fg_jpeg_output *output;
    void *context;

    /* libjpeg's callbacks cannot return a failure. They store it here and jump back to the current call. */
    jmp_buf on_failure;
    fg_status status;
    fg_error *error;

    uint8_t buffer[BUFFER_BYTES];
};

fg_status fg_jpeg_check(fg_shape shape, fg_error *error) {
    if (shape.channels == 2 || shape.channels == 4)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "JPEG cannot hold the alpha channel of images with %d channels (use PNG)",
                       shape.channels);
    if (shape.channels > 4)
        return FG_FAIL(error, FG_BAD_INPUT, "JPEG cannot hold %d channels (use .npy or .npz)",
                       shape.channels);
    if (shape.width > FG_JPEG_MAX_SIDE || shape.height > FG_JPEG_MAX_SIDE)
        return FG_FAIL(error, FG_BAD_INPUT, "%d x %d pixels are past JPEG's limit of %d a side (use PNG)",
                       shape.width, shape.height, FG_JPEG_MAX_SIDE);
    return FG_OK;
}

static void fail(j_common_ptr compressor) {
    fg_jpeg *jpeg = (fg_jpeg *)compressor;
    char message[JMSG_LENGTH_MAX];
    jpeg->errors.format_message(compressor, message);
    jpeg->status = FG_FAIL(jpeg->error, FG_FAILURE, "libjpeg: %s", message);
    longjmp(jpeg->on_failure, 1);
}

static void reset_buffer(j_compress_ptr compressor) {
    compressor->dest->next_output_byte = ((fg_jpeg *)compressor)->buffer;
    compressor->dest->free_in_buffer = BUFFER_BYTES;
}

static void flush_buffer(fg_jpeg *jpeg, size_t size) {
    jpeg->status = jpeg->output(jpeg->context, jpeg->buffer, size, jpeg->error);
    if (jpeg->status != FG_OK)
        longjmp(jpeg->on_failure, 1);
    reset_buffer(&jpeg->compressor);
}

static boolean flush_full_buffer(j_compress_ptr compressor) {
    flush_buffer((fg_jpeg *)compressor, BUFFER_BYTES);
    return TRUE;
}

static void flush_last_buffer(j_compress_ptr compressor) {
    flush_buffer((fg_jpeg *)compressor, BUFFER_BYTES - compressor->dest->free_in_buffer);
}

static fg_status start(fg_jpeg *jpeg, fg_shape shape, int quality) {
    j_compress_ptr compressor = &jpeg->compressor;
    *compressor = (struct jpeg_compress_struct){.err = jpeg_std_error(&jpeg->errors)};
    jpeg->errors.error_exit = fail;
    if (setjmp(jpeg->on_failure))
        return jpeg->status;
    jpeg_create_compress(compressor);
    jpeg->destination = (struct jpeg_destination_mgr){.init_destination = reset_buffer,
                                                      .empty_output_buffer = flush_full_buffer,
                                                      .term_destination = flush_last_buffer};
    compressor->dest = &jpeg->destination;
    compressor->image_width = (JDIMENSION)shape.width;
    compressor->image_height = (JDIMENSION)shape.height;
    compressor->input_components = shape.channels;
    compressor->in_color_space = shape.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(compressor);
    jpeg_set_quality(compressor, quality, TRUE);
    jpeg_start_compress(compressor, TRUE);
    return FG_OK;
}

fg_status fg_jpeg_open(fg_shape shape, int quality, fg_jpeg_output *output, void *context, fg_jpeg **opened,
                       fg_error *error) {
    *opened = NULL;
    fg_jpeg *jpeg = malloc(sizeof *jpeg);
    if (!jpeg)
        return FG_FAIL(error, FG_FAILURE, "out of memory for a JPEG encoder");
    jpeg->output = output;
    jpeg->context = context;
    jpeg->error = error;
    fg_status status = start(jpeg, shape, quality);
    if (status == FG_OK)
        *opened = jpeg;
    else
        fg_jpeg_close(jpeg);
    return status;
}

static void write_rows(j_compress_ptr compressor, const uint8_t *rows, size_t count) {
    size_t row_bytes = compressor->image_width * (size_t)compressor->input_components;
    for (size_t y = 0; y < count; y++) {
        JSAMPROW row = (JSAMPROW)(rows + y * row_bytes);
        jpeg_write_scanlines(compressor, &row, 1);
    }
    if (count > 0 && compressor->next_scanline == compressor->image_height)
        jpeg_finish_compress(compressor);
}

fg_status fg_jpeg_add_rows(fg_jpeg *jpeg, const uint8_t *rows, size_t count, fg_error *error) {
    jpeg->error = error;
    if (setjmp(jpeg->on_failure))
        return jpeg->status;
    write_rows(&jpeg->compressor, rows, count);
    return FG_OK;
}

void fg_jpeg_close(fg_jpeg *jpeg) {
    if (jpeg)
        jpeg_destroy_compress(&jpeg->compressor);
    free(jpeg);
}
