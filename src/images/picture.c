#include "images/picture.h"

#include "base/allocate.h"
#include "shared/portable.h"

#include <inttypes.h>
#include <string.h>

static bool is_in_hidden_folder(const char *name) {
    for (const char *slash; (slash = strchr(name, '/')); name = slash + 1)
        if (name[0] == '.' && strspn(name, ".") < (size_t)(slash - name))
            return true;
    return false;
}

static bool has_ending(const char *name, const char *const *endings) {
    for (; *endings; endings++)
        if (fg_path_ends_with(name, *endings))
            return true;
    return false;
}

fg_name_kind fg_picture_name_kind(const char *name) {
    static const char *const readable[] = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", NULL};
    static const char *const others[] = {".bmp",  ".gif",  ".pgm",  ".ppm", ".tif", ".tiff",
                                         ".webp", ".avif", ".heic", ".jxl", NULL};
    if (strncmp(fg_path_name(name), "._", 2) == 0 || is_in_hidden_folder(name))
        return FG_NAME_IS_NO_PICTURE;
    if (has_ending(name, readable))
        return FG_NAME_IS_PICTURE;
    return has_ending(name, others) ? FG_NAME_IS_OTHER_FORMAT : FG_NAME_IS_NO_PICTURE;
}

fg_status fg_picture_allocate(fg_picture *picture, uint64_t height, uint64_t width, fg_error *error) {
    if (height == 0 || width == 0 || height > FG_MAX_PICTURE_PIXELS / width)
        return FG_FAIL(error, FG_BAD_INPUT, "has %" PRIu64 " x %" PRIu64 " pixels (the limit is %d in all)",
                       width, height, FG_MAX_PICTURE_PIXELS);
    picture->height = (int)height;
    picture->width = (int)width;
    return FG_ALLOCATE(picture->rgb, height * width * FG_RGB, "a picture", error);
}

fg_status fg_picture_decode(fg_bytes file, fg_picture *picture, fg_error *error) {
    if (file.size >= 4 && memcmp(file.data, "\x89PNG", 4) == 0)
        return fg_picture_decode_png(file, picture, error);
    if (file.size >= 2 && memcmp(file.data, "\xff\xd8", 2) == 0)
        return fg_picture_decode_jpeg(file, picture, error);
    return FG_FAIL(error, FG_BAD_INPUT, "%s (expected a PNG or a JPEG)",
                   file.size ? "holds something else" : "is empty");
}
