#include "output/outputs.h"

#include "base/allocate.h"
#include "base/words.h"
#include "output/data_set_card.h"
#include "output/leftovers.h"
#include "output/manifest_saver.h"
#include "output/other_runs.h"
#include "output/preflight.h"
#include "output/resume.h"
#include "output/space.h"
#include "output/stale_images.h"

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
    fg_output_owner owner;
    fg_preflight preflight;
    fg_shard_plan plan;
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
    if (record->shard >= fg_shard_plan_total_shards(&outputs->plan))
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

/* Nothing here changes a file. */
static fg_status check_other_runs(const fg_outputs *outputs, fg_error *error) {
    const fg_output_config *config = outputs->config;
    for (const fg_target *target = config->targets; target < config->targets + config->target_count;
         target++) {
        FG_TRY(target->digits
                   ? fg_check_other_shards(target, fg_shard_plan_total_shards(&outputs->plan), error)
                   : fg_check_not_in_a_manifest(target->before, error));
        if (fg_target_is(target, FG_FORMAT_IS_FOLDER))
            FG_TRY(fg_check_stale_images(config, &outputs->owner, &outputs->plan, target, false, error));
    }
    for (size_t i = 0; i < outputs->owner.other_count; i++)
        FG_TRY(fg_check_not_in_a_manifest(outputs->owner.others[i], error));
    return fg_check_not_in_a_manifest(fg_output_latents_file(&config->options), error);
}

static bool lists_a_shard(const fg_manifest *manifest) {
    for (uint64_t shard = 0; shard < manifest->shard_count; shard++)
        if (manifest->shards[shard].bytes)
            return true;
    return false;
}

/* The earlier run may not have flushed its shards, and this one is about to list them. */
static fg_status keep_shards(fg_outputs *outputs, const fg_resume *resumes, fg_error *error) {
    const fg_output_config *config = outputs->config;
    for (size_t i = 0; i < config->target_count; i++)
        if (!config->options.no_flush && lists_a_shard(&outputs->manifests[i]))
            FG_TRY(fg_flush_file_system(config->targets[i].before, error));
    for (uint64_t shard = 0; shard < fg_shard_plan_total_shards(&outputs->plan); shard++) {
        bool finished = is_finished(outputs, shard);
        for (size_t i = 0; i < config->target_count; i++)
            FG_TRY(fg_resume_settle_shard(&resumes[i], shard, finished, error));
    }
    return FG_OK;
}

static fg_status check_earlier_run(fg_outputs *outputs, fg_resume *resumes, fg_error *error) {
    const fg_output_config *config = outputs->config;
    for (size_t i = 0; i < config->target_count; i++)
        FG_TRY(fg_resume_read_manifest(&resumes[i], error));
    FG_TRY(check_other_runs(outputs, error));
    uint64_t damaged = 0;
    for (size_t i = 0; i < config->target_count; i++) {
        /* Without resuming, the shards of a manifest of version 1 are read only to prove the model. */
        bool only_proves = !config->options.resume && resumes[i].earlier == FG_MANIFEST_OF_VERSION_1;
        if (config->options.resume || only_proves)
            FG_TRY(fg_resume_verify_shards(&resumes[i], fg_writer_pool(outputs->writer), &damaged, error));
        if (only_proves)
            memset(outputs->manifests[i].shards, 0, outputs->manifests[i].shard_count * sizeof(fg_checksum));
    }
    if (!config->options.resume)
        return FG_OK;
    if (damaged)
        config->options.warn("%" PRIu64 " finished %s missing or damaged, and will be made again", damaged,
                             damaged == 1 ? "shard is" : "shards are");
    return keep_shards(outputs, resumes, error);
}

static fg_status take_over_shards(fg_outputs *outputs, fg_error *error) {
    const fg_output_config *config = outputs->config;
    fg_resume resumes[FG_MAX_TARGETS] = {{0}};
    for (size_t i = 0; i < config->target_count; i++)
        resumes[i] = (fg_resume){config, &outputs->owner, &outputs->plan, &config->targets[i],
                                 .manifest = &outputs->manifests[i]};
    fg_status status = check_earlier_run(outputs, resumes, error);
    for (size_t i = 0; i < config->target_count; i++)
        fg_resume_free(&resumes[i]);
    return status;
}

static fg_status plan_shards(fg_outputs *outputs, const fg_output_owner *owner, fg_error *error) {
    fg_shard_plan *plan = &outputs->plan;
    uint64_t shard_count = fg_shard_plan_total_shards(plan);
    FG_TRY(FG_ALLOCATE(outputs->planned_shards, shard_count, "the list of shards", error));
    plan->shards = outputs->planned_shards;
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
    uint64_t shard_count = fg_shard_plan_total_shards(&outputs->plan);
    if (shard_count > FG_MAX_SHARDS)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "shards of %" PRIu64 " images give %" PRIu64
                       " shards (the limit is %d: use larger shards)",
                       outputs->plan.shard_size, shard_count, FG_MAX_SHARDS);
    FG_TRY(fg_space_check_formats(config, &outputs->plan, error));
    FG_TRY(fg_preflight_run(config, owner, shard_count, &outputs->preflight, error));
    FG_TRY(config->options.shard_size ? take_over_shards(outputs, error) : check_other_runs(outputs, error));
    for (size_t i = 0; i < config->target_count; i++)
        fg_leftovers_remove_of_target(config, &config->targets[i], shard_count);
    for (size_t i = 0; i < owner->other_count; i++)
        fg_leftovers_remove_of_file(owner->others[i]);
    fg_leftovers_remove_of_file(fg_output_latents_file(&config->options));
    return FG_OK;
}

