#include "output/manifest_saver.h"

#include "base/allocate.h"
#include "base/clock.h"
#include "output/shard_metadata.h"
#include "output/thread_pool.h"

#include <stdatomic.h>
#include <stdlib.h>

struct fg_manifest_saver {
    const fg_output_config *config;
    const fg_shard_plan *plan;
    const fg_manifest *manifests;
    fg_task_queue queue;
    double opened_at;
    bool *is_noted; /* for each shard: it is new since the manifests were last copied */
    bool has_changes;

    /* While `is_saving`, the rest belongs to the saving thread. */
    atomic_bool is_saving;
    fg_manifest copies[FG_MAX_TARGETS];
    fg_checksum written[FG_MAX_TARGETS];
    bool *is_unsaved; /* for each shard: it is in the copies, but not yet in the files */
    bool copies_are_saved;
    double saving_seconds;
};

static fg_status prepare(fg_manifest_saver *saver, fg_error *error) {
    static const char what[] = "the manifests";
    uint64_t shard_count = fg_shard_plan_total_shards(saver->plan);
    FG_TRY(FG_ALLOCATE(saver->is_noted, shard_count, what, error));
    FG_TRY(FG_ALLOCATE(saver->is_unsaved, shard_count, what, error));
    for (size_t i = 0; i < saver->config->target_count; i++) {
        saver->copies[i] = saver->manifests[i];
        FG_TRY(FG_ALLOCATE(saver->copies[i].shards, shard_count, what, error));
    }
    return fg_thread_pool_open(1, &saver->queue.pool, error);
}

fg_status fg_manifest_saver_open(const fg_output_config *config, const fg_shard_plan *plan,
                                 const fg_manifest *manifests, fg_manifest_saver **opened, fg_error *error) {
    FG_TRY(FG_ALLOCATE(*opened, 1, "the manifests", error));
    fg_manifest_saver *saver = *opened;
    saver->config = config;
    saver->plan = plan;
    saver->manifests = manifests;
    saver->opened_at = fg_clock_seconds();
    fg_status status = prepare(saver, error);
    if (status != FG_OK) {
        fg_manifest_saver_close(saver);
        *opened = NULL;
    }
    return status;
}

void fg_manifest_saver_note_shard(fg_manifest_saver *saver, uint64_t shard) {
    saver->is_noted[shard] = saver->has_changes = true;
}

static void copy_manifests(fg_manifest_saver *saver) {
    uint64_t shard_count = fg_shard_plan_total_shards(saver->plan);
    for (size_t i = 0; i < saver->config->target_count; i++)
        memcpy(saver->copies[i].shards, saver->manifests[i].shards, shard_count * sizeof(fg_checksum));
    for (uint64_t shard = 0; shard < shard_count; shard++)
        saver->is_unsaved[shard] |= saver->is_noted[shard];
    memset(saver->is_noted, 0, shard_count * sizeof(bool));
    saver->has_changes = saver->copies_are_saved = false;
}

static fg_status write_copies(fg_manifest_saver *saver, fg_error *error) {
    const fg_output_config *config = saver->config;
    for (size_t i = 0; i < config->target_count; i++)
        FG_TRY(fg_manifest_write(&saver->copies[i], &config->targets[i], saver->plan,
                                 !config->options.no_flush, &saver->written[i], error));
    for (uint64_t shard = 0; shard < saver->copies[0].shard_count; shard++) {
        for (size_t i = 0; i < config->target_count && saver->is_unsaved[shard]; i++) {
            char path[PATH_MAX];
            fg_target_path(&config->targets[i], shard, path);
            fg_shard_metadata_remove_file(path);
        }
        saver->is_unsaved[shard] = false;
    }
    saver->copies_are_saved = true;
    return FG_OK;
}

static fg_status write_in_background(const fg_task *task, fg_task_buffers *buffers, fg_error *error) {
    (void)buffers;
    fg_manifest_saver *saver = task->context;
    double begin = fg_clock_seconds();
    fg_status status = write_copies(saver, error);
    saver->saving_seconds += fg_clock_seconds() - begin;
    saver->is_saving = false;
    return status;
}

/* Saving may take a tenth of a second and 2% of the run's time. */
fg_status fg_manifest_saver_save_when_due(fg_manifest_saver *saver, fg_error *error) {
    if (saver->is_saving || !saver->has_changes)
        return FG_OK;
    if (fg_thread_pool_wait_for_all(saver->queue.pool, error) != FG_OK)
        return FG_FAILURE;
    if (saver->saving_seconds > 0.1 + 0.02 * (fg_clock_seconds() - saver->opened_at))
        return FG_OK;
    copy_manifests(saver);
    saver->is_saving = true;
    return fg_task_submit(&saver->queue, (fg_task){.append = write_in_background, .context = saver}, error);
}

fg_status fg_manifest_saver_save(fg_manifest_saver *saver, fg_error *error) {
    fg_error ignored;
    (void)fg_thread_pool_wait_for_all(saver->queue.pool,
                                      &ignored); /* a save that failed is tried again here */
    if (saver->copies_are_saved && !saver->has_changes)
        return FG_OK;
    copy_manifests(saver);
    return write_copies(saver, error);
}

void fg_manifest_saver_close(fg_manifest_saver *saver) {
    if (!saver)
        return;
    fg_thread_pool_close(saver->queue.pool);
    for (size_t i = 0; i < FG_MAX_TARGETS; i++)
        free(saver->copies[i].shards);
    free(saver->is_noted);
    free(saver->is_unsaved);
    free(saver);
}
