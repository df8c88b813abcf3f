#include "output/outputs.h"

#include "output/manifest_saver.h"
#include "output/other_runs.h"
#include "output/preflight.h"
#include "output/resume.h"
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
    fg_manifest manifests[FG_MAX_TARGETS];
    fg_manifest_saver *saver;
};

static fg_status note_shard(void *context, const fg_shard_record *record, fg_error *error) {
    fg_outputs *outputs = context;
    for (size_t i = 0; i < outputs->config->target_count; i++)
        outputs->bytes += record->files[i].bytes;
    if (!outputs->saver)
        return FG_OK;
    if (record->shard >= fg_plan_total_shards(&outputs->plan))
        return FG_FAIL(error, FG_FAILURE, "shard %" PRIu64 " was finished, but not planned", record->shard);
    for (size_t i = 0; i < outputs->config->target_count; i++)
        outputs->manifests[i].shards[record->shard] = record->files[i];
    fg_manifest_saver_note_shard(outputs->saver, record->shard);
    return FG_OK;
}

fg_status fg_outputs_record(fg_outputs *outputs, const fg_shard_record *record, fg_error *error) {
    FG_TRY(note_shard(outputs, record, error));
    return fg_manifest_saver_save_when_due(outputs->saver, error);
}

static bool is_finished(const fg_outputs *outputs, uint64_t shard) {
    for (size_t i = 0; i < outputs->config->target_count; i++)
        if (outputs->manifests[i].shards[shard].bytes == 0)
            return false;
    return true;
}

/* Without resuming, only a manifest of version 1 needs its shards read: they prove the model. */
static fg_status check_earlier_run(fg_outputs *outputs, fg_resume *resumes, fg_error *error) {
    const fg_output_config *config = outputs->config;
    for (size_t i = 0; i < config->target_count; i++)
        FG_TRY(fg_resume_read_manifest(&resumes[i], error));
    uint64_t damaged = 0;
    for (size_t i = 0; i < config->target_count; i++)
        if (outputs->config->options.resume || resumes[i].earlier == FG_MANIFEST_OF_VERSION_1)
            FG_TRY(fg_resume_verify_shards(&resumes[i], fg_writer_pool(outputs->writer), &damaged, error));
    if (!outputs->config->options.resume)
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

static fg_status take_over_shards(fg_outputs *outputs, const fg_output_owner *owner, fg_error *error) {
    const fg_output_config *config = outputs->config;
    fg_provenance *provenance = &outputs->plan.provenance;
    provenance->settings_crc = fg_settings_crc32(0, &owner->settings);
    snprintf(provenance->arithmetic, sizeof provenance->arithmetic, "%s", owner->arithmetic);
    fg_resume resumes[FG_MAX_TARGETS] = {{0}};
    for (size_t i = 0; i < config->target_count; i++)
        resumes[i] = (fg_resume){config, owner, &outputs->plan, &config->targets[i],
                                 .manifest = &outputs->manifests[i]};
    fg_status status = check_earlier_run(outputs, resumes, error);
    for (size_t i = 0; i < FG_MAX_TARGETS; i++)
        free(resumes[i].is_hidden);
    return status;
}

static fg_status plan_shards(fg_outputs *outputs, const fg_output_owner *owner, fg_error *error) {
    fg_plan *plan = &outputs->plan;
    uint64_t shard_count = fg_plan_total_shards(plan);
    plan->shards = outputs->planned_shards = calloc(shard_count, sizeof *plan->shards);
    if (!plan->shards)
        return FG_FAIL(error, FG_FAILURE, "out of memory for %" PRIu64 " shards", shard_count);
    bool resumes = outputs->config->options.resume && outputs->config->options.shard_size;
    for (uint64_t shard = 0; shard < shard_count; shard++)
        if (!resumes || !is_finished(outputs, shard))
            outputs->planned_shards[plan->shard_count++] = shard;
    /* With more open shards than threads, a thread always finds a file that no other is writing. */
    size_t threads = (size_t)outputs->config->options.threads;
    if (owner->fast_source && threads >= MIN_THREADS_FOR_STRIPES)
        plan->open_shards = FG_MIN(FG_MIN(2 * threads, plan->shard_count), FG_MAX_OPEN_SHARDS);
    plan->stripe = FG_CEIL_DIV(STRIPE_BYTES, fg_output_arriving_bytes(outputs->config));
    return FG_OK;
}

static fg_status check_paths(fg_outputs *outputs, const fg_output_owner *owner, fg_error *error) {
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

static fg_status prepare(fg_outputs *outputs, const fg_output_options *options, const fg_output_owner *owner,
                         fg_error *error) {
    FG_TRY(fg_writer_open(options, note_shard, outputs, &outputs->writer, error));
    outputs->config = fg_writer_config(outputs->writer);
    const char *latents_path = fg_output_latents_file(options);
    uint64_t shard_size = outputs->config->options.shard_size;
    outputs->plan.image_count = options->image_count;
    outputs->plan.shard_size = shard_size ? FG_MIN(shard_size, options->image_count) : options->image_count;
    FG_TRY(check_paths(outputs, owner, error));
    FG_TRY(plan_shards(outputs, owner, error));
    FG_TRY(fg_space_check_disks(outputs->config, latents_path, &outputs->plan, error));
    if (latents_path)
        FG_TRY(fg_atomic_file_open(latents_path, &outputs->latents, error));
    outputs->latents.flush = options->flush;
    if (!shard_size)
        return fg_writer_open_unsharded(outputs->writer, &outputs->plan, error);
    FG_TRY(fg_manifest_saver_open(outputs->config, &outputs->plan, outputs->manifests, owner->version,
                                  &outputs->saver, error));
    for (uint64_t shard = 0; shard < fg_plan_total_shards(&outputs->plan); shard++)
        if (is_finished(outputs, shard))
            fg_manifest_saver_note_shard(outputs->saver, shard);
    return fg_manifest_saver_save(outputs->saver, error);
}

fg_status fg_outputs_open(const fg_output_options *options, const fg_output_owner *owner,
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
    fg_status status = outputs->saver ? fg_manifest_saver_save_when_due(outputs->saver, error) : FG_OK;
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
    if (fg_manifest_saver_save(outputs->saver, error) != FG_OK)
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
    if (outputs->saver) /* if this fails, a resumed run finds the shards by their metadata */
        (void)fg_manifest_saver_save(outputs->saver, &ignored);
    fg_manifest_saver_close(outputs->saver);
    fg_preflight_release(&outputs->preflight);
    for (size_t i = 0; i < FG_MAX_TARGETS; i++)
        free(outputs->manifests[i].shards);
    free(outputs->planned_shards);
    fg_writer_close(outputs->writer);
    free(outputs);
}
