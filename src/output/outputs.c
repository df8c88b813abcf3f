#include "output/outputs.h"

#include "base/clock.h"
#include "output/other_runs.h"
#include "output/preflight.h"
#include "output/resume.h"
#include "output/shard_metadata.h"
#include "output/space.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MIN_THREADS_FOR_STRIPES = 3, /* two cores drive the GPU and MPI */
    STRIPE_BYTES = 1 << 20,      /* shorter writes cost the kernel more for each byte */
};

struct fg_outputs {
    fg_writer *writer;
    const fg_output_config *config; /* the writer's */
    fg_preflight preflight;
    fg_plan plan;
    uint64_t *planned_shards;
    fg_atomic_file latents;
    uint64_t bytes;

    /* The rest is for shards. */
    const char *version;
    fg_manifest manifests[FG_MAX_TARGETS];
    uint64_t *unsaved_shards; /* finished, but not yet in the manifests on the disk */
    size_t unsaved_count;
    double opened_at, saving_seconds;
};

static fg_status save_manifests(fg_outputs *outputs, fg_error *error) {
    const fg_output_config *config = outputs->config;
    double begin = fg_clock_seconds();
    for (size_t i = 0; i < config->target_count; i++) {
        FG_TRY(fg_manifest_write(&outputs->manifests[i], &config->targets[i], &outputs->plan,
                                 outputs->version, error));
        for (size_t k = 0; k < outputs->unsaved_count; k++) {
            char path[PATH_MAX];
            fg_target_path(&config->targets[i], outputs->unsaved_shards[k], path);
            fg_shard_metadata_remove_file(path);
        }
    }
    outputs->unsaved_count = 0;
    outputs->saving_seconds += fg_clock_seconds() - begin;
    return FG_OK;
}

/* Manifests are rewritten whole and flushed, so they may lag, to keep within 2% of the run's time. Nothing is
 * lost by that: a shard that is not listed yet has its own metadata. */
static fg_status save_when_due(fg_outputs *outputs, fg_error *error) {
    double allowed_seconds = 0.01 + 0.02 * (fg_clock_seconds() - outputs->opened_at);
    if (outputs->unsaved_count > 0 && outputs->saving_seconds < allowed_seconds &&
        save_manifests(outputs, error) != FG_OK)
        return FG_FAILURE;
    return FG_OK;
}

static fg_status note_shard(void *context, const fg_shard_record *record, fg_error *error) {
    fg_outputs *outputs = context;
    for (size_t i = 0; i < outputs->config->target_count; i++)
        outputs->bytes += record->files[i].bytes;
    if (!outputs->config->options.shard_size)
        return FG_OK;
    uint64_t shard_count = fg_plan_total_shards(&outputs->plan);
    if (record->shard >= shard_count || outputs->unsaved_count == shard_count)
        return FG_FAIL(error, FG_FAILURE, "shard %" PRIu64 " was finished, but not planned", record->shard);
    for (size_t i = 0; i < outputs->config->target_count; i++)
        outputs->manifests[i].shards[record->shard] = record->files[i];
    outputs->unsaved_shards[outputs->unsaved_count++] = record->shard;
    return FG_OK;
}

fg_status fg_outputs_record(fg_outputs *outputs, const fg_shard_record *record, fg_error *error) {
    FG_TRY(note_shard(outputs, record, error));
    return save_when_due(outputs, error);
}

static bool is_finished(const fg_outputs *outputs, uint64_t shard) {
    for (size_t i = 0; i < outputs->config->target_count; i++)
        if (outputs->manifests[i].shards[shard].bytes == 0)
            return false;
    return true;
}

