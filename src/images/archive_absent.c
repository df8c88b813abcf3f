/* The archives of a build without libarchive: none can be opened. */
#include "images/archive.h"

fg_status fg_archive_open(const char *path, fg_archive *archive, fg_error *error) {
    *archive = (fg_archive){.path = path};
    return fg_archive_next(archive, error);
}

fg_status fg_archive_next(fg_archive *archive, fg_error *error) {
    return FG_FAIL(
        error, FG_BAD_INPUT,
        "%s: reading a zip, a tar or an npz needs libarchive, and this build lacks it (install its "
        "headers and build again)",
        archive->path);
}

fg_status fg_archive_read(fg_archive *archive, void *data, size_t size, fg_error *error) {
    (void)data, (void)size;
    return fg_archive_next(archive, error);
}

void fg_archive_close(fg_archive *archive) {
    *archive = (fg_archive){0};
}
