/* The stages of a job. Each ends with the ranks agreeing, so that a failure anywhere is an orderly end. */
#include "base/clock.h"
#include "cluster/cluster.h"
#include "cluster/stalls.h"
#include "job/stages.h"

#include <stdlib.h>

enum {
    MAX_DEFERRED_BYTES = 128 << 20, /* a course job up to this size arrives whole before it is written */
};

static bool ranks_write(const fg_job *job) {
    const fg_output_options *output = &job->settings->output;
    return output->write == FG_WRITE_RANKS && fg_cluster_size() > 1 && !output->discard;
}

static fg_status check_settings(fg_job *job, fg_error *error) {
    FG_TRY(fg_job_check_outputs(job, error));
    FG_TRY(fg_check_mpi_buffers(&job->settings->device, error));
    return job->settings->trace ? fg_trace_create(&job->trace, error) : FG_OK;
}

/* When rank 0 writes for ranks that compute on GPUs, those need a core to poll and one for each GPU. Rank 0
 * takes the rest of the cores that it shares with them, unless the user has set the number of threads. */
static void widen_root(fg_job *job) {
    fg_resources *resources = &job->resources;
    bool is_default = job->settings->device.threads == 0 && !getenv("OMP_NUM_THREADS");
    if (is_default && fg_cluster_rank() == 0 && !ranks_write(job) &&
        resources->job_gpus == resources->job_devices)
        resources->threads = FG_MAX(resources->threads,
                                    resources->cores - (resources->neighbours - 1) * (1 + resources->gpus));
}

static fg_status open_files(void *context, fg_error *error) {
    fg_job *job = context;
    const fg_job_scoring *scoring = job->settings->scoring;
    FG_TRY(fg_inputs_open(job, error));
    FG_TRY(fg_job_describe_outputs(job, fg_latents_count(job->inputs.latents), error));
    if (scoring)
        FG_TRY(scoring->open_inputs(scoring->features.context, job, error));
    FG_TRY(fg_job_open_outputs(job, error));
    job->plan = *fg_outputs_plan(job->outputs.files);
    job->image_count = fg_shard_plan_steps(&job->plan);
    if (job->settings->trace)
        FG_TRY(fg_atomic_file_open(job->settings->trace, &job->trace_file, error));
    return scoring ? scoring->extend_model(scoring->features.context, job, error) : FG_OK;
}

/* The devices start on their own threads while rank 0 reads. */
static fg_status start(fg_job *job, fg_error *error) {
    FG_TRY(fg_engine_open(&job->resources.devices, job->trace, &job->engine, error));
    if (fg_cluster_rank() != 0)
        return FG_OK;
    fg_timer timer = fg_timer_start(job->trace, "main", "read");
    fg_status status = fg_stalls_run("opening the files", open_files, job, error);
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
    settings.encoding = job->outputs.needs.takes_encoded ? &job->outputs.options.encoding : NULL;
    size_t image_bytes = fg_shape_size(fg_model_image(&job->model)) * fg_dtype_bytes(dtype);
    settings.defers_delivery = given->for_course && job->image_count <= MAX_DEFERRED_BYTES / image_bytes;
    settings.image_count = FG_MAX(1, job->image_count);
    settings.device.timed = given->trace || given->timed;
    settings.features = given->scoring ? given->scoring->features : (fg_feature_sink){0};
    settings.while_waiting = fg_stalls_poll;
    settings.sends_messages = fg_cluster_size() > 1;
    if (given->device.mpi_buffers == FG_MPI_BUFFERS_DEVICE && fg_cluster_rank() != 0 && !ranks_write(job))
        settings.device.memory = FG_MEMORY_DEVICE;
    return settings;
}

/* On a rank other than 0, does with the model and the plan what rank 0 did while it read the files. */
static fg_status follow_root(fg_job *job, fg_error *error) {
    job->plan.shards = NULL;
    FG_TRY(fg_inputs_open_without_files(job, error));
    return fg_job_describe_outputs(job, job->plan.image_count, error);
}

static fg_status reserve(fg_job *job, fg_error *error) {
    fg_cluster_broadcast(&job->plan, sizeof job->plan);
    fg_cluster_broadcast(&job->image_count, sizeof job->image_count);
    FG_TRY(fg_inputs_share_names(job, error));
    if (fg_cluster_rank() != 0)
        FG_TRY(follow_root(job, error));
    fg_engine_settings settings = engine_settings(job);
    fg_timer timer = fg_timer_start(job->trace, "main", "reserve");
    fg_status status = fg_engine_reserve(job->engine, &job->model, &settings, error);
    fg_timer_stop(timer, 0, 0);
    return status;
}

