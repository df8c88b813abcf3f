/* The stages of a job. Each ends with the ranks agreeing, so that a failure anywhere is an orderly end. */
#include "base/clock.h"
#include "cluster/cluster.h"
#include "job/stages.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_DEFERRED_BYTES = 128 << 20, /* a course job up to this size arrives whole before it is written */
};

static bool ranks_write(const fg_job *job) {
    const fg_output_settings *output = &job->settings->output;
    return output->write == FG_WRITE_RANKS && fg_cluster_size() > 1 && !output->discard;
}

static fg_status check_settings(fg_job *job, fg_error *error) {
    FG_TRY(fg_job_check_outputs(job, error));
    FG_TRY(fg_check_mpi_buffers(&job->settings->device, error));
    return job->settings->trace ? fg_trace_create(&job->trace, error) : FG_OK;
}

static fg_status open_files(fg_job *job, fg_error *error) {
    FG_TRY(fg_inputs_open(job, error));
    FG_TRY(fg_job_describe_outputs(job, fg_latents_count(job->inputs.latents), error));
    FG_TRY(fg_job_open_outputs(job, error));
    job->plan = *fg_outputs_plan(job->outputs.files);
    job->image_count = fg_plan_steps(&job->plan);
    return job->settings->trace ? fg_atomic_file_open(job->settings->trace, &job->trace_file, error) : FG_OK;
}

/* The devices start on their own threads while rank 0 reads. */
static fg_status start(fg_job *job, fg_error *error) {
    FG_TRY(fg_engine_open(&job->resources.devices, job->trace, &job->engine, error));
    if (fg_cluster_rank() != 0)
        return FG_OK;
    fg_timer timer = fg_timer_start(job->trace, "main", "read");
    fg_status status = open_files(job, error);
    fg_timer_stop(timer, 0, 0);
    return status;
}

static fg_engine_settings engine_settings(const fg_job *job) {
    const fg_job_settings *given = job->settings;
    fg_dtype dtype = job->outputs.pixels.dtype;
    fg_engine_settings settings = {
        .device = fg_device_options_for(&given->device, &job->resources, &job->model, dtype),
        .job_devices = job->resources.job_devices};
    settings.device.pixels = job->outputs.pixels;
    size_t image_bytes = fg_shape_size(fg_model_image(&job->model)) * fg_dtype_bytes(dtype);
    settings.holds_all = given->for_course && job->image_count <= MAX_DEFERRED_BYTES / image_bytes;
    settings.image_count = FG_MAX(1, job->image_count);
    settings.device.timed = given->trace || given->timed;
    if (fg_cluster_size() > 1)
        settings.largest_batch = fg_cluster_largest_batch(&job->model, dtype);
    if (given->device.mpi_buffers == FG_MPI_BUFFERS_DEVICE && fg_cluster_rank() != 0 && !ranks_write(job))
        settings.device.memory = FG_MEMORY_DEVICE;
    return settings;
}

/* On a rank other than 0, does with the model and the plan what rank 0 did while it read the files. */
static fg_status follow_root(fg_job *job, fg_error *error) {
    size_t bytes = job->model.parameter_count * sizeof *job->model.parameters;
    job->plan.shards = NULL;
    job->model.parameters = malloc(FG_MAX(1, bytes));
    if (!job->model.parameters)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the model's %zu bytes", bytes);
    explicit_bzero(job->model.parameters, bytes); /* takes the page faults out of the broadcast */
    FG_TRY(fg_inputs_open_without_files(job, error));
    return fg_job_describe_outputs(job, job->plan.image_count, error);
}

static fg_status reserve(fg_job *job, fg_error *error) {
    fg_cluster_broadcast(&job->plan, sizeof job->plan);
    fg_cluster_broadcast(&job->image_count, sizeof job->image_count);
    if (fg_cluster_rank() != 0)
        FG_TRY(follow_root(job, error));
    fg_engine_settings settings = engine_settings(job);
    job->defers_writing = settings.holds_all;
    fg_timer timer = fg_timer_start(job->trace, "main", "reserve");
    fg_status status = fg_engine_reserve(job->engine, &job->model, &settings, error);
    fg_timer_stop(timer, 0, 0);
    return status;
}

/* Rank 0's devices load while the others still receive. */
static fg_status load(fg_job *job, fg_error *error) {
    fg_model *model = &job->model;
    job->loading_at = fg_clock_seconds();
    if (fg_cluster_rank() == 0)
        fg_engine_begin_load(job->engine);
    fg_timer timer = fg_timer_start(job->trace, "main", "broadcast");
    fg_cluster_broadcast(model->parameters, model->parameter_count * sizeof *model->parameters);
    fg_timer_stop(timer, 0, 0);
    if (fg_cluster_rank() != 0)
        fg_engine_begin_load(job->engine);
    return fg_engine_await(job->engine, error);
}

fg_status fg_job_prepare(fg_job *job, const fg_job_settings *settings, fg_error *error) {
    *job = (fg_job){.settings = settings, .started_at = fg_clock_seconds()};
    FG_TRY(fg_cluster_agree(check_settings(job, error), error));
    FG_TRY(fg_find_resources(&settings->device, &job->resources, error));
    FG_TRY(fg_cluster_agree(start(job, error), error));
    FG_TRY(fg_cluster_broadcast_model(&job->model, error));
    FG_TRY(fg_cluster_agree(reserve(job, error), error));
    if (!ranks_write(job))
        FG_TRY(
            fg_gather_open(job->engine, &job->model, job->defers_writing, job->trace, &job->gather, error));
    return fg_cluster_agree(load(job, error), error);
}

static fg_status commit(fg_job *job, fg_error *error) {
    fg_timer timer = fg_timer_start(job->trace, "main", "commit");
    fg_status status = job->outputs.files ? fg_outputs_commit(job->outputs.files, error) : FG_OK;
    fg_timer_stop(timer, 0, 0);
    return status;
}

static fg_status make_images(fg_job *job, fg_error *error) {
    fg_status status =
        ranks_write(job) ? fg_job_write_on_ranks(job, error) : fg_job_write_on_root(job, error);
    FG_TRY(fg_cluster_agree(status, error));
    return fg_cluster_agree(commit(job, error), error);
}

fg_status fg_job_run(fg_job *job, fg_progress_function *progress, void *context, fg_error *error) {
    job->progress = progress;
    job->progress_context = context;
    job->computing_at = fg_clock_seconds();
    fg_status status = make_images(job, error);
    job->finished_at = fg_clock_seconds();
    if (job->trace && (status == FG_OK || status == FG_STOPPED))
        FG_TRY(fg_cluster_agree(fg_job_write_trace(job, error), error));
    return status;
}

void fg_job_close(fg_job *job) {
    fg_outputs_close(job->outputs.files);
    fg_atomic_file_close(&job->trace_file);
    fg_inputs_close(&job->inputs);
    fg_gather_close(job->gather);
    fg_engine_close(job->engine);
    fg_trace_free(job->trace);
    fg_model_free(&job->model);
    free(job->ranges);
}
