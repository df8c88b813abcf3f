#include "base/error.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

/* File names and file contents may hold line breaks or terminal escapes. */
void fg_error_set(fg_error *error, const char *format, ...) {
    fg_error raw;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw.message, sizeof raw.message, format, arguments);
    va_end(arguments);
    snprintf(error->message, sizeof error->message, "%.*s", (int)sizeof raw.message - 1,
             fg_printable(raw.message).text);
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
