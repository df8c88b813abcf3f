/* Two pools of threads work for the writer. One encodes and writes. The other flushes and names the shards
 * that are written, so that no chunk has to wait for the disk before its buffer is used again. */
#include "output/writer.h"

#include "base/allocate.h"
#include "output/shard.h"

#include <stdlib.h>

enum {
    MANY_FILES = 1000,         /* removing fewer takes no time worth a message */
    MAX_COMMITTING_FILES = 64, /* each keeps a descriptor open */
    MAX_SHARDS = FG_MAX_OPEN_SHARDS + MAX_COMMITTING_FILES,
    MAX_DISK_THREADS = 16,
};

typedef struct {
    fg_shard shard;
    fg_task_queue queue, disk_queue;
} shard_slot;

struct fg_writer {
    fg_output_config config;
    fg_thread_pool *pool, *disk_pool;
    fg_shard_done done;
    void *context;
    shard_slot slots[MAX_SHARDS];
    size_t slot_count;
    uint64_t awaited_disk_tasks;
};

/* A thread that loses its core holds up a whole chunk. While arrays are written the GPUs are never idle, so
 * their threads, which spin, are left a core each. The thread of a GPU that encodes sleeps. */
static int thread_count(const fg_output_config *config) {
    int threads = config->options.threads, gpus = config->options.gpus;
    bool only_arrays = true;
    for (size_t i = 0; i < config->target_count; i++)
        only_arrays &= fg_target_is(&config->targets[i], FG_FORMAT_IS_ARRAY);
    return only_arrays ? threads - FG_MIN(gpus, threads / 2) : threads;
}

fg_status fg_writer_open(const fg_output_options *options, fg_shard_done done, void *context,
                         fg_writer **opened, fg_error *error) {
    FG_TRY(FG_ALLOCATE(*opened, 1, "the outputs", error));
    fg_writer *writer = *opened;
    writer->done = done;
    writer->context = context;
    fg_status status = fg_output_config_make(options, &writer->config, error);
    if (status == FG_OK)
        status = fg_thread_pool_open(thread_count(&writer->config), &writer->pool, error);
    if (status == FG_OK)
        status = fg_thread_pool_open(FG_MIN(options->threads, MAX_DISK_THREADS), &writer->disk_pool, error);
    writer->slot_count = FG_MAX_OPEN_SHARDS + MAX_COMMITTING_FILES / FG_MAX(writer->config.target_count, 1);
    if (status != FG_OK) {
        fg_writer_close(writer);
        *opened = NULL;
    }
    return status;
}

const fg_output_config *fg_writer_config(const fg_writer *writer) {
    return &writer->config;
}

fg_thread_pool *fg_writer_pool(const fg_writer *writer) {
    return writer->pool;
}

/* Keeps the first failure of several steps that must all be taken. */
static void keep_first(fg_status *status, fg_error *error, fg_status later, const fg_error *cause) {
    if (*status == FG_OK && later != FG_OK) {
        *status = later;
        *error = *cause;
    }
}

/* Waits for the first `task_count` writing tasks, hands the written shards to the disk's threads, waits for
 * the first `disk_task_count` tasks of those, and reports the committed shards. A failure stops none of these
 * steps, so the shards that were finished beside it are kept. */
static fg_status collect_shards(fg_writer *writer, uint64_t task_count, uint64_t disk_task_count,
                                fg_error *error) {
    fg_error cause;
    shard_slot *end = writer->slots + writer->slot_count;
    fg_status status = fg_thread_pool_wait(writer->pool, task_count, error);
    for (shard_slot *slot = writer->slots; slot < end; slot++)
        if (slot->shard.config)
            keep_first(&status, error, fg_shard_advance(&slot->shard, &slot->disk_queue, &cause), &cause);
    disk_task_count = FG_MIN(disk_task_count, fg_thread_pool_submitted(writer->disk_pool));
    keep_first(&status, error, fg_thread_pool_wait(writer->disk_pool, disk_task_count, &cause), &cause);
    for (shard_slot *slot = writer->slots; slot < end; slot++) {
        if (slot->shard.state != FG_SHARD_COMMITTED)
            continue;
        keep_first(&status, error, writer->done(writer->context, &slot->shard.record, &cause), &cause);
        slot->shard = (fg_shard){0};
    }
    return status;
}

fg_status fg_writer_finish(fg_writer *writer, fg_error *error) {
    return collect_shards(writer, fg_thread_pool_submitted(writer->pool), UINT64_MAX, error);
}

/* The slot of this shard if it is open, else an unused one, else NULL. */
static shard_slot *find_slot(fg_writer *writer, uint64_t number) {
    shard_slot *unused = NULL;
    for (shard_slot *slot = writer->slots; slot < writer->slots + writer->slot_count; slot++) {
        if (slot->shard.config && slot->shard.record.shard == number)
            return slot;
        if (!slot->shard.config && !unused)
            unused = slot;
    }
    return unused;
}

