/* One shard in every output. Its files are written together and get their names together. A run without
 * shards is one such shard. */
#ifndef FG_OUTPUT_SHARD_H
#define FG_OUTPUT_SHARD_H

#include "output/sink.h"

#include <stdatomic.h>

/* All zero is unused. */
typedef struct {
    const fg_output_config *config;
    fg_task_queue *queue;
    fg_provenance provenance;
    fg_sink *sinks;
    size_t sink_count;
    fg_range unwritten; /* the positions that are still to come */
    fg_atomic_file *also;
    fg_shard_record record;
    atomic_bool is_committed; /* `record` is then complete, and the shard closed */
} fg_shard;

/* These three only submit tasks to the queue. */
fg_status fg_shard_open(const fg_output_config *config, const fg_plan *plan, uint64_t number,
                        fg_task_queue *queue, fg_shard *shard, fg_error *error);
fg_status fg_shard_write(fg_shard *shard, fg_images images, fg_error *error);
/* `also` is a further file to commit with the rest, or NULL. */
fg_status fg_shard_commit(fg_shard *shard, fg_atomic_file *also, fg_error *error);

/* Drops what was not committed. None of its tasks may be able to run. */
void fg_shard_close(fg_shard *shard);

#endif