/* `names` are separated by bars. */
static uint32_t checksum_without(const fg_settings *settings, const char *names) {
    fg_settings others = {0};
    for (const fg_setting *each = settings->items; each < settings->items + settings->count; each++)
        if (fg_word_position(names, each->name) < 0)
            others.items[others.count++] = *each;
    return fg_settings_crc32(0, &others);
}

/* The jobs of an array that share a folder differ in which images they make, and perhaps in their labels. */
static fg_provenance provenance_of(const fg_output_owner *owner, bool sharded) {
    const fg_settings *settings = &owner->settings;
    fg_provenance provenance = {
        .settings_crc = sharded ? fg_settings_crc32(0, settings)
                                : checksum_without(settings, "first|indices|seeds|label|labels"),
        .first_release_crc = checksum_without(settings, FG_FLAT_OUTPUT_SETTING),
    };
    snprintf(provenance.arithmetic, sizeof provenance.arithmetic, "%s", owner->arithmetic);
    snprintf(provenance.release, sizeof provenance.release, "%s", owner->version);
    return provenance;
}

static fg_status start_manifests(fg_outputs *outputs, fg_error *error) {
    for (size_t i = 0; i < outputs->config->target_count; i++) {
        fg_releases *releases = &outputs->manifests[i].releases;
        if (!lists_a_shard(&outputs->manifests[i]))
            releases->count = 0;
        outputs->plan.provenance.continues_first_release |=
            fg_releases_has(releases, FG_FIRST_RELEASE) &&
            outputs->config->targets[i].format == &fg_zip_format;
        if (outputs->plan.shard_count > 0 && !fg_releases_add(releases, outputs->owner.version))
            return FG_FAIL(error, FG_BAD_INPUT, "%s: its manifest lists %d versions, which is the limit",
                           outputs->config->targets[i].name, FG_MAX_RELEASES);
    }
    FG_TRY(
        fg_manifest_saver_open(outputs->config, &outputs->plan, outputs->manifests, &outputs->saver, error));
    for (uint64_t shard = 0; shard < fg_shard_plan_total_shards(&outputs->plan); shard++)
        if (is_finished(outputs, shard))
            fg_manifest_saver_note_shard(outputs->saver, shard);
    return fg_manifest_saver_save(outputs->saver, error);
}

static fg_status prepare(fg_outputs *outputs, const fg_output_options *options, const fg_output_owner *owner,
                         fg_error *error) {
    outputs->owner = *owner;
    FG_TRY(fg_writer_open(options, note_shard, outputs, &outputs->writer, error));
    outputs->config = fg_writer_config(outputs->writer);
    const char *latents_path = fg_output_latents_file(options);
    uint64_t shard_size = outputs->config->options.shard_size;
    outputs->plan.image_count = options->image_count;
    outputs->plan.shard_size = shard_size ? FG_MIN(shard_size, options->image_count) : options->image_count;
    outputs->plan.provenance = provenance_of(owner, shard_size > 0);
    FG_TRY(check_paths(outputs, owner, error));
    FG_TRY(plan_shards(outputs, owner, error));
    FG_TRY(fg_space_check_disks(outputs->config, latents_path, &outputs->plan, error));
    if (latents_path)
        FG_TRY(fg_atomic_file_open(latents_path, &outputs->latents, error));
    outputs->latents.flush = !options->no_flush;
    return shard_size ? start_manifests(outputs, error)
                      : fg_writer_open_unsharded(outputs->writer, &outputs->plan, error);
}

fg_status fg_outputs_open(const fg_output_options *options, const fg_output_owner *owner,
                          fg_outputs **outputs, fg_error *error) {
    FG_TRY(FG_ALLOCATE(*outputs, 1, "the outputs", error));
    fg_status status = prepare(*outputs, options, owner, error);
    if (status != FG_OK) {
        fg_outputs_close(*outputs);
        *outputs = NULL;
    }
    return status;
}

const fg_shard_plan *fg_outputs_plan(const fg_outputs *outputs) {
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

/* A folder is checked again, as another run may have added images to it since this one began. */
static fg_status commit_unsharded(fg_outputs *outputs, fg_atomic_file *latents, fg_error *error) {
    const fg_output_config *config = outputs->config;
    for (const fg_target *target = config->targets; target < config->targets + config->target_count; target++)
        if (fg_target_is(target, FG_FORMAT_IS_FOLDER))
            FG_TRY(fg_check_stale_images(config, &outputs->owner, &outputs->plan, target, true, error));
    return fg_writer_commit_unsharded(outputs->writer, latents, error);
}

fg_status fg_outputs_commit(fg_outputs *outputs, fg_error *error) {
    fg_atomic_file *latents = outputs->latents.open ? &outputs->latents : NULL;
    const fg_output_config *config = outputs->config;
    if (!config->options.shard_size)
        return commit_unsharded(outputs, latents, error);
    FG_TRY(fg_writer_finish(outputs->writer, error));
    for (size_t i = 0; i < outputs->plan.shard_count; i++)
        if (!is_finished(outputs, outputs->plan.shards[i]))
            return FG_FAIL(error, FG_FAILURE, "shard %" PRIu64 " was never finished",
                           outputs->plan.shards[i]);
    if (fg_manifest_saver_save(outputs->saver, error) != FG_OK)
        return FG_FAILURE;
    for (const fg_target *target = config->targets; target < config->targets + config->target_count; target++)
        if (target->format == &fg_tar_format && fg_path_ends_with(target->after, ".tar"))
            FG_TRY(fg_data_set_card_write(target, !config->options.no_flush, error));
    return latents ? fg_atomic_files_commit(&latents, 1, error) : FG_OK;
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
