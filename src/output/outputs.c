#include "output/outputs.h"

#include "base/clock.h"
#include "output/bundle.h"
#include "output/claims.h"
#include "output/manifest_v1.h"
#include "output/resume.h"
#include "output/space.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    LEAST_THREADS = 3,         /* for shards side by side: two cores drive the GPU and MPI */
    RAW_STINT_BYTES = 1 << 20, /* shorter writes cost the kernel more for each byte */
};

struct fg_outputs {
    fg_output_job job;
    fg_crew crew;
    fg_claims claims;
    fg_plan plan;
    uint64_t *planned_shards;
    fg_atomic_file latents;
    uint64_t bytes;
    fg_error warning;

    fg_bundle whole; /* without shards */

    fg_writer *writer; /* with shards */
    const char *version;
    fg_manifest manifests[FG_MAX_OUTPUTS];
    bool unsaved;
    double opened_at, saving_seconds;
};

static fg_status save_manifests(fg_outputs *outputs, fg_error *error) {
    double begin = fg_clock_seconds();
    for (size_t i = 0; i < outputs->job.options.name_count; i++)
        FG_TRY(fg_manifest_write(&outputs->manifests[i], &outputs->job.targets[i], &outputs->plan,
                                 outputs->version, error));
    outputs->unsaved = false;
    outputs->saving_seconds += fg_clock_seconds() - begin;
    return FG_OK;
}

static void count_bytes(fg_outputs *outputs, const fg_checksum *files) {
    for (size_t i = 0; i < outputs->job.options.name_count; i++)
        outputs->bytes += files[i].bytes;
}

/* Manifests are rewritten whole, so with very many shards they lag, to keep within 2% of the run's time. A
 * kill then costs the few shards that they do not list yet. */
static fg_status save_when_due(fg_outputs *outputs, fg_error *error) {
    double allowed_seconds = 0.1 + 0.02 * (fg_clock_seconds() - outputs->opened_at);
    if (outputs->unsaved && outputs->saving_seconds < allowed_seconds &&
        save_manifests(outputs, error) != FG_OK)
        return FG_FAILURE;
    return FG_OK;
}

static fg_status note_shard(void *context, const fg_shard_record *record, fg_error *error) {
    (void)error;
    fg_outputs *outputs = context;
    for (size_t i = 0; i < outputs->job.options.name_count; i++)
        outputs->manifests[i].shards[record->shard] = record->files[i];
    count_bytes(outputs, record->files);
    outputs->unsaved = true;
    return FG_OK;
}

fg_status fg_outputs_record(fg_outputs *outputs, const fg_shard_record *record, fg_error *error) {
    FG_TRY(note_shard(outputs, record, error));
    return save_when_due(outputs, error);
}

static bool is_finished(const fg_outputs *outputs, uint64_t shard) {
    for (size_t i = 0; i < outputs->job.options.name_count; i++)
        if (outputs->manifests[i].shards[shard].bytes == 0)
            return false;
    return true;
}

static fg_status take_over_shards(fg_outputs *outputs, const fg_owner_options *owner, uint64_t shard_count,
                                  fg_error *error) {
    const fg_output_job *job = &outputs->job;
    uint64_t struck_out = 0;
    for (size_t i = 0; i < job->options.name_count; i++) {
        const fg_target *target = &job->targets[i];
        fg_manifest *manifest = &outputs->manifests[i];
        bool is_version_1 = false;
        FG_TRY(fg_resume_manifest(job, owner, target, shard_count, manifest, &is_version_1, error));
        if (owner->resume || is_version_1)
            FG_TRY(
                fg_resume_verify(job, target, &outputs->plan, outputs->crew, manifest, &struck_out, error));
        if (is_version_1)
            FG_TRY(fg_manifest_v1_check_model(job, owner, target, &outputs->plan, manifest, error));
    }
    if (struck_out)
        fg_error_set(&outputs->warning, "%" PRIu64 " finished %s missing or damaged, and will be made again",
                     struck_out, struck_out == 1 ? "shard is" : "shards are");
    return FG_OK;
}

static fg_status make_plan(fg_outputs *outputs, const fg_owner_options *owner, uint64_t shard_count,
                           fg_error *error) {
    const fg_output_job *job = &outputs->job;
    fg_plan *plan = &outputs->plan;
    plan->shards = outputs->planned_shards = calloc(shard_count, sizeof *plan->shards);
    if (!plan->shards)
        return FG_FAIL(error, FG_FAILURE, "out of memory for %" PRIu64 " shards", shard_count);
    for (uint64_t shard = 0; shard < shard_count; shard++)
        if (!owner->resume || !is_finished(outputs, shard))
            outputs->planned_shards[plan->shard_count++] = shard;
    /* With more shards than threads, a thread always finds a file that no other is writing. */
    size_t wanted = job->options.threads < LEAST_THREADS ? 1 : 2 * (size_t)job->options.threads;
    size_t side_by_side = FG_MIN(FG_MIN(wanted, plan->shard_count), FG_MAX_OPEN_SHARDS);
    if (owner->fast_source && fg_output_job_gains_from_threads_apart(job, side_by_side))
        plan->open_shards = side_by_side;
    plan->stint = FG_CEIL_DIV(fg_output_job_is_raw(job) ? RAW_STINT_BYTES : FG_BLOCK_BYTES,
                              fg_output_job_image_bytes(job));
    return FG_OK;
}

