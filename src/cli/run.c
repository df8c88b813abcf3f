/* The stages of a job. Each ends with the ranks agreeing, so that a failure anywhere is an orderly end. */
#include "cli/run.h"
#include "base/clock.h"
#include "cli/signals.h"
#include "cluster/cluster.h"

#include <stdlib.h>

enum {
    MAX_HELD_BYTES = 128 << 20, /* a course job up to this size arrives whole before it is written */
};

static bool ranks_write(const fg_run *run) {
    return run->options->write == FG_WRITE_RANKS && fg_cluster_size() > 1 && !run->options->discard;
}

static fg_status check_request(fg_run *run, fg_error *error) {
    FG_TRY(fg_run_check_names(run, error));
    FG_TRY(fg_setup_check_buffers(run->options, error));
    return run->options->trace ? fg_trace_create(&run->trace, error) : FG_OK;
}

/* The devices start on their own threads while rank 0 reads. */
static fg_status start(fg_run *run, fg_error *error) {
    FG_TRY(fg_engine_open(&run->share.devices, run->trace, &run->engine, error));
    if (fg_cluster_rank() != 0)
        return FG_OK;
    fg_timer timer = fg_timer_start(run->trace, "main", "read");
    fg_status status = fg_run_open_files(run, error);
    fg_timer_stop(timer, 0, 0);
    return status;
}

static fg_engine_settings settings_of(const fg_run *run) {
    const fg_model *model = &run->facts.model;
    fg_engine_settings settings = {.device =
                                       fg_setup_device(run->options, model, run->dtype, run->share.threads),
                                   .job_devices = run->share.job_devices};
    size_t image_bytes = fg_shape_size(fg_model_image(model)) * fg_dtype_bytes(run->dtype);
    settings.holds_all = run->for_course && run->facts.steps <= MAX_HELD_BYTES / image_bytes;
    settings.image_count = FG_MAX(1, run->facts.steps);
    settings.device.timed = run->options->trace || run->options->verbose;
    if (fg_cluster_size() > 1)
        settings.largest_batch = fg_cluster_largest_batch(model, run->dtype);
    if (run->options->mpi_buffers == FG_MPI_BUFFERS_DEVICE && fg_cluster_rank() != 0 && !ranks_write(run))
        settings.device.memory = FG_MEMORY_DEVICE;
    return settings;
}

static fg_status reserve(fg_run *run, fg_error *error) {
    fg_cluster_broadcast(&run->facts, sizeof run->facts);
    if (fg_cluster_rank() != 0)
        FG_TRY(fg_run_apply_facts(run, error));
    fg_engine_settings settings = settings_of(run);
    run->holds_back = settings.holds_all;
    fg_timer timer = fg_timer_start(run->trace, "main", "reserve");
    fg_status status = fg_engine_reserve(run->engine, &run->facts.model, &settings, error);
    fg_timer_stop(timer, 0, 0);
    return status;
}

/* Rank 0's devices load while the others still receive. */
static fg_status load(fg_run *run, fg_error *error) {
    fg_model *model = &run->facts.model;
    run->loading_at = fg_clock_seconds();
    if (fg_cluster_rank() == 0)
        fg_engine_begin_load(run->engine);
    fg_timer timer = fg_timer_start(run->trace, "main", "broadcast");
    fg_cluster_broadcast(model->parameters, model->parameter_count * sizeof *model->parameters);
    fg_timer_stop(timer, 0, 0);
    if (fg_cluster_rank() != 0)
        fg_engine_begin_load(run->engine);
    return fg_engine_await(run->engine, error);
}

static fg_status prepare(fg_run *run, fg_error *error) {
    FG_TRY(fg_cluster_agree(check_request(run, error), error));
    FG_TRY(fg_setup_share(run->options, &run->share, error));
    FG_TRY(fg_cluster_agree(start(run, error), error));
    FG_TRY(fg_cluster_agree(reserve(run, error), error));
    if (!ranks_write(run))
        FG_TRY(
            fg_gather_open(run->engine, &run->facts.model, run->holds_back, run->trace, &run->gather, error));
    return fg_cluster_agree(load(run, error), error);
}

static fg_status commit(fg_run *run, fg_error *error) {
    fg_timer timer = fg_timer_start(run->trace, "main", "commit");
    fg_status status = run->outputs ? fg_outputs_commit(run->outputs, error) : FG_OK;
    fg_timer_stop(timer, 0, 0);
    return status;
}

static fg_status make_images(fg_run *run, fg_error *error) {
    run->computing_at = fg_clock_seconds();
    run->progress = fg_progress_start(run->options, run->facts.steps);
    fg_status status = ranks_write(run) ? fg_run_dealt(run, error) : fg_run_gathered(run, error);
    fg_progress_finish(&run->progress);
    FG_TRY(fg_cluster_agree(status, error));
    return fg_cluster_agree(commit(run, error), error);
}

static void explain_stop(const fg_run *run, fg_error *error) {
    if (run->output_options.shard_size > 0)
        fg_error_set(error, "stopped by a signal; finished shards are kept, and --resume makes the rest");
    else
        fg_error_set(error,
                     "stopped by a signal; nothing was written (with --shard-size a run can be resumed)");
}

static fg_status run_stages(fg_run *run, fg_error *error) {
    FG_TRY(prepare(run, error));
    if (run->options->verbose)
        fg_run_show_placement(run);
    fg_status status = make_images(run, error);
    run->finished_at = fg_clock_seconds();
    if (status != FG_OK && status != FG_STOPPED)
        return status;
    if (run->trace)
        FG_TRY(fg_cluster_agree(fg_run_write_trace(run, error), error));
    fg_run_summarize(run, status);
    if (status == FG_STOPPED)
        explain_stop(run, error);
    return status;
}

fg_status fg_run_job(const fg_options *options, bool for_course, fg_error *error) {
    fg_run run = {.options = options, .for_course = for_course, .started_at = fg_clock_seconds()};
    fg_status status = run_stages(&run, error);
    fg_outputs_close(run.outputs);
    fg_atomic_file_close(&run.trace_file);
    fg_latents_close(run.latents);
    fg_gather_close(run.gather);
    fg_engine_close(run.engine);
    fg_trace_free(run.trace);
    fg_model_free(&run.facts.model);
    free(run.ranges);
    return status;
}
