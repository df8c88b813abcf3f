#include "output/input_names.h"

#include "base/allocate.h"
#include "base/text.h"

#include <string.h>

enum {
    MAX_TAR_STEM_BYTES = 95, /* a header has 100 bytes for the stem, the ending and a zero */
};

static int by_stem(const void *one, const void *other, void *context) {
    const fg_input_names *names = context;
    return strcmp(names->stems[*(const uint64_t *)one], names->stems[*(const uint64_t *)other]);
}

fg_status fg_input_names_index(fg_input_names *names, fg_error *error) {
    for (size_t i = 0; i < names->bytes; i++)
        names->count += names->text[i] == '\0';
    FG_TRY(FG_ALLOCATE(names->stems, names->count, "the images' names", error));
    FG_TRY(FG_ALLOCATE(names->sorted, names->count, "the images' names", error));
    const char *stem = names->text;
    for (uint64_t i = 0; i < names->count; i++, stem += strlen(stem) + 1) {
        names->stems[i] = stem;
        names->sorted[i] = i;
    }
    qsort_r(names->sorted, names->count, sizeof *names->sorted, by_stem, names);
    return FG_OK;
}

static bool is_plain_path(const char *stem) {
    if (*stem == '/')
        return false;
    for (const char *slash; (slash = strchr(stem, '/')); stem = slash + 1)
        if (strspn(stem, ".") >= (size_t)(slash - stem))
            return false;
    return true;
}

/* Windows takes a backslash in an archive for a slash. */
static bool is_portable_text(const char *stem) {
    for (int length; *stem; stem += length) {
        uint32_t code;
        length = fg_utf8_decode(stem, &code);
        if (length == 0 || fg_is_control(code) || code == '\\')
            return false;
    }
    return true;
}

static const char *find_fault(const char *stem, const char *ending) {
    if (!is_plain_path(stem))
        return "could lead out of the output's folder";
    if (strlen(stem) > FG_MAX_STEM_BYTES)
        return "has more than the limit of 200 bytes";
    if (strcmp(ending, ".tar") == 0 && strlen(stem) > MAX_TAR_STEM_BYTES)
        return "has more than the 95 bytes that a .tar takes (use a .zip or a folder)";
    if (strcmp(ending, "/") != 0 && !is_portable_text(stem))
        return "holds a backslash or what is no printable UTF-8, which only a folder takes";
    return NULL;
}

fg_status fg_input_names_check(const fg_input_names *names, const char *ending, fg_error *error) {
    for (uint64_t i = 0; i < names->count; i++) {
        const char *stem = names->stems[names->sorted[i]], *fault = find_fault(stem, ending);
        if (i > 0 && strcmp(stem, names->stems[names->sorted[i - 1]]) == 0)
            fault = "is that of two pictures, but for their endings";
        if (fault)
            return FG_FAIL(error, FG_BAD_INPUT, "the name '%.300s' %s", stem, fault);
    }
    return FG_OK;
}

uint64_t fg_input_names_find(const fg_input_names *names, const char *path) {
    const char *dot = strrchr(path, '.');
    size_t length = dot ? (size_t)(dot - path) : strlen(path);
    for (uint64_t low = 0, high = names->count; low < high;) {
        uint64_t middle = (low + high) / 2;
        const char *stem = names->stems[names->sorted[middle]];
        int order = strncmp(stem, path, length);
        if (order == 0 && stem[length] == '\0')
            return names->sorted[middle];
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return UINT64_MAX;
}

void fg_input_names_free(fg_input_names *names) {
    free(names->text);
    free((void *)names->stems);
    free(names->sorted);
    *names = (fg_input_names){0};
}
