/* The JPEG encoder of a build without libjpeg-turbo: it refuses every picture. */
#include "codecs/jpeg.h"

static fg_status refuse(fg_error *error) {
    return FG_FAIL(error, FG_BAD_INPUT,
                   "JPEG needs libjpeg-turbo, and this build lacks it (use PNG, or install its "
                   "headers and build again)");
}

fg_status fg_jpeg_check(fg_shape shape, fg_error *error) {
    (void)shape;
    return refuse(error);
}

fg_status fg_jpeg_open(fg_shape shape, int quality, fg_jpeg_output *output, void *context, fg_jpeg **opened,
                       fg_error *error) {
    (void)shape, (void)quality, (void)output, (void)context;
    *opened = NULL;
    return refuse(error);
}

fg_status fg_jpeg_add_rows(fg_jpeg *jpeg, const uint8_t *rows, size_t count, fg_error *error) {
    (void)jpeg, (void)rows, (void)count;
    return refuse(error);
}

void fg_jpeg_close(fg_jpeg *jpeg) {
    (void)jpeg;
}

fg_status fg_jpeg_decode(const uint8_t *file, size_t bytes, fg_shape shape, uint8_t *pixels,
                         fg_error *error) {
    (void)file, (void)bytes, (void)shape, (void)pixels;
    return refuse(error);
}
