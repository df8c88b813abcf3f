/* Notes and warnings on standard error. Only rank 0 prints them. */
#ifndef FG_JOB_LOG_H
#define FG_JOB_LOG_H

#include <stdbool.h>

void fg_log_set_quiet(bool is_quiet);

/* Whether this process prints notes, warnings and progress. */
bool fg_log_is_shown(void);

void fg_log_note(const char *format, ...) __attribute__((format(printf, 1, 2)));
void fg_log_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
