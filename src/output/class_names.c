#include "output/class_names.h"

#include "base/allocate.h"
#include "base/crc32.h"
#include "base/files.h"
#include "base/text.h"

#include <ctype.h>
#include <string.h>

enum {
    MAX_FILE_BYTES = 1 << 28,
};

static bool is_plain_utf8(const char *name, size_t length) {
    for (size_t at = 0; at < length;) {
        uint32_t code;
        int size = fg_utf8_decode(name + at, &code);
        if (size == 0 || fg_is_control(code))
            return false;
        at += (size_t)size;
    }
    return true;
}

/* Blanks around a name are dropped. */
static fg_status copy_name(const uint8_t *start, const uint8_t *end, char *name, fg_error *error) {
    while (start < end && isspace(*start))
        start++;
    while (end > start && isspace(end[-1]))
        end--;
    size_t length = (size_t)(end - start);
    if (length == 0 || length > FG_MAX_CLASS_NAME_BYTES)
        return FG_FAIL(error, FG_BAD_INPUT, "has %zu bytes (expected a name of 1 to %d)", length,
                       FG_MAX_CLASS_NAME_BYTES);
    memcpy(name, start, length);
    if (!is_plain_utf8(name, length))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "has a tab, a control character or another encoding (expected a name in UTF-8)");
    return FG_OK;
}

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
        if (count < class_count && copy_name(at, line_end, classes->names[count], error) != FG_OK) {
            fg_error_prefix(error, "%s: line %d", path, count + 1);
            return FG_BAD_INPUT;
        }
        at = line_end + (line_end < end);
    }
    if (count != class_count)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: has %d lines (expected a name for each of the model's %d classes)", path, count,
                       class_count);
    classes->crc = fg_crc32(0, classes->names, (size_t)class_count * sizeof *classes->names);
    return FG_OK;
}

fg_status fg_class_names_read(const char *path, int class_count, fg_class_names *classes, fg_error *error) {
    FG_TRY(FG_ALLOCATE(classes->names, class_count, "the classes' names", error));
    fg_bytes file;
    FG_TRY(fg_file_read(path, MAX_FILE_BYTES, &file, error));
    fg_status status = parse(path, file, class_count, classes, error);
    fg_bytes_free(&file);
    return status;
}