static fg_status allocate_memory(fg_job *job, fg_error *error) {
    fg_gather_settings gather = {.row_size = job->model.row_size,
                                 .may_share = !job->settings->device.no_shared_memory,
                                 .trace = job->trace};
    FG_TRY(fg_parameters_allocate(&job->parameters, &job->model, gather.may_share, error));
    if (ranks_write(job))
        return fg_cluster_agree(fg_engine_allocate_buffers(job->engine, NULL, error), error);
    return fg_gather_open(job->engine, &gather, &job->gather, error);
}

/* Rank 0's devices load while the others still receive. */
static fg_status load(fg_job *job, fg_error *error) {
    job->loading_at = fg_clock_seconds();
    if (fg_cluster_rank() == 0)
        fg_engine_begin_load(job->engine);
    fg_timer timer = fg_timer_start(job->trace, "main", "broadcast");
    fg_parameters_broadcast(&job->parameters);
    fg_timer_stop(timer, 0, 0);
    if (fg_cluster_rank() != 0)
        fg_engine_begin_load(job->engine);
    FG_TRY(fg_engine_await(job->engine, error));
    if (!job->settings->for_course) /* its network is small, and freeing it would count in its timer */
        fg_parameters_use_shared(&job->parameters);
    return FG_OK;
}

fg_status fg_job_prepare(fg_job *job, const fg_job_settings *settings, fg_error *error) {
    *job = (fg_job){.settings = settings, .started_at = fg_clock_seconds()};
    FG_TRY(fg_cluster_agree(check_settings(job, error), error));
    FG_TRY(fg_find_resources(&settings->device, &job->resources, error));
    widen_root(job);
    FG_TRY(fg_cluster_agree(start(job, error), error));
    FG_TRY(fg_cluster_broadcast_model(&job->model, error));
    FG_TRY(fg_cluster_agree(reserve(job, error), error));
    FG_TRY(allocate_memory(job, error));
    return fg_cluster_agree(load(job, error), error);
}

static fg_status commit(void *context, fg_error *error) {
    fg_job *job = context;
    fg_timer timer = fg_timer_start(job->trace, "main", "commit");
    fg_status status = fg_outputs_commit(job->outputs.files, error);
    fg_timer_stop(timer, 0, 0);
    return status;
}

static fg_status make_images(fg_job *job, fg_error *error) {
    fg_status status =
        ranks_write(job) ? fg_job_write_on_ranks(job, error) : fg_job_write_on_root(job, error);
    FG_TRY(fg_cluster_agree(status, error));
    status = job->outputs.files ? fg_stalls_run("finishing the files", commit, job, error) : FG_OK;
    return fg_cluster_agree(status, error);
}

fg_status fg_job_run(fg_job *job, fg_progress_function *progress, void *context, fg_error *error) {
    job->progress = progress;
    job->progress_context = context;
    const fg_job_scoring *scoring = job->settings->scoring;
    fg_status status = scoring ? scoring->begin(scoring->features.context, job, error) : FG_OK;
    job->computing_at = fg_clock_seconds();
    if (status == FG_OK)
        status = make_images(job, error);
    job->finished_at = fg_clock_seconds();
    if (scoring && status == FG_OK)
        status = scoring->finish(scoring->features.context, job, error);
    if (job->settings->for_course && fg_cluster_rank() == 0)
        fg_trace_add(job->trace, "course", "elapsed time", job->loading_at, job->result.arrived_at, 0, 0);
    if (job->trace && (status == FG_OK || status == FG_STOPPED))
        FG_TRY(fg_cluster_agree(fg_job_write_trace(job, error), error));
    return status;
}

void fg_job_close(fg_job *job) {
    fg_outputs_close(job->outputs.files);
    fg_atomic_file_close(&job->trace_file);
    fg_inputs_close(&job->inputs);
    fg_engine_close(job->engine);
    fg_gather_close(job->gather);
    fg_parameters_close(&job->parameters);
    fg_trace_free(job->trace);
    fg_model_free(&job->model);
    free(job->ranges);
}
