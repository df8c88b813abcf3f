/* What `generate` and the course's form share. Every rank calls these. */
#ifndef FG_CLI_RUN_H
#define FG_CLI_RUN_H

#include "cli/options.h"

fg_status fg_run_job(const fg_options *options, fg_error *error);

/* summary.c */
void fg_print_placement(const fg_job *job);
void fg_print_summary(const fg_options *options, const fg_job *job, fg_status status);

#endif
