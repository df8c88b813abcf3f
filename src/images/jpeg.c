/* Decodes a JPEG with libjpeg-turbo. */
#include "images/picture.h"

#include <setjmp.h>
#include <stdio.h>

#include <jerror.h>
#include <jpeglib.h>

enum {
    CMYK = 4,
};

typedef struct {
    struct jpeg_error_mgr manager;
    jmp_buf jump;
    fg_error *error;
} jpeg_failure;

static void fail(j_common_ptr decoder) {
    jpeg_failure *failure = (jpeg_failure *)decoder->err;
    char message[JMSG_LENGTH_MAX];
    decoder->err->format_message(decoder, message);
    fg_error_set(failure->error, "is a damaged or unsupported JPEG: %s", message);
    longjmp(failure->jump, 1);
}

/* After most warnings libjpeg makes up the pixels that it lacks. These few leave all pixels as they are. */
static void fail_unless_harmless(j_common_ptr decoder, int level) {
    int code = decoder->err->msg_code;
    if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR && code != JWRN_ADOBE_XFORM &&
        code != JWRN_NOT_SEQUENTIAL)
        fail(decoder);
}

/* The inks are stored inverted, as Photoshop does it, so a colour is its value times black's. */
static void convert_inks(const uint8_t *inks, int width, uint8_t *rgb) {
    for (int x = 0; x < width; x++, inks += CMYK)
        for (int c = 0; c < FG_RGB; c++)
            *rgb++ = (uint8_t)((inks[c] * inks[CMYK - 1] + 127) / 255);
}

static fg_status read_pixels(j_decompress_ptr decoder, fg_bytes file, fg_picture *picture, fg_error *error) {
    jpeg_create_decompress(decoder);
    jpeg_mem_src(decoder, file.data, file.size);
    jpeg_read_header(decoder, TRUE);
    FG_TRY(fg_picture_allocate(picture, decoder->image_height, decoder->image_width, error));
    bool has_inks = decoder->num_components == CMYK;
    decoder->out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(decoder);
    JSAMPARRAY inks =
        decoder->mem->alloc_sarray((j_common_ptr)decoder, JPOOL_IMAGE, decoder->output_width * CMYK, 1);
    for (int y = 0; y < picture->height; y++) {
        JSAMPROW row = picture->rgb + (size_t)y * (size_t)picture->width * FG_RGB;
        jpeg_read_scanlines(decoder, has_inks ? inks : &row, 1);
        if (has_inks)
            convert_inks(*inks, picture->width, row);
    }
    return FG_OK;
}

static fg_status catch_failures(j_decompress_ptr decoder, fg_bytes file, fg_picture *picture) {
    jpeg_failure *failure = (jpeg_failure *)decoder->err;
    if (setjmp(failure->jump))
        return failure->manager.msg_code == JERR_OUT_OF_MEMORY ? FG_FAILURE : FG_BAD_INPUT;
    return read_pixels(decoder, file, picture, failure->error);
}

fg_status fg_picture_decode_jpeg(fg_bytes file, fg_picture *picture, fg_error *error) {
    jpeg_failure failure = {.error = error};
    struct jpeg_decompress_struct decoder = {.err = jpeg_std_error(&failure.manager)};
    failure.manager.error_exit = fail;
    failure.manager.emit_message = fail_unless_harmless;
    fg_status status = catch_failures(&decoder, file, picture);
    jpeg_destroy_decompress(&decoder);
    return status;
}
