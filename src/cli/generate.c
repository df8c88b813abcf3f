/* facegen generate: refuses options that contradict each other, and runs the job. */
#include "cli/commands.h"
#include "cli/run.h"
#include "cluster/cluster.h"

static const char *const exclusive[][2] = {
    {"--latents", "--seed"},  {"--latents", "--distribution"}, {"--indices", "--count"},
    {"--indices", "--first"}, {"--labels", "--label"},
};

static fg_status check_options(const fg_options *options, fg_error *error) {
    for (size_t i = 0; i < FG_LENGTH(exclusive); i++)
        if (fg_option_given(options, exclusive[i][0]) && fg_option_given(options, exclusive[i][1]))
            return FG_FAIL(error, FG_BAD_INPUT, "%s cannot be used with %s", exclusive[i][1],
                           exclusive[i][0]);
    if (!options->count && !options->indices && !options->latents && !options->labels)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "no latents were named (expected --count, --indices or --latents)");
    if (options->outputs.count == 0 && !options->discard)
        return FG_FAIL(error, FG_BAD_INPUT, "no output was named (expected -o OUT or --discard)");
    if (!options->shard_size && (options->resume || options->write == FG_WRITE_RANKS))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s needs shards: add --shard-size, and %%d to the outputs' names",
                       options->resume ? "--resume" : "--write ranks");
    return FG_OK;
}

fg_status fg_command_generate(const fg_options *options, fg_error *error) {
    FG_TRY(fg_cluster_agree(check_options(options, error), error));
    return fg_run_job(options, false, error);
}
