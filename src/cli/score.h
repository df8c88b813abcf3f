/* What `score` and `generate --features` share. */
#ifndef FG_CLI_SCORE_H
#define FG_CLI_SCORE_H

#include "cli/options.h"
#include "job/scoring.h"

/* The `progress` of an fg_scoring. Its context is an fg_progress that starts as all zero. */
void fg_show_scoring_progress(void *context, uint64_t done, uint64_t total);

#endif
