/* One file or folder that is being written, and the functions that formats write it with. */
#ifndef FG_OUTPUT_SINK_H
#define FG_OUTPUT_SINK_H

#include "output/atomic_folder.h"
#include "output/thread_pool.h"

/* The bytes written so far lie together in the file. They can grow at either end. */
struct fg_sink {
    const fg_output_config *config;
    const fg_target *target;
    fg_task_queue *queue;
    fg_range positions;
    char path[PATH_MAX];
    fg_atomic_file file;     /* either this is used */
    fg_atomic_folder folder; /* or this */
    uint64_t start;          /* the offset of the bytes written so far */
    fg_checksum sum;         /* of those bytes */
    bool continues_first_release;
    void *state; /* the format's own */
};

/* These three are for the writer's thread. Tasks do the work of the first two, and may report their failure
 * in a later call. Close the sink also after a failure, once none of its tasks can run. */
fg_status fg_sink_open(const fg_output_config *config, const fg_target *target, uint64_t shard,
                       fg_range positions, fg_task_queue *queue, fg_sink *sink, fg_error *error);
fg_status fg_sink_write(fg_sink *sink, fg_images images, fg_error *error);
void fg_sink_close(fg_sink *sink);

/* These three are for steps that run in the order of the file. */
fg_status fg_sink_append(fg_sink *sink, const void *data, size_t size, fg_error *error);
fg_status fg_sink_prepend(fg_sink *sink, const void *data, size_t size, fg_error *error);
fg_status fg_sink_append_output(fg_sink *sink, const fg_task_buffers *buffers, fg_error *error);

#endif
