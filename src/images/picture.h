/* One picture in memory, as Pillow's convert("RGB") gives it: alpha is dropped, and gamma, colour profiles
 * and EXIF's orientation are ignored. Messages do not name the picture; the caller does. */
#ifndef FG_IMAGES_PICTURE_H
#define FG_IMAGES_PICTURE_H

#include "base/files.h"

enum {
    FG_RGB = 3,
    FG_MAX_PICTURE_PIXELS = 1 << 27,
    FG_MAX_PICTURE_BYTES = 1 << 30, /* of its file */
    FG_MAX_CROP = 8192,
};

typedef struct {
    int height, width;
    uint8_t *rgb; /* [height][width][FG_RGB], from malloc */
} fg_picture;

typedef enum {
    FG_NAME_IS_NO_PICTURE, /* also hidden folders' files, and the ._ files of macOS */
    FG_NAME_IS_PICTURE,
    FG_NAME_IS_OTHER_FORMAT, /* a picture that cannot be read, such as a WebP */
} fg_name_kind;

/* Of a path within a folder or an archive. */
fg_name_kind fg_picture_name_kind(const char *name);

/* After each of the functions below the caller frees `rgb`, also on failure. */

/* Refuses a size past the limit before it takes any memory. */
fg_status fg_picture_allocate(fg_picture *picture, uint64_t height, uint64_t width, fg_error *error);

/* PNG or JPEG, told by content. */
fg_status fg_picture_decode(fg_bytes file, fg_picture *picture, fg_error *error);
fg_status fg_picture_decode_png(fg_bytes file, fg_picture *picture, fg_error *error);
fg_status fg_picture_decode_jpeg(fg_bytes file, fg_picture *picture, fg_error *error);

/* crop.c: replaces the picture by its central square of this side, as ADM prepares ImageNet. */
fg_status fg_picture_crop(fg_picture *picture, int side, fg_error *error);

#endif