/* When the disk is the limit, this waits for the oldest commit. */
static fg_status open_shard(fg_writer *writer, const fg_shard_plan *plan, uint64_t number, fg_shard **shard,
                            fg_error *error) {
    shard_slot *slot;
    while (!(slot = find_slot(writer, number))) {
        FG_TRY(collect_shards(writer, fg_thread_pool_submitted(writer->pool), ++writer->awaited_disk_tasks,
                              error));
        if (writer->awaited_disk_tasks > fg_thread_pool_submitted(writer->disk_pool))
            return FG_FAIL(error, FG_FAILURE, "more than %d shards were begun at once", FG_MAX_OPEN_SHARDS);
    }
    *shard = &slot->shard;
    if (slot->shard.config)
        return FG_OK;
    slot->queue.pool = writer->pool;
    slot->disk_queue.pool = writer->disk_pool;
    return fg_shard_open(&writer->config, plan, number, &slot->queue, *shard, error);
}

static fg_status submit_chunk(fg_writer *writer, const fg_shard_plan *plan, const fg_chunk *chunk,
                              fg_error *error) {
    const fg_output_config *config = &writer->config;
    fg_images all = fg_images_of_chunk(config, chunk);
    for (size_t done = 0; done < chunk->count;) {
        fg_range positions = fg_shard_plan_positions(plan, chunk->step + done, chunk->count - done);
        fg_images images = fg_images_part(config, all, done, (size_t)positions.count);
        images.position = positions.first;
        fg_shard *shard;
        FG_TRY(open_shard(writer, plan, positions.first / plan->shard_size, &shard, error));
        FG_TRY(fg_shard_write(shard, images, error));
        if (config->options.shard_size && shard->unwritten.count == 0)
            FG_TRY(fg_shard_end(shard, error));
        done += images.count;
    }
    return FG_OK;
}

fg_status fg_writer_write(fg_writer *writer, const fg_shard_plan *plan, const fg_chunk *chunk,
                          fg_error *error) {
    uint64_t earlier_tasks = fg_thread_pool_submitted(writer->pool);
    fg_status status = submit_chunk(writer, plan, chunk, error);
    if (status == FG_OK)
        status = collect_shards(
            writer, chunk->deferred_release ? earlier_tasks : fg_thread_pool_submitted(writer->pool), 0,
            error);
    if (status == FG_OK)
        return FG_OK;
    fg_writer_give_up(writer);
    return FG_FAILURE; /* even a path that cannot be opened: it was writable when the run began */
}

void fg_writer_give_up(fg_writer *writer) {
    fg_error later;
    (void)fg_writer_finish(writer, &later);
}

fg_status fg_writer_open_unsharded(fg_writer *writer, const fg_shard_plan *plan, fg_error *error) {
    fg_shard *shard;
    FG_TRY(open_shard(writer, plan, 0, &shard, error));
    return fg_writer_finish(writer, error);
}

fg_status fg_writer_commit_unsharded(fg_writer *writer, fg_atomic_file *also, fg_error *error) {
    fg_shard *shard = &find_slot(writer, 0)->shard;
    shard->also = also;
    FG_TRY(fg_shard_end(shard, error));
    return fg_writer_finish(writer, error);
}

/* A stopped job has only seconds to end, and may be killed while it removes a large folder. */
static void warn_of_unfinished_folders(const fg_writer *writer) {
    const char *example = NULL;
    uint64_t files = 0;
    for (size_t i = 0; i < writer->slot_count; i++) {
        const fg_shard *shard = &writer->slots[i].shard;
        for (const fg_sink *sink = shard->sinks; sink && sink < shard->sinks + shard->sink_count; sink++) {
            if (!sink->folder.open)
                continue;
            example = sink->folder.hidden;
            files += sink->positions.count - shard->unwritten.count;
        }
    }
    if (files >= MANY_FILES)
        writer->config.options.warn("removing the unfinished images in %s%s; if any are left, delete them or "
                                    "repeat the run",
                                    example, writer->config.options.shard_size ? " and its like" : "");
}

void fg_writer_drop_unfinished(fg_writer *writer) {
    if (writer->disk_pool)
        fg_writer_give_up(writer);
    fg_thread_pool_close(writer->pool);
    fg_thread_pool_close(writer->disk_pool);
    writer->pool = writer->disk_pool = NULL;
    warn_of_unfinished_folders(writer);
    for (size_t i = 0; i < writer->slot_count; i++)
        fg_shard_close(&writer->slots[i].shard);
}

void fg_writer_close(fg_writer *writer) {
    if (!writer)
        return;
    fg_writer_drop_unfinished(writer);
    fg_output_config_free(&writer->config);
    free(writer);
}
