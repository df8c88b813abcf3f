/* Checks the shards that an earlier run left, a task for each. */
#include "output/atomic_folder.h"
#include "output/manifest_v1.h"
#include "output/other_runs.h"
#include "output/shard_metadata.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    READ_BYTES = 256 << 10,
};

typedef struct {
    const fg_resume *resume;
    fg_provenance provenance;
    _Atomic uint64_t damaged_count, unverifiable_count;
} shard_checker;

/* What a task's first step found, for its second. */
typedef struct {
    bool is_unlisted; /* and intact */
    bool is_hidden;
    fg_shard_metadata metadata;
} finding;

/* False if it cannot be read, or takes the sum past `max_bytes`. */
static bool add_file(const char *path, uint64_t max_bytes, uint8_t *buffer, fg_checksum *sum) {
    fg_input input;
    fg_error ignored;
    bool readable = fg_input_open(path, max_bytes - sum->bytes, &input, &ignored) == FG_OK;
    for (uint64_t offset = 0; readable && offset < input.size; offset += READ_BYTES) {
        size_t size = (size_t)FG_MIN(input.size - offset, READ_BYTES);
        readable = fg_input_read(&input, offset, buffer, size, &ignored) == FG_OK;
        *sum = fg_checksum_add(*sum, buffer, size);
    }
    fg_input_close(&input);
    return readable;
}

static fg_status check_content(const fg_resume *resume, uint64_t shard, const char *place,
                               fg_checksum expected, uint8_t *buffer, bool *intact, fg_error *error) {
    fg_checksum sum = {0};
    bool readable = true;
    if (fg_target_is(resume->target, FG_FORMAT_IS_FOLDER)) {
        char path[PATH_MAX + FG_IMAGE_NAME_BYTES], *name = stpcpy(stpcpy(path, place), "/");
        fg_range positions = fg_plan_shard(resume->plan, shard);
        for (uint64_t i = 0; readable && i < positions.count; i++) {
            FG_TRY(fg_find_image_path(resume->config, resume->owner, positions.first + i, name, error));
            readable = add_file(path, expected.bytes, buffer, &sum);
        }
    } else {
        readable = add_file(place, expected.bytes, buffer, &sum);
    }
    *intact = readable && sum.bytes == expected.bytes && sum.crc == expected.crc;
    return FG_OK;
}

/* With its manifest emptied, a shard's own settings are all that can tell the user of a mistaken command. */
static fg_status check_unlisted(shard_checker *checker, uint64_t shard, const char *path, const char *place,
                                uint8_t *buffer, finding *found, fg_error *error) {
    const fg_resume *resume = checker->resume;
    fg_shard_metadata *metadata = &found->metadata;
    if (!fg_shard_metadata_read(path, place, metadata)) {
        checker->unverifiable_count += place == path && access(path, F_OK) == 0;
        return FG_OK;
    }
    fg_range positions = fg_plan_shard(resume->plan, shard);
    bool same_settings = metadata->provenance.settings_crc == checker->provenance.settings_crc;
    if (!same_settings && resume->earlier == FG_MANIFEST_EMPTIED)
        return FG_FAIL(
            error, FG_BAD_INPUT,
            "%s: the earlier run had other settings, and its manifest is empty (resuming needs the "
            "same; to start again, delete the manifest)",
            path);
    if (!same_settings || metadata->positions.first != positions.first ||
        metadata->positions.count != positions.count)
        return FG_OK;
    return check_content(resume, shard, place, metadata->sum, buffer, &found->is_unlisted, error);
}

static fg_status read_shard(const fg_task *task, fg_task_buffers *buffers, fg_error *error) {
    shard_checker *checker = task->context;
    const fg_resume *resume = checker->resume;
    FG_TRY(fg_buffer_reserve(&buffers->work, READ_BYTES, error));
    FG_TRY(fg_buffer_reserve(&buffers->details, sizeof(finding), error));
    finding *found = (finding *)buffers->details.data;
    *found = (finding){0};
    char path[PATH_MAX], hidden[PATH_MAX];
    fg_target_path(resume->target, task->index, path);
    fg_checksum *listed = &resume->manifest->shards[task->index];
    if (listed->bytes) {
        bool intact;
        FG_TRY(check_content(resume, task->index, path, *listed, buffers->work.data, &intact, error));
        checker->damaged_count += !intact;
        *listed = intact ? *listed : (fg_checksum){0};
        return FG_OK;
    }
    FG_TRY(check_unlisted(checker, task->index, path, path, buffers->work.data, found, error));
    found->is_hidden = !found->is_unlisted;
    fg_path_hidden(path, "partial", hidden);
    return found->is_hidden
               ? check_unlisted(checker, task->index, path, hidden, buffers->work.data, found, error)
               : FG_OK;
}

static fg_status keep_shard(const fg_task *task, fg_task_buffers *buffers, fg_error *error) {
    const fg_resume *resume = ((const shard_checker *)task->context)->resume;
    const finding *found = (const finding *)buffers->details.data;
    if (!found->is_unlisted)
        return FG_OK;
    resume->manifest->shards[task->index] = found->metadata.sum;
    resume->is_hidden[task->index] = found->is_hidden;
    char path[PATH_MAX];
    fg_target_path(resume->target, task->index, path);
    const char *arithmetic = found->metadata.provenance.arithmetic;
    return strcmp(arithmetic, resume->owner->arithmetic) == 0
               ? FG_OK
               : fg_resume_mix_arithmetic(resume, path, arithmetic, error);
}

fg_status fg_resume_settle_shard(const fg_resume *resume, uint64_t shard, bool is_in_every_output,
                                 fg_error *error) {
    if (!is_in_every_output) {
        if (resume->is_hidden[shard])
            resume->manifest->shards[shard] = (fg_checksum){0};
        return FG_OK;
    }
    char path[PATH_MAX], hidden[PATH_MAX];
    fg_target_path(resume->target, shard, path);
    fg_path_hidden(path, "partial", hidden);
    if (resume->is_hidden[shard] && rename(hidden, path) != 0)
        return fg_cannot_write(path, errno, FG_FAILURE, error);
    if (fg_target_is(resume->target, FG_FORMAT_IS_FOLDER))
        fg_atomic_folder_remove_leftovers(path, 0);
    else
        fg_atomic_file_remove_leftovers(path);
    return FG_OK;
}

fg_status fg_resume_verify_shards(const fg_resume *resume, fg_thread_pool *pool, uint64_t *damaged_count,
                                  fg_error *error) {
    shard_checker checker = {
        resume, fg_shard_provenance(resume->config, resume->target, resume->plan->provenance), 0, 0};
    fg_task_queue queue = {.pool = pool};
    for (size_t shard = 0; shard < resume->manifest->shard_count; shard++)
        if (resume->config->options.resume || resume->manifest->shards[shard].bytes)
            FG_TRY(
                fg_task_submit(&queue, (fg_task){read_shard, keep_shard, &checker, .index = shard}, error));
    FG_TRY(fg_thread_pool_wait_for_all(pool, error));
    if (resume->earlier == FG_MANIFEST_OF_VERSION_1)
        FG_TRY(fg_manifest_v1_check_model(resume, error));
    *damaged_count += checker.damaged_count;
    bool has_no_manifest = resume->earlier == FG_MANIFEST_MISSING || resume->earlier == FG_MANIFEST_EMPTIED;
    if (checker.unverifiable_count && has_no_manifest)
        resume->config->options.warn(
            "%s: %" PRIu64 " shards that the manifest does not list have no checksum, and will be made again",
            resume->target->name, (uint64_t)checker.unverifiable_count);
    return FG_OK;
}
