#include "images/npz.h"

#include "shared/portable.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    START_BYTES = 12, /* the magic string, the version, and the length of the header in 2 or 4 bytes */
    MAX_HEADER_BYTES = 4096,
};

/* The reader of npy headers takes a file, so it is given one in memory that holds only the header. */
static fg_status read_header(fg_archive *archive, fg_npy *array, fg_error *error) {
    char name[2 * PATH_MAX];
    snprintf(name, sizeof name, "%s: %s", archive->path, archive->name);
    uint8_t header[MAX_HEADER_BYTES];
    FG_TRY(fg_archive_read(archive, header, START_BYTES, error));
    size_t size = (header[6] == 1 ? START_BYTES - 2 : START_BYTES) + header[8] + 256 * (size_t)header[9];
    if (memcmp(header, "\x93NUMPY", 6) != 0 || size < START_BYTES || size > sizeof header)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: is no plain npy array", name);
    FG_TRY(fg_archive_read(archive, header + START_BYTES, size - START_BYTES, error));
    fg_input input = {.name = name, .descriptor = memfd_create("npy", MFD_CLOEXEC), .size = archive->size};
    if (input.descriptor < 0)
        return FG_FAIL(error, FG_FAILURE, "%s: %s", name, strerror(errno));
    int cause = fg_write_at(input.descriptor, 0, header, size);
    fg_status status = cause ? FG_FAIL(error, FG_FAILURE, "%s: %s", name, strerror(cause))
                             : fg_npy_read_header(&input, array, error);
    close(input.descriptor);
    return status;
}

fg_status fg_npz_open(const char *path, const char *name, fg_archive *archive, fg_npy *array,
                      fg_error *error) {
    *array = (fg_npy){0};
    size_t length = strlen(name);
    FG_TRY(fg_archive_open(path, archive, error));
    do
        FG_TRY(fg_archive_next(archive, error));
    while (archive->name &&
           (strncmp(archive->name, name, length) != 0 || strcmp(archive->name + length, ".npy") != 0));
    return archive->name ? read_header(archive, array, error) : FG_OK;
}

fg_status fg_npz_read_reals(fg_archive *archive, const fg_npy *array, size_t count, double *values,
                            fg_error *error) {
    if (array->kind != 'f' || array->item_bytes < sizeof(float) || array->big_endian)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: %s holds another type (expected float32 or float64)",
                       archive->path, archive->name);
    FG_TRY(fg_archive_read(archive, values, count * array->item_bytes, error));
    for (size_t i = count; i-- > 0;) { /* from the end, since floats are widened in place */
        float single;
        memcpy(&single, (const char *)values + i * sizeof single, sizeof single);
        values[i] = array->item_bytes == sizeof single ? single : values[i];
        if (!isfinite(values[i]))
            return FG_FAIL(error, FG_BAD_INPUT, "%s: %s holds %g", archive->path, archive->name, values[i]);
    }
    return FG_OK;
}
