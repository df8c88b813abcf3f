/* The names of a model's classes, from a text file with a line for each. */
#ifndef FG_OUTPUT_CLASS_NAMES_H
#define FG_OUTPUT_CLASS_NAMES_H

#include "base/error.h"

#include <stdint.h>

enum {
    FG_MAX_CLASS_NAME_BYTES = 200,
};

/* All zero is none. */
typedef struct {
    char (*names)[FG_MAX_CLASS_NAME_BYTES + 1]; /* UTF-8 without control characters */
    uint32_t crc;
} fg_class_names;

/* The caller frees `names`, also after a failure. */
fg_status fg_class_names_read(const char *path, int class_count, fg_class_names *classes, fg_error *error);

#endif
