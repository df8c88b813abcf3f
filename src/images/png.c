/* Decodes a PNG with libpng. */
#include "images/picture.h"

#include <png.h>
#include <string.h>

static void fail(png_structp png, const char *message) {
    fg_error_set(png_get_error_ptr(png), "is a damaged PNG: %s", message);
    png_longjmp(png, 1);
}

static void ignore(png_structp png, const char *message) {
    (void)png, (void)message;
}

static void take_bytes(png_structp png, png_bytep to, size_t size) {
    fg_bytes *rest = png_get_io_ptr(png);
    if (size > rest->size)
        png_error(png, "it is cut short");
    memcpy(to, rest->data, size);
    rest->data += size;
    rest->size -= size;
}

static fg_status read_pixels(png_structp png, png_infop info, fg_picture *picture, fg_error *error) {
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png, info);
    if (png_get_color_type(png, info) == PNG_COLOR_TYPE_GRAY && png_get_bit_depth(png, info) == 16)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "is a grey PNG of 16 bits, which Pillow clips at 255 and other readers scale (convert "
                       "it to 8 bits)");
    FG_TRY(
        fg_picture_allocate(picture, png_get_image_height(png, info), png_get_image_width(png, info), error));
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (int pass = 0; pass < passes; pass++)
        for (int y = 0; y < picture->height; y++)
            png_read_row(png, picture->rgb + (size_t)y * (size_t)picture->width * FG_RGB, NULL);
    return FG_OK;
}

static fg_status catch_failures(png_structp png, png_infop info, fg_picture *picture, fg_error *error) {
    if (setjmp(png_jmpbuf(png)))
        return FG_BAD_INPUT;
    return read_pixels(png, info, picture, error);
}

fg_status fg_picture_decode_png(fg_bytes file, fg_picture *picture, fg_error *error) {
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, error, fail, ignore);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &file, take_bytes);
    fg_status status = info ? catch_failures(png, info, picture, error)
                            : FG_FAIL(error, FG_FAILURE, "out of memory for libpng");
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}
