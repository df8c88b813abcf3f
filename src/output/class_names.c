#include "output/class_names.h"

#include "base/allocate.h"
#include "base/crc32.h"
#include "base/files.h"

#include <ctype.h>
#include <string.h>

enum {
    MAX_FILE_BYTES = 1 << 28,
};

static fg_status parse(const char *path, fg_bytes file, int class_count, fg_class_names *classes,
                       fg_error *error) {
    const uint8_t *at = file.data, *end = at + file.size;
    if (file.size >= 3 && memcmp(at, "\xef\xbb\xbf", 3) == 0)
        at += 3;
    while (end > at && isspace(end[-1]))
        end--;
    int count = 0;
    for (; at < end; count++) {
        const uint8_t *line_end = memchr(at, '\n', (size_t)(end - at));
        line_end = line_end ? line_end : end;
        if (count < class_count && fg_class_name_set(classes->names[count], (const char *)at,
                                                     (size_t)(line_end - at), error) != FG_OK) {
            fg_error_prefix(error, "%s: line %d", path, count + 1);
            return FG_BAD_INPUT;
        }
        at = line_end + (line_end < end);
    }
    if (count != class_count)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: has %d lines (expected a name for each of the model's %d classes)", path, count,
                       class_count);
    return FG_OK;
}

static fg_status read_file(const char *path, int class_count, fg_class_names *classes, fg_error *error) {
    fg_bytes file;
    FG_TRY(fg_file_read(path, MAX_FILE_BYTES, &file, error));
    fg_status status = parse(path, file, class_count, classes, error);
    fg_bytes_free(&file);
    return status;
}

fg_status fg_class_names_choose(const fg_output_options *options, fg_class_names *classes, fg_error *error) {
    if (!options->class_names && !options->model_class_names)
        return FG_OK;
    size_t bytes = (size_t)options->class_count * sizeof *classes->names;
    FG_TRY(FG_ALLOCATE(classes->names, options->class_count, "the classes' names", error));
    if (options->class_names)
        FG_TRY(read_file(options->class_names, options->class_count, classes, error));
    else
        memcpy(classes->names, options->model_class_names, bytes);
    classes->crc = fg_crc32(0, classes->names, bytes);
    return FG_OK;
}
