#include "output/writer.h"

#include "output/shard.h"

#include <stdlib.h>

enum {
    MANY_FILES = 1000, /* removing fewer takes no time worth a message */
};

struct fg_writer {
    fg_output_config config;
    fg_thread_pool *pool;
    fg_shard_done done;
    void *context;
    fg_shard shards[FG_MAX_OPEN_SHARDS];
    fg_task_queue queues[FG_MAX_OPEN_SHARDS]; /* one for each of those */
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
    fg_writer *writer = *opened = calloc(1, sizeof *writer);
    if (!writer)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the outputs");
    writer->done = done;
    writer->context = context;
    fg_status status = fg_output_config_make(options, &writer->config, error);
    if (status == FG_OK)
        status = fg_thread_pool_open(thread_count(&writer->config), &writer->pool, error);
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

/* Waits for the first `task_count` tasks, and reports the shards that are finished. Those that finished
 * beside a failure are reported too. */
static fg_status collect_shards(fg_writer *writer, uint64_t task_count, fg_error *error) {
    fg_status status = fg_thread_pool_wait(writer->pool, task_count, error);
    for (fg_shard *shard = writer->shards; shard < writer->shards + FG_MAX_OPEN_SHARDS; shard++) {
        if (!shard->is_committed)
            continue;
        fg_error later;
        fg_status reported = writer->done(writer->context, &shard->record, status == FG_OK ? error : &later);
        status = status == FG_OK ? reported : status;
        *shard = (fg_shard){0};
    }
    return status;
}

static fg_status collect_all_shards(fg_writer *writer, fg_error *error) {
    return collect_shards(writer, fg_thread_pool_submitted(writer->pool), error);
}

/* The shard of this number if it is open, else an unused one, else NULL. */
static fg_shard *find_shard(fg_writer *writer, uint64_t number) {
    fg_shard *unused = NULL;
    for (fg_shard *shard = writer->shards; shard < writer->shards + FG_MAX_OPEN_SHARDS; shard++) {
        if (shard->config && shard->record.shard == number)
            return shard;
        if (!shard->config && !unused)
            unused = shard;
    }
    return unused;
}

static fg_status open_shard(fg_writer *writer, const fg_plan *plan, uint64_t number, fg_shard **shard,
                            fg_error *error) {
    *shard = find_shard(writer, number);
    if (!*shard) {
        FG_TRY(collect_all_shards(writer, error));
        *shard = find_shard(writer, number);
    }
    if (!*shard)
        return FG_FAIL(error, FG_FAILURE, "more than %d shards were begun at once", FG_MAX_OPEN_SHARDS);
    if ((*shard)->config)
        return FG_OK;
    fg_task_queue *queue = &writer->queues[*shard - writer->shards];
    queue->pool = writer->pool;
    return fg_shard_open(&writer->config, plan, number, queue, *shard, error);
}

static fg_status submit_chunk(fg_writer *writer, const fg_plan *plan, const fg_chunk *chunk,
                              fg_error *error) {
    const fg_output_config *config = &writer->config;
    fg_images all = fg_images_of_chunk(config, chunk);
    for (size_t done = 0; done < chunk->count;) {
        fg_range positions = fg_plan_positions(plan, chunk->step + done, chunk->count - done);
        fg_images images = fg_images_part(config, all, done, (size_t)positions.count);
        images.position = positions.first;
        fg_shard *shard;
        FG_TRY(open_shard(writer, plan, positions.first / plan->shard_size, &shard, error));
        FG_TRY(fg_shard_write(shard, images, error));
        if (config->options.shard_size && shard->unwritten.count == 0)
            FG_TRY(fg_shard_commit(shard, NULL, error));
        done += images.count;
    }
    return FG_OK;
}

fg_status fg_writer_write(fg_writer *writer, const fg_plan *plan, const fg_chunk *chunk, fg_error *error) {
    uint64_t earlier_tasks = fg_thread_pool_submitted(writer->pool);
    fg_status status = submit_chunk(writer, plan, chunk, error);
    if (status == FG_OK)
        status = chunk->deferred_release ? collect_shards(writer, earlier_tasks, error)
                                         : collect_all_shards(writer, error);
    if (status == FG_OK)
        return FG_OK;
    fg_writer_give_up(writer);
    return FG_FAILURE; /* even a path that cannot be opened: it was writable when the run began */
}

void fg_writer_give_up(fg_writer *writer) {
    fg_error later;
    (void)collect_all_shards(writer, &later);
}

fg_status fg_writer_open_unsharded(fg_writer *writer, const fg_plan *plan, fg_error *error) {
    fg_shard *shard;
    FG_TRY(open_shard(writer, plan, 0, &shard, error));
    return collect_all_shards(writer, error);
}

fg_status fg_writer_commit_unsharded(fg_writer *writer, fg_atomic_file *also, fg_error *error) {
    FG_TRY(fg_shard_commit(find_shard(writer, 0), also, error));
    return collect_all_shards(writer, error);
}

/* A stopped job has only seconds to end, and may be killed while it removes a large folder. */
static void warn_of_unfinished_folders(const fg_writer *writer) {
    const char *example = NULL;
    uint64_t files = 0;
    for (const fg_shard *shard = writer->shards; shard < writer->shards + FG_MAX_OPEN_SHARDS; shard++) {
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
    fg_thread_pool_close(writer->pool);
    writer->pool = NULL;
    warn_of_unfinished_folders(writer);
    for (size_t i = 0; i < FG_MAX_OPEN_SHARDS; i++)
        fg_shard_close(&writer->shards[i]);
}

void fg_writer_close(fg_writer *writer) {
    if (!writer)
        return;
    fg_writer_drop_unfinished(writer);
    fg_output_config_free(&writer->config);
    free(writer);
}
