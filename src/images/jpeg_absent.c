/* The JPEG decoder of a build without libjpeg-turbo. */
#include "images/picture.h"

fg_status fg_picture_decode_jpeg(fg_bytes file, fg_picture *picture, fg_error *error) {
    (void)file, (void)picture;
    return FG_FAIL(
        error, FG_BAD_INPUT,
        "reading a JPEG needs libjpeg-turbo, and this build lacks it (install its headers and build again)");
}