static fg_status check_options(const fg_outputs *outputs, const fg_owner_options *owner, uint64_t shard_count,
                               fg_error *error) {
    if (owner->resume && !outputs->job.options.shard_size)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "--resume needs --shard-size and an output: only shards can be resumed");
    if (shard_count > FG_MAX_SHARDS)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "--shard-size %" PRIu64 " gives %" PRIu64
                       " shards (the limit is %d: use larger shards)",
                       outputs->plan.shard_size, shard_count, FG_MAX_SHARDS);
    if (owner->latents_path && !fg_path_ends_with(owner->latents_path, ".npy"))
        return FG_FAIL(error, FG_BAD_INPUT, "%s: --save-latents needs a name that ends in .npy",
                       owner->latents_path);
    return fg_space_check_formats(&outputs->job, &outputs->plan, error);
}

static fg_status prepare(fg_outputs *outputs, const fg_output_options *options, const fg_owner_options *owner,
                         fg_error *error) {
    fg_output_job *job = &outputs->job;
    FG_TRY(fg_output_job_open(options, job, error));
    bool sharded = job->options.shard_size != 0;
    outputs->version = owner->version;
    outputs->plan.image_count = options->image_count;
    outputs->plan.shard_size =
        sharded ? FG_MIN(options->shard_size, options->image_count) : options->image_count;
    uint64_t shard_count = FG_CEIL_DIV(options->image_count, outputs->plan.shard_size);
    FG_TRY(check_options(outputs, owner, shard_count, error));
    FG_TRY(fg_crew_open(job->options.threads, &outputs->crew, error));
    FG_TRY(fg_claims_take(job, owner, shard_count, &outputs->claims, error));
    if (sharded)
        FG_TRY(take_over_shards(outputs, owner, shard_count, error));
    FG_TRY(make_plan(outputs, owner, shard_count, error));
    FG_TRY(fg_space_check_disks(job, owner, &outputs->plan, &outputs->warning, error));
    if (owner->latents_path)
        FG_TRY(fg_atomic_file_open(owner->latents_path, &outputs->latents, error));
    if (!sharded)
        return fg_bundle_open(job, 0, fg_plan_shard(&outputs->plan, 0), &outputs->whole, error);
    FG_TRY(fg_writer_open(options, note_shard, outputs, &outputs->writer, error));
    outputs->opened_at = fg_clock_seconds();
    return save_manifests(outputs, error);
}

fg_status fg_outputs_open(const fg_output_options *options, const fg_owner_options *owner,
                          fg_outputs **outputs, fg_error *error) {
    *outputs = calloc(1, sizeof **outputs);
    if (!*outputs)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the outputs");
    fg_status status = prepare(*outputs, options, owner, error);
    if (status != FG_OK) {
        fg_outputs_close(*outputs);
        *outputs = NULL;
    }
    return status;
}

const char *fg_outputs_warning(const fg_outputs *outputs) {
    return outputs->warning.message[0] ? outputs->warning.message : NULL;
}

const fg_plan *fg_outputs_plan(const fg_outputs *outputs) {
    return &outputs->plan;
}

const fg_atomic_file *fg_outputs_latents(const fg_outputs *outputs) {
    return outputs->latents.open ? &outputs->latents : NULL;
}

uint64_t fg_outputs_bytes(const fg_outputs *outputs) {
    return outputs->bytes;
}

fg_status fg_outputs_write(fg_outputs *outputs, const fg_chunk *chunk, fg_error *error) {
    if (outputs->writer) {
        FG_TRY(fg_writer_write(outputs->writer, &outputs->plan, chunk, error));
        fg_status status = save_when_due(outputs, error);
        if (status != FG_OK)
            fg_writer_give_up(outputs->writer);
        return status;
    }
    return fg_bundle_write(&outputs->whole, outputs->crew, fg_chunk_images(&outputs->job, chunk), error);
}

/* With shards, `whole` is empty and only the latents are left to name. */
fg_status fg_outputs_commit(fg_outputs *outputs, fg_error *error) {
    for (size_t i = 0; outputs->writer && i < outputs->plan.shard_count; i++)
        if (!is_finished(outputs, outputs->plan.shards[i]))
            return FG_FAIL(error, FG_FAILURE, "shard %" PRIu64 " was never finished",
                           outputs->plan.shards[i]);
    if (outputs->unsaved && save_manifests(outputs, error) != FG_OK)
        return FG_FAILURE;
    fg_checksum files[FG_MAX_OUTPUTS] = {{0}};
    FG_TRY(fg_bundle_commit(&outputs->whole, outputs->crew, outputs->latents.open ? &outputs->latents : NULL,
                            files, error));
    count_bytes(outputs, files);
    return FG_OK;
}

/* Unfinished files go first: on a full disk that frees room for the manifests. */
void fg_outputs_close(fg_outputs *outputs) {
    if (!outputs)
        return;
    fg_writer_close(outputs->writer);
    fg_bundle_close(&outputs->whole);
    fg_atomic_file_close(&outputs->latents);
    fg_error ignored;
    if (outputs->unsaved)
        (void)save_manifests(outputs, &ignored); /* if it fails, a resumed run makes those shards again */
    fg_claims_release(&outputs->claims);
    for (size_t i = 0; i < FG_MAX_OUTPUTS; i++)
        free(outputs->manifests[i].shards);
    free(outputs->planned_shards);
    fg_crew_close(&outputs->crew);
    fg_output_job_close(&outputs->job);
    free(outputs);
}
