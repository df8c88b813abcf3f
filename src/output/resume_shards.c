/* Checks the shards that an earlier run left, a task for each. */
#include "base/allocate.h"
#include "output/first_release.h"
#include "output/leftovers.h"
#include "output/shard_metadata.h"
#include "output/stale_images.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    READ_BYTES = 256 << 10,
};

typedef struct {
    fg_resume *resume;
    fg_provenance provenance;
    fg_leftovers leftovers;
    _Atomic uint64_t damaged_count;
} shard_checker;

/* What a task's first step found, for its second. */
typedef struct {
    bool is_unlisted;      /* and intact */
    char hidden[PATH_MAX]; /* empty if the shard has its name */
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

static fg_status check_content(const fg_resume *resume, uint64_t shard, const char *current_path,
                               fg_checksum expected, uint8_t *buffer, bool *intact, fg_error *error) {
    fg_checksum sum = {0};
    bool readable = true;
    if (fg_target_is(resume->target, FG_FORMAT_IS_FOLDER)) {
        char path[PATH_MAX + FG_IMAGE_NAME_BYTES], *name = stpcpy(stpcpy(path, current_path), "/");
        fg_range positions = fg_shard_plan_range(resume->plan, shard);
        for (uint64_t i = 0; readable && i < positions.count; i++) {
            FG_TRY(fg_find_image_path(resume->config, resume->owner, positions.first + i, name, error));
            readable = add_file(path, expected.bytes, buffer, &sum);
        }
    } else {
        readable = add_file(current_path, expected.bytes, buffer, &sum);
    }
    *intact = readable && sum.bytes == expected.bytes && sum.crc == expected.crc;
    return FG_OK;
}

/* A manifest that is there has the settings of this run, so whatever else has a shard's name may be replaced.
 * Without one, only the shard itself can tell that it is not the work of another run. */
static fg_status refuse_unless_planned(const fg_resume *resume, const char *path, const char *current_path,
                                       const char *cause, fg_error *error) {
    bool has_manifest = resume->earlier != FG_MANIFEST_MISSING && resume->earlier != FG_MANIFEST_EMPTIED;
    if (has_manifest || current_path != path || access(path, F_OK) != 0)
        return FG_OK;
    return FG_FAIL(error, FG_BAD_INPUT,
                   "%s: %s, and its manifest is %s (to replace the shards, run without --resume)", path,
                   cause, resume->earlier == FG_MANIFEST_MISSING ? "missing" : "empty");
}

/* `current_path` is `path` itself, or a hidden name for it. */
static fg_status check_unlisted(const shard_checker *checker, uint64_t shard, const char *path,
                                const char *current_path, uint8_t *buffer, finding *found, fg_error *error) {
    const fg_resume *resume = checker->resume;
    fg_shard_metadata *metadata = &found->metadata;
    fg_range positions = fg_shard_plan_range(resume->plan, shard);
    if (!fg_shard_metadata_read(path, current_path, metadata))
        return refuse_unless_planned(resume, path, current_path, "nothing tells which run made this shard",
                                     error);
    bool is_of_first_release = strcmp(metadata->provenance.release, FG_FIRST_RELEASE) == 0;
    if (metadata->provenance.settings_crc !=
        (is_of_first_release ? checker->provenance.first_release_crc : checker->provenance.settings_crc))
        return refuse_unless_planned(resume, path, current_path, "the earlier run had other settings", error);
    if (metadata->positions.first != positions.first || metadata->positions.count > positions.count)
        return refuse_unless_planned(resume, path, current_path, "the earlier run had more images", error);
    if (metadata->positions.count < positions.count)
        return FG_OK;
    return check_content(resume, shard, current_path, metadata->sum, buffer, &found->is_unlisted, error);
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
    fg_path_hidden(path, "partial", hidden);
    for (int cursor = 0;
         !found->is_unlisted && fg_leftovers_next(&checker->leftovers, hidden, &cursor, found->hidden);)
        FG_TRY(check_unlisted(checker, task->index, path, found->hidden, buffers->work.data, found, error));
    return FG_OK;
}

static fg_status keep_shard(const fg_task *task, fg_task_buffers *buffers, fg_error *error) {
    fg_resume *resume = ((const shard_checker *)task->context)->resume;
    const finding *found = (const finding *)buffers->details.data;
    if (!found->is_unlisted)
        return FG_OK;
    resume->manifest->shards[task->index] = found->metadata.sum;
    const char *release = found->metadata.provenance.release;
    fg_releases *releases = &resume->manifest->releases;
    resume->needs_comparing |= strcmp(release, FG_FIRST_RELEASE) == 0;
    fg_releases_add(releases, release);
    if (found->hidden[0]) {
        size_t size = strlen(found->hidden) + 1;
        FG_TRY(FG_ALLOCATE(resume->hidden_paths[task->index], size, "a shard's name", error));
        memcpy(resume->hidden_paths[task->index], found->hidden, size);
    }
    char path[PATH_MAX];
    fg_target_path(resume->target, task->index, path);
    const char *arithmetic = found->metadata.provenance.arithmetic;
    return strcmp(arithmetic, resume->owner->arithmetic) == 0
               ? FG_OK
               : fg_resume_mix_arithmetic(resume, path, arithmetic, error);
}

fg_status fg_resume_settle_shard(const fg_resume *resume, uint64_t shard, bool is_in_every_output,
                                 fg_error *error) {
    const char *hidden = resume->hidden_paths[shard];
    if (hidden && !is_in_every_output)
        resume->manifest->shards[shard] = (fg_checksum){0};
    if (!hidden || !is_in_every_output)
        return FG_OK;
    char path[PATH_MAX];
    fg_target_path(resume->target, shard, path);
    return rename(hidden, path) == 0 ? FG_OK : fg_cannot_write(path, errno, FG_FAILURE, error);
}

static fg_status read_shards(shard_checker *checker, fg_thread_pool *pool, fg_error *error) {
    const fg_resume *resume = checker->resume;
    fg_task_queue queue = {.pool = pool};
    for (size_t shard = 0; shard < resume->manifest->shard_count; shard++)
        if (resume->config->options.resume || resume->manifest->shards[shard].bytes)
            FG_TRY(fg_task_submit(&queue, (fg_task){read_shard, keep_shard, checker, .index = shard}, error));
    return fg_thread_pool_wait_for_all(pool, error);
}

fg_status fg_resume_verify_shards(fg_resume *resume, fg_thread_pool *pool, uint64_t *damaged_count,
                                  fg_error *error) {
    shard_checker checker = {resume,
                             fg_shard_provenance(resume->config, resume->target, resume->plan->provenance),
                             fg_leftovers_list(resume->target->before), 0};
    fg_status status = read_shards(&checker, pool, error);
    fg_leftovers_free(&checker.leftovers);
    *damaged_count += checker.damaged_count;
    return status == FG_OK && resume->needs_comparing ? fg_first_release_compare(resume, error) : status;
}
