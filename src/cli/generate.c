/* facegen generate: refuses options that contradict each other, and runs the job. */
#include "cli/commands.h"
#include "cli/run.h"
#include "cli/score.h"
#include "cluster/cluster.h"

static fg_status check_options(const fg_options *options, fg_error *error) {
    FG_TRY(fg_check_input_options(options, error));
    FG_TRY(fg_check_score_options(options, error));
    return fg_check_output_options(options, error);
}

fg_status fg_command_generate(const fg_options *options, fg_error *error) {
    fg_options completed = *options;
    completed.job.input.crop = options->score.crop;
    completed.job.output.discard |= options->score.features && options->job.output.names.count == 0;
    FG_TRY(fg_cluster_agree(check_options(&completed, error), error));
    return options->score.features ? fg_run_scored_job(&completed, error) : fg_run_job(&completed, error);
}
