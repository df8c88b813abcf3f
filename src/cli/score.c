/* facegen score, and generate --features. */
#include "cli/score.h"
#include "cli/commands.h"
#include "cli/progress.h"
#include "cli/run.h"
#include "cluster/cluster.h"
#include "job/scored_run.h"

/* The context is an fg_progress that starts as all zero. */
static void show_progress(void *context, uint64_t done, uint64_t total) {
    fg_progress *progress = context;
    if (progress->total == 0)
        *progress = fg_progress_start(total);
    if (done < total) {
        fg_progress_update(progress, done, (double)done);
    } else {
        fg_progress_finish(progress);
        progress->total = 0;
    }
}

static fg_status score(const fg_options *options, fg_scoring *scoring, fg_resources *resources,
                       fg_error *error) {
    const fg_words *paths = &options->operands;
    int parts[FG_SIDES] = {0};
    FG_TRY(fg_scoring_open(scoring, &options->score, paths->count > 1, error));
    FG_TRY(fg_find_resources(&options->job.device, resources, error));
    fg_scoring_set_devices(scoring, &options->job.device, resources);
    for (int side = 0; side < paths->count; side++)
        FG_TRY(fg_scoring_add_path(scoring, side, paths->words[side], &parts[side], error));
    FG_TRY(fg_scoring_check(scoring, error));
    for (int side = 0; side < paths->count; side++) {
        FG_TRY(fg_scoring_extract(scoring, side, parts[side], error));
        if (parts[side] > 1)
            fg_scoring_reduce(scoring, side);
    }
    return fg_scoring_finish(scoring, error);
}

static void print_scores(const fg_options *options, const fg_scorer *scorer) {
    if (!options->json) {
        fg_scorer_print(scorer, stdout);
        return;
    }
    fg_json json = {.stream = stdout, .indented_depth = 1};
    fg_json_begin_object(&json, NULL);
    fg_scorer_write_json(scorer, &json);
    fg_json_end_object(&json);
}

fg_status fg_command_score(const fg_options *options, fg_error *error) {
    fg_progress progress = {0};
    fg_resources resources;
    fg_scoring scoring = {.progress = show_progress, .progress_context = &progress};
    fg_status status = score(options, &scoring, &resources, error);
    if (status == FG_OK && fg_cluster_rank() == 0)
        print_scores(options, &scoring.scorer);
    fg_scorer_close(&scoring.scorer);
    return status;
}

fg_status fg_check_score_options(const fg_options *options, fg_error *error) {
    if (options->score.crop && !options->job.input.images && !options->score.reference)
        return FG_FAIL(error, FG_BAD_INPUT, "--crop needs --images or --reference");
    for (const fg_option *option = fg_score_option_table; option->name && !options->score.features; option++)
        if (fg_option_given(options, option->name) &&
            !(options->job.input.images && strcmp(option->name, "--crop") == 0))
            return FG_FAIL(error, FG_BAD_INPUT,
                           "%s needs --features: adm, pytorch-fid, clean-fid, dinov2 or an ONNX file",
                           option->name);
    return FG_OK;
}

static bool writes_standard_output(const fg_words *names) {
    for (int i = 0; i < names->count; i++)
        if (strcmp(names->words[i], "-") == 0 || fg_path_is_same(names->words[i], "/dev/stdout"))
            return true;
    return false;
}

fg_status fg_run_scored_job(const fg_options *options, fg_error *error) {
    fg_progress progress = {0};
    fg_scored_run run = {.scoring = {.progress = show_progress, .progress_context = &progress}};
    fg_options scored = *options;
    scored.job.scoring = &run.hooks;
    fg_status status = fg_scored_run_open(&run, &options->score, &options->job, error);
    if (status == FG_OK)
        status = fg_run_job(&scored, error);
    if (status == FG_OK && !options->json && fg_cluster_rank() == 0)
        fg_scorer_print(&run.scoring.scorer,
                        writes_standard_output(&options->job.output.names) ? stderr : stdout);
    fg_scored_run_close(&run);
    return status;
}
