/* Runs a job: cuts it into chunks, hands them to whichever station has room, and delivers them in order.
 *
 * The calling thread only directs. Devices compute on their own threads and one more thread delivers,
 * straight from the buffers that the devices filled. */
#ifndef FG_RUNTIME_PIPELINE_H
#define FG_RUNTIME_PIPELINE_H

#include "base/selection.h"
#include "runtime/engine.h"

typedef struct {
    void *context;

    uint64_t count; /* images to begin with, at positions from 0 */
    /* Asked when those are handed out: how many more follow; 0 ends the job. No chunk holds images of two
     * such answers. May be NULL. */
    fg_status (*more)(void *context, uint64_t *count, fg_error *error);
    /* Given the chunk's position and count, completes its batch. */
    fg_status (*fill)(void *context, fg_slot *slot, fg_error *error);
    /* On the delivering thread, in order. With `may_linger` another call follows at once, unless this one
     * fails, and the slot may be read until that returns. May be NULL. */
    fg_status (*deliver)(void *context, const fg_slot *slot, bool may_linger, fg_error *error);
    /* Told often how many images have been delivered. Any status but FG_OK ends the job. May be NULL. */
    fg_status (*watch)(void *context, uint64_t delivered, fg_error *error);

    bool defers_delivery; /* delivers nothing while the buffers can take more, so that arrival comes first */
    fg_trace *trace;
} fg_workload;

/* The other ranks. They cannot ring a bell, so the pipeline polls while they take part. */
typedef struct {
    void *context;
    fg_station *stations;
    int station_count;
    int buffer_count; /* chunks of theirs that can have arrived at once */
    /* Advances transfers and chunks. Returns whether there was anything to do. */
    bool (*poll)(void *context);
    void (*idle)(double busy_at);
    /* Rank 0 has finished with the oldest of their chunks. */
    void (*release)(void *context);
} fg_remote;

typedef struct {
    uint64_t delivered;
    double arrived_at; /* when the last image reached this process */
    double fill_seconds, deliver_seconds;
} fg_pipeline_result;

/* `remote` may be NULL. Whatever the status, no chunk is on its way afterwards. */
fg_status fg_pipeline_run(fg_engine *engine, const fg_remote *remote, const fg_workload *job,
                          fg_pipeline_result *result, fg_error *error);

#endif
