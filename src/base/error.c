#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

/* File names and file contents may hold line breaks or terminal escapes. */
static void keep_on_one_line(char *text) {
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == 0x7f)
            *text = '?';
}

void fg_error_set(fg_error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    keep_on_one_line(error->message);
}

void fg_error_prefix(fg_error *error, const char *format, ...) {
    fg_error cause = *error;
    fg_error context;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context.message, sizeof context.message, format, arguments);
    va_end(arguments);
    fg_error_set(error, "%s: %s", context.message, cause.message);
}
