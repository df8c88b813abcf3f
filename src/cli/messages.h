/* What the program says on standard error besides its one error. Only rank 0 speaks, and not with --quiet. */
#ifndef FG_CLI_MESSAGES_H
#define FG_CLI_MESSAGES_H

#include "cli/options.h"

/* `kind` is "note" or "warning". */
void fg_say(const fg_options *options, const char *kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

typedef struct {
    char text[32];
} fg_short_text;

fg_short_text fg_text_of_count(uint64_t count);   /* 1,234,567 */
fg_short_text fg_text_of_seconds(double seconds); /* 0.52 s, 3 min 20 s, 2 h 5 min */
fg_short_text fg_text_of_bytes(uint64_t bytes);   /* 12.3 MB */

/* A bar on a terminal, an occasional line elsewhere. */
typedef struct {
    uint64_t total;
    bool shown, on_terminal, drawn;
    double begin, due;
} fg_progress;

fg_progress fg_progress_start(const fg_options *options, uint64_t total);
void fg_progress_update(fg_progress *progress, uint64_t done);
void fg_progress_finish(fg_progress *progress);

#endif
