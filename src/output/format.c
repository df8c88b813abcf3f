#include "output/format.h"

#include "base/files.h"

#include <string.h>

static const fg_format *const formats[] = {
    &fg_npy_format,    &fg_npz_format, &fg_raw_format,  &fg_text_format, &fg_tar_format,  &fg_zip_format,
    &fg_folder_format, &fg_png_format, &fg_jpeg_format, &fg_bmp_format,  &fg_apng_format,
};

static bool find_by_ending(const char *path, const fg_format **format) {
    for (size_t i = 0; path && i < FG_LENGTH(formats); i++) {
        *format = formats[i];
        if (fg_path_ends_with(path, formats[i]->ending) ||
            (formats[i]->other_ending && fg_path_ends_with(path, formats[i]->other_ending)))
            return true;
    }
    return false;
}

fg_status fg_format_find(const char *name, const char *ending, const char *default_ending,
                         const fg_format **format, fg_error *error) {
    if (!default_ending && strcmp(name, "/dev/null") == 0)
        default_ending = fg_raw_format.ending;
    if (find_by_ending(ending ? ending : name, format) || find_by_ending(default_ending, format))
        return FG_OK;
    return FG_FAIL(error, FG_BAD_INPUT,
                   "%s: unknown ending (use .png, .bmp, .jpg, .apng, .npy, .npz, .tar, .zip, .raw, .txt or a "
                   "closing / for a folder, or name the format)",
                   name);
}
