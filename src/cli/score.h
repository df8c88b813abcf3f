/* The part of `generate` that scores. */
#ifndef FG_CLI_SCORE_H
#define FG_CLI_SCORE_H

#include "cli/options.h"

/* Refuses the options of scoring where there is no --features. */
fg_status fg_check_score_options(const fg_options *options, fg_error *error);

/* fg_run_job for options with --features. */
fg_status fg_run_scored_job(const fg_options *options, fg_error *error);

#endif
