/* One shard in every output. Its files are written together and get their names together. A run without
 * shards is one such shard. */
#ifndef FG_OUTPUT_SHARD_H
#define FG_OUTPUT_SHARD_H

#include "output/sink.h"

#include <stdatomic.h>

typedef enum {
    FG_SHARD_OPEN,
    FG_SHARD_WRITTEN, /* all its images are in its files */
    FG_SHARD_COMMITTING,
    FG_SHARD_COMMITTED, /* `record` is complete, and the shard closed */
} fg_shard_state;

/* All zero is unused. */
typedef struct {
    const fg_output_config *config;
    fg_task_queue *queue;
    fg_provenance provenance;
    fg_sink *sinks;
    size_t sink_count;
    fg_range unwritten;   /* the positions that are still to come */
    fg_atomic_file *also; /* a further file to commit with the rest, or NULL */
    int flushed_parts;    /* of its folders, before the commit */
    fg_shard_record record;
    _Atomic fg_shard_state state;
} fg_shard;

/* These three only submit tasks to the queue. The task of the last makes the shard FG_SHARD_WRITTEN. */
fg_status fg_shard_open(const fg_output_config *config, const fg_shard_plan *plan, uint64_t number,
                        fg_task_queue *queue, fg_shard *shard, fg_error *error);
fg_status fg_shard_write(fg_shard *shard, fg_images images, fg_error *error);
fg_status fg_shard_end(fg_shard *shard, fg_error *error);

/* Submits to `disk_queue` whatever waiting for the disk is due: the commit of a written shard, or the
 * flush of a part of a large folder. */
fg_status fg_shard_advance(fg_shard *shard, fg_task_queue *disk_queue, fg_error *error);

/* Drops what was not committed. None of its tasks may be able to run. */
void fg_shard_close(fg_shard *shard);

#endif
