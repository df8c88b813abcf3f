/* The name of one of a model's classes. */
#ifndef FG_BASE_CLASS_NAME_H
#define FG_BASE_CLASS_NAME_H

#include "base/error.h"

#include <stddef.h>

enum {
    FG_MAX_CLASS_NAME_BYTES = 200,
};

/* UTF-8 without control characters, padded with zeros. */
typedef char fg_class_name[FG_MAX_CLASS_NAME_BYTES + 1];

/* Drops the blanks around the text, and refuses what is no such name. The message lacks its subject. */
fg_status fg_class_name_set(fg_class_name name, const char *text, size_t length, fg_error *error);

#endif
