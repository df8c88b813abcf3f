#include "job/log.h"
#include "base/text.h"
#include "cluster/cluster.h"

#include <stdarg.h>
#include <stdio.h>

static bool quiet;

void fg_log_set_quiet(bool is_quiet) {
    quiet = is_quiet;
}

bool fg_log_is_shown(void) {
    return !quiet && fg_cluster_rank() == 0;
}

__attribute__((format(printf, 2, 0))) static void print(const char *kind, const char *format,
                                                        va_list arguments) {
    char text[2 * sizeof(fg_error)];
    vsnprintf(text, sizeof text, format, arguments);
    if (fg_log_is_shown())
        fprintf(stderr, "facegen: %s: %s\n", kind, fg_printable(text).text);
}

void fg_log_note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print("note", format, arguments);
    va_end(arguments);
}

void fg_log_warning(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print("warning", format, arguments);
    va_end(arguments);
}