/* Without resuming, only a manifest of version 1 needs its shards read: they prove the model. */
static fg_status check_earlier_run(fg_outputs *outputs, const fg_owner_options *owner, fg_resume *resumes,
                                   fg_error *error) {
    const fg_output_config *config = outputs->config;
    for (size_t i = 0; i < config->target_count; i++)
        FG_TRY(fg_resume_read_manifest(&resumes[i], error));
    uint64_t damaged = 0;
    for (size_t i = 0; i < config->target_count; i++)
        if (owner->resume || resumes[i].earlier == FG_MANIFEST_OF_VERSION_1)
            FG_TRY(fg_resume_verify_shards(&resumes[i], fg_writer_pool(outputs->writer), &damaged, error));
    if (!owner->resume)
        return FG_OK;
    if (damaged)
        config->options.warn("%" PRIu64 " finished %s missing or damaged, and will be made again", damaged,
                             damaged == 1 ? "shard is" : "shards are");
    for (uint64_t shard = 0; shard < fg_plan_total_shards(&outputs->plan); shard++) {
        bool finished = is_finished(outputs, shard);
        for (size_t i = 0; i < config->target_count; i++)
            FG_TRY(fg_resume_settle_shard(&resumes[i], shard, finished, error));
    }
    return FG_OK;
}

static fg_status take_over_shards(fg_outputs *outputs, const fg_owner_options *owner, fg_error *error) {
    const fg_output_config *config = outputs->config;
    fg_provenance *provenance = &outputs->plan.provenance;
    provenance->settings_crc = fg_settings_crc32(0, &owner->settings);
    snprintf(provenance->arithmetic, sizeof provenance->arithmetic, "%s", owner->arithmetic);
    fg_resume resumes[FG_MAX_TARGETS] = {{0}};
    for (size_t i = 0; i < config->target_count; i++)
        resumes[i] = (fg_resume){config, owner, &outputs->plan, &config->targets[i],
                                 .manifest = &outputs->manifests[i]};
    fg_status status = check_earlier_run(outputs, owner, resumes, error);
    for (size_t i = 0; i < FG_MAX_TARGETS; i++)
        free(resumes[i].is_hidden);
    return status;
}

static fg_status plan_shards(fg_outputs *outputs, const fg_owner_options *owner, fg_error *error) {
    fg_plan *plan = &outputs->plan;
    uint64_t shard_count = fg_plan_total_shards(plan);
    plan->shards = outputs->planned_shards = calloc(2 * shard_count, sizeof *plan->shards);
    if (!plan->shards)
        return FG_FAIL(error, FG_FAILURE, "out of memory for %" PRIu64 " shards", shard_count);
    outputs->unsaved_shards = outputs->planned_shards + shard_count;
    bool resumes = owner->resume && outputs->config->options.shard_size;
    for (uint64_t shard = 0; shard < shard_count; shard++) {
        if (resumes && is_finished(outputs, shard))
            outputs->unsaved_shards[outputs->unsaved_count++] = shard;
        else
            outputs->planned_shards[plan->shard_count++] = shard;
    }
    /* With more open shards than threads, a thread always finds a file that no other is writing. */
    size_t threads = (size_t)outputs->config->options.threads;
    if (owner->fast_source && threads >= MIN_THREADS_FOR_STRIPES)
        plan->open_shards = FG_MIN(FG_MIN(2 * threads, plan->shard_count), FG_MAX_OPEN_SHARDS);
    plan->stripe = FG_CEIL_DIV(STRIPE_BYTES, fg_output_arriving_bytes(outputs->config));
    return FG_OK;
}

static fg_status check_paths(fg_outputs *outputs, const fg_owner_options *owner, fg_error *error) {
    const fg_output_config *config = outputs->config;
    uint64_t shard_count = fg_plan_total_shards(&outputs->plan);
    if (shard_count > FG_MAX_SHARDS)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "shards of %" PRIu64 " images give %" PRIu64
                       " shards (the limit is %d: use larger shards)",
                       outputs->plan.shard_size, shard_count, FG_MAX_SHARDS);
    FG_TRY(fg_space_check_formats(config, &outputs->plan, error));
    FG_TRY(fg_preflight_run(config, owner, shard_count, &outputs->preflight, error));
    if (config->options.shard_size)
        FG_TRY(take_over_shards(outputs, owner, error));
    for (size_t i = 0; i < config->target_count; i++)
        FG_TRY(fg_check_other_runs(config, owner, &config->targets[i], shard_count, error));
    return FG_OK;
}

