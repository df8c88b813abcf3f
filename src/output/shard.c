#include "output/shard.h"

#include "base/allocate.h"
#include "output/shard_metadata.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    FOLDER_PARTS = 4, /* a large folder is flushed after each, so that only the last is waited for */
    MIN_PART_IMAGES = 2048,
};

fg_status fg_shard_open(const fg_output_config *config, const fg_shard_plan *plan, uint64_t number,
                        fg_task_queue *queue, fg_shard *shard, fg_error *error) {
    *shard = (fg_shard){.config = config,
                        .queue = queue,
                        .provenance = plan->provenance,
                        .unwritten = fg_shard_plan_range(plan, number),
                        .record.shard = number};
    FG_TRY(FG_ALLOCATE(shard->sinks, config->target_count, "the outputs", error));
    for (size_t i = 0; i < config->target_count; i++) {
        FG_TRY(fg_sink_open(config, &config->targets[i], number, shard->unwritten, queue,
                            &shard->sinks[shard->sink_count++], error));
        shard->sinks[i].continues_first_release = plan->provenance.continues_first_release;
    }
    return FG_OK;
}

fg_status fg_shard_write(fg_shard *shard, fg_images images, fg_error *error) {
    fg_range *unwritten = &shard->unwritten;
    if (images.position != unwritten->first || images.count > unwritten->count)
        return FG_FAIL(error, FG_FAILURE,
                       "image %" PRIu64 " reached the writer out of turn (expected %" PRIu64 ")",
                       images.position, unwritten->first);
    for (size_t i = 0; i < shard->sink_count; i++)
        FG_TRY(fg_sink_write(&shard->sinks[i], images, error));
    *unwritten = (fg_range){unwritten->first + images.count, unwritten->count - images.count};
    return FG_OK;
}

/* Does all that can run out of space, and leaves the file or folder whole under its hidden name. */
static fg_status seal(const fg_shard *shard, fg_sink *sink, fg_error *error) {
    const fg_output_options *options = &shard->config->options;
    if (sink->target->format->finish)
        FG_TRY(sink->target->format->finish(sink, error));
    FG_TRY(fg_atomic_file_seal(&sink->file, error));
    if (!options->shard_size || sink->file.in_place)
        return FG_OK;
    char hidden[PATH_MAX];
    fg_path_private(sink->folder.open ? sink->path : sink->file.path, "partial", hidden);
    fg_shard_metadata metadata = {fg_shard_provenance(shard->config, sink->target, shard->provenance),
                                  sink->positions, sink->sum};
    return fg_shard_metadata_write(sink->path, sink->folder.merges ? sink->path : hidden, &metadata, error);
}

/* Folders cannot be taken back, so they get their names once no file can run out of space any more. */
static fg_status name_outputs(fg_shard *shard, fg_error *error) {
    const fg_output_config *config = shard->config;
    fg_atomic_file *files[FG_MAX_TARGETS + 1] = {shard->also};
    size_t file_count = shard->also != NULL;
    if (shard->also)
        FG_TRY(fg_atomic_file_seal(shard->also, error));
    for (fg_sink *sink = shard->sinks; sink < shard->sinks + shard->sink_count; sink++) {
        if (!sink->folder.open) {
            files[file_count++] = &sink->file;
            continue;
        }
        fg_run_record record = fg_folder_record(config, sink->target, shard->provenance);
        FG_TRY(fg_atomic_folder_commit(&sink->folder, config->options.shard_size ? NULL : &record,
                                       !config->options.no_flush, error));
    }
    return fg_atomic_files_commit(files, file_count, error);
}

static fg_status commit(const fg_task *task, fg_task_buffers *buffers, fg_error *error) {
    (void)buffers;
    fg_shard *shard = task->context;
    fg_status status = FG_OK;
    for (size_t i = 0; i < shard->sink_count && status == FG_OK; i++) {
        status = seal(shard, &shard->sinks[i], error);
        shard->record.files[i] = shard->sinks[i].sum;
    }
    if (status == FG_OK)
        status = name_outputs(shard, error);
    for (size_t i = 0; i < shard->sink_count && status != FG_OK; i++)
        fg_shard_metadata_remove_file(shard->sinks[i].path);
    FG_TRY(status);
    fg_shard_close(shard);
    shard->state = FG_SHARD_COMMITTED;
    return FG_OK;
}

static fg_status mark_written(const fg_task *task, fg_task_buffers *buffers, fg_error *error) {
    (void)buffers;
    (void)error;
    ((fg_shard *)task->context)->state = FG_SHARD_WRITTEN;
    return FG_OK;
}

fg_status fg_shard_end(fg_shard *shard, fg_error *error) {
    if (shard->sink_count && shard->unwritten.count)
        return FG_FAIL(error, FG_FAILURE, "%" PRIu64 " images never reached the writer",
                       shard->unwritten.count);
    return fg_task_submit(shard->queue, (fg_task){.append = mark_written, .context = shard}, error);
}

static fg_status flush_folders(const fg_task *task, fg_task_buffers *buffers, fg_error *error) {
    (void)buffers;
    const fg_shard *shard = task->context;
    for (size_t i = 0; i < shard->sink_count; i++)
        if (shard->sinks[i].folder.open)
            FG_TRY(fg_atomic_folder_flush(&shard->sinks[i].folder, error));
    return FG_OK;
}

fg_status fg_shard_advance(fg_shard *shard, fg_task_queue *disk_queue, fg_error *error) {
    if (shard->state == FG_SHARD_WRITTEN) {
        shard->state = FG_SHARD_COMMITTING;
        return fg_task_submit(disk_queue, (fg_task){.append = commit, .context = shard}, error);
    }
    if (shard->unwritten.count == 0 || shard->sink_count == 0 || shard->config->options.no_flush)
        return FG_OK;
    uint64_t count = shard->sinks[0].positions.count,
             part = FG_MAX(FG_CEIL_DIV(count, FOLDER_PARTS), MIN_PART_IMAGES);
    int parts = (int)((count - shard->unwritten.count) / part);
    if (parts == shard->flushed_parts)
        return FG_OK;
    shard->flushed_parts = parts;
    return fg_task_submit(disk_queue, (fg_task){.append = flush_folders, .context = shard}, error);
}

void fg_shard_close(fg_shard *shard) {
    for (size_t i = 0; i < shard->sink_count; i++)
        fg_sink_close(&shard->sinks[i]);
    free(shard->sinks);
    shard->sinks = NULL;
    shard->sink_count = 0;
}
