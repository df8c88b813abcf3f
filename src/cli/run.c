/* Runs a job and prints what the user should see of it. */
#include "cli/run.h"
#include "cli/progress.h"

static void explain_stop(const fg_job *job, fg_error *error) {
    if (job->outputs.options.shard_size > 0)
        fg_error_set(error, "stopped by a signal; finished shards are kept, and --resume makes the rest");
    else
        fg_error_set(error,
                     "stopped by a signal; nothing was written (with --shard-size a run can be resumed)");
}

static fg_status run_prepared(const fg_options *options, fg_job *job, fg_error *error) {
    if (options->verbose)
        fg_print_placement(job);
    fg_progress progress = fg_progress_start(job->image_count);
    fg_status status = fg_job_run(job, fg_progress_update, &progress, error);
    fg_progress_finish(&progress);
    if (status == FG_OK || status == FG_STOPPED)
        fg_print_summary(options, job, status);
    if (status == FG_STOPPED)
        explain_stop(job, error);
    return status;
}

fg_status fg_run_job(const fg_options *options, fg_error *error) {
    fg_job_settings settings = options->job;
    settings.timed = options->verbose;
    fg_job job;
    fg_status status = fg_job_prepare(&job, &settings, error);
    if (status == FG_OK)
        status = run_prepared(options, &job, error);
    fg_job_close(&job);
    return status;
}
