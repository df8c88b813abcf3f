#include "codecs/jpeg.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>

enum {
    BUFFER_BYTES = 64 << 10,
};

/* libjpeg's callbacks cannot return a failure. They store it here and jump back to the current call. */
typedef struct {
    struct jpeg_error_mgr manager; /* first, so that a callback can find the rest */
    jmp_buf jump;
    fg_status status;
    fg_error *error;
} failure;

struct fg_jpeg {
    struct jpeg_compress_struct compressor; /* first, for the same reason */
    struct jpeg_destination_mgr destination;
    failure failure;
    fg_jpeg_output *output;
    void *context;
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

static void fail(j_common_ptr codec) {
    failure *state = (failure *)codec->err;
    char message[JMSG_LENGTH_MAX];
    state->manager.format_message(codec, message);
    state->status = FG_FAIL(state->error, FG_FAILURE, "libjpeg: %s", message);
    longjmp(state->jump, 1);
}

/* libjpeg would print a warning about damaged data, and go on. Messages of level 0 and above only trace. */
static void fail_on_warning(j_common_ptr codec, int level) {
    if (level < 0)
        fail(codec);
}

static struct jpeg_error_mgr *catch_failures(failure *state, fg_error *error) {
    jpeg_std_error(&state->manager);
    state->manager.error_exit = fail;
    state->manager.emit_message = fail_on_warning;
    state->error = error;
    return &state->manager;
}

static void reset_buffer(j_compress_ptr compressor) {
    compressor->dest->next_output_byte = ((fg_jpeg *)compressor)->buffer;
    compressor->dest->free_in_buffer = BUFFER_BYTES;
}

static void flush_buffer(fg_jpeg *jpeg, size_t size) {
    jpeg->failure.status = jpeg->output(jpeg->context, jpeg->buffer, size, jpeg->failure.error);
    if (jpeg->failure.status != FG_OK)
        longjmp(jpeg->failure.jump, 1);
    reset_buffer(&jpeg->compressor);
}

static boolean flush_full_buffer(j_compress_ptr compressor) {
    flush_buffer((fg_jpeg *)compressor, BUFFER_BYTES);
    return TRUE;
}

static void flush_last_buffer(j_compress_ptr compressor) {
    flush_buffer((fg_jpeg *)compressor, BUFFER_BYTES - compressor->dest->free_in_buffer);
}

static fg_status start(fg_jpeg *jpeg, fg_shape shape, int quality, fg_error *error) {
    j_compress_ptr compressor = &jpeg->compressor;
    *compressor = (struct jpeg_compress_struct){.err = catch_failures(&jpeg->failure, error)};
    if (setjmp(jpeg->failure.jump))
        return jpeg->failure.status;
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
    fg_status status = start(jpeg, shape, quality, error);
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
    jpeg->failure.error = error;
    if (setjmp(jpeg->failure.jump))
        return jpeg->failure.status;
    write_rows(&jpeg->compressor, rows, count);
    return FG_OK;
}

void fg_jpeg_close(fg_jpeg *jpeg) {
    if (jpeg)
        jpeg_destroy_compress(&jpeg->compressor);
    free(jpeg);
}

static fg_status decode(j_decompress_ptr decoder, const uint8_t *file, size_t bytes, fg_shape shape,
                        uint8_t *pixels) {
    failure *state = (failure *)decoder->err;
    if (setjmp(state->jump))
        return state->status;
    jpeg_create_decompress(decoder);
    jpeg_mem_src(decoder, file, bytes);
    jpeg_read_header(decoder, TRUE);
    jpeg_start_decompress(decoder);
    if ((int)decoder->output_height != shape.height || (int)decoder->output_width != shape.width ||
        decoder->output_components != shape.channels)
        return FG_FAIL(state->error, FG_FAILURE, "a JPEG has %u x %u x %d values (expected %d x %d x %d)",
                       decoder->output_height, decoder->output_width, decoder->output_components,
                       shape.height, shape.width, shape.channels);
    while (decoder->output_scanline < decoder->output_height) {
        JSAMPROW row =
            pixels + (size_t)decoder->output_scanline * decoder->output_width * (size_t)shape.channels;
        jpeg_read_scanlines(decoder, &row, 1);
    }
    return FG_OK;
}

fg_status fg_jpeg_decode(const uint8_t *file, size_t bytes, fg_shape shape, uint8_t *pixels,
                         fg_error *error) {
    failure state;
    struct jpeg_decompress_struct decoder = {.err = catch_failures(&state, error)};
    fg_status status = decode(&decoder, file, bytes, shape, pixels);
    jpeg_destroy_decompress(&decoder);
    return status;
}
