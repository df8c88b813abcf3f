/* A job's progress on standard error, and numbers in words. */
#ifndef FG_CLI_PROGRESS_H
#define FG_CLI_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    char text[32];
} fg_short_text;

fg_short_text fg_text_of_count(uint64_t count);          /* 1,234,567 */
fg_short_text fg_text_of_seconds(double seconds);        /* 0.52 s, 3 min 20 s, 2 h 5 min */
fg_short_text fg_text_of_rate(double images_per_second); /* 1,234/s, 2.5/s, 12 s an image */
fg_short_text fg_text_of_bytes(uint64_t bytes);          /* 12.3 MB */

/* A bar on a terminal, an occasional line elsewhere. */
typedef struct {
    uint64_t total;
    bool shown, on_terminal, drawn;
    double begin, due;
} fg_progress;

fg_progress fg_progress_start(uint64_t total);
/* An fg_progress_function, whose context is the fg_progress. */
void fg_progress_update(void *context, uint64_t written, double computed);
void fg_progress_finish(fg_progress *progress);

#endif
