/* The PNG decoder of a build without libpng. */
#include "images/picture.h"

fg_status fg_picture_decode_png(fg_bytes file, fg_picture *picture, fg_error *error) {
    (void)file, (void)picture;
    return FG_FAIL(
        error, FG_BAD_INPUT,
        "reading a PNG needs libpng, and this build lacks it (install its headers and build again)");
}