static fg_status prepare(fg_outputs *outputs, const fg_output_options *options, const fg_owner_options *owner,
                         fg_error *error) {
    FG_TRY(fg_writer_open(options, note_shard, outputs, &outputs->writer, error));
    outputs->config = fg_writer_config(outputs->writer);
    outputs->version = owner->version;
    uint64_t shard_size = outputs->config->options.shard_size;
    outputs->plan.image_count = options->image_count;
    outputs->plan.shard_size = shard_size ? FG_MIN(shard_size, options->image_count) : options->image_count;
    FG_TRY(check_paths(outputs, owner, error));
    FG_TRY(plan_shards(outputs, owner, error));
    FG_TRY(fg_space_check_disks(outputs->config, owner->latents_path, &outputs->plan, error));
    if (owner->latents_path)
        FG_TRY(fg_atomic_file_open(owner->latents_path, &outputs->latents, error));
    outputs->latents.flush = options->flush;
    if (!shard_size)
        return fg_writer_open_unsharded(outputs->writer, &outputs->plan, error);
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
        (*outputs)->unsaved_count = 0; /* a run that is refused leaves the earlier manifests */
        fg_outputs_close(*outputs);
        *outputs = NULL;
    }
    return status;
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
    FG_TRY(fg_writer_write(outputs->writer, &outputs->plan, chunk, error));
    fg_status status = save_when_due(outputs, error);
    if (status != FG_OK)
        fg_writer_give_up(outputs->writer);
    return status;
}

static fg_status flush_manifest_names(const fg_output_config *config, fg_error *error) {
    for (size_t i = 0; config->options.flush && i < config->target_count; i++)
        FG_TRY(fg_flush_name(config->targets[i].before, error));
    return FG_OK;
}

fg_status fg_outputs_commit(fg_outputs *outputs, fg_error *error) {
    const fg_output_options *options = &outputs->config->options;
    fg_atomic_file *latents = outputs->latents.open ? &outputs->latents : NULL;
    if (!options->shard_size)
        return fg_writer_commit_unsharded(outputs->writer, latents, error);
    for (size_t i = 0; i < outputs->plan.shard_count; i++)
        if (!is_finished(outputs, outputs->plan.shards[i]))
            return FG_FAIL(error, FG_FAILURE, "shard %" PRIu64 " was never finished",
                           outputs->plan.shards[i]);
    if (outputs->unsaved_count > 0 && save_manifests(outputs, error) != FG_OK)
        return FG_FAILURE;
    FG_TRY(flush_manifest_names(outputs->config, error));
    if (!latents)
        return FG_OK;
    FG_TRY(fg_atomic_files_commit(&latents, 1, error));
    return options->flush ? fg_flush_name(latents->path, error) : FG_OK;
}

/* Unfinished files go first: on a full disk that frees room for the manifests. */
void fg_outputs_close(fg_outputs *outputs) {
    if (!outputs)
        return;
    if (outputs->writer)
        fg_writer_drop_unfinished(outputs->writer);
    fg_atomic_file_close(&outputs->latents);
    fg_error ignored;
    if (outputs->unsaved_count > 0)
        (void)save_manifests(outputs,
                             &ignored); /* if it fails, a resumed run finds the shards by their metadata */
    fg_preflight_release(&outputs->preflight);
    for (size_t i = 0; i < FG_MAX_TARGETS; i++)
        free(outputs->manifests[i].shards);
    free(outputs->planned_shards);
    fg_writer_close(outputs->writer);
    free(outputs);
}
