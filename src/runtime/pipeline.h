/* Runs a workload: cuts it into chunks, submits them to whichever device has room, and delivers them in
 * order.
 *
 * The calling thread only schedules. Devices compute on their own threads, and a writer thread delivers
 * straight from the buffers that the devices filled. */
#ifndef FG_RUNTIME_PIPELINE_H
#define FG_RUNTIME_PIPELINE_H

#include "base/selection.h"
#include "runtime/engine.h"

/* How far a run is. */
typedef struct {
    uint64_t delivered;   /* images */
    uint64_t invocations; /* that the devices have finished since they were opened, once for each image */
} fg_work_done;

typedef struct {
    void *context;

    uint64_t count; /* images to begin with, at positions from 0 */
    /* Asked when those have all been submitted and a device has room: how many more follow; 0 ends the run.
     * No chunk holds images of two such answers. May be NULL. */
    fg_status (*more)(void *context, uint64_t *count, fg_error *error);
    /* Given the chunk's position and count, completes its batch. */
    fg_status (*fill)(void *context, fg_slot *slot, fg_error *error);
    /* On the writer thread, in order. With `deferred_release` the next chunk is ready too: unless this call
     * fails, another follows at once, and this slot may be read until that one returns. May be NULL. */
    fg_status (*deliver)(void *context, const fg_slot *slot, bool deferred_release, fg_error *error);
    /* Called at least 20 times a second. Any status but FG_OK ends the run. May be NULL. */
    fg_status (*report)(void *context, fg_work_done done, fg_error *error);

    fg_trace *trace;
} fg_workload;

/* The other ranks. They cannot post to a semaphore, so the pipeline polls while they take part. */
typedef struct {
    void *context;
    fg_device_queue *queues;
    int queue_count;
    /* Advances transfers and chunks. Returns whether there was anything to do. */
    bool (*poll)(void *context);
    /* Passes the time until the next poll, given when there last was anything to do. */
    void (*idle)(double busy_at);
    /* Whether some chunk cannot arrive until an earlier one has been released. */
    bool (*is_full)(void *context);
    /* Asks the ranks to end their chunks early. Those are still reported. May be NULL. */
    void (*cancel)(void *context);
    /* The pipeline has finished with this slot of one of the queues. Slots come in the job's order. */
    void (*release)(void *context, const fg_slot *slot);
} fg_remote;

typedef struct {
    uint64_t delivered;
    double arrived_at; /* when the last image reached this process */
    double fill_seconds, deliver_seconds;
} fg_pipeline_result;

/* `remote` may be NULL. A failure cancels the chunks that are being computed. Whatever the status, no chunk
 * is on its way afterwards. */
fg_status fg_pipeline_run(fg_engine *engine, const fg_remote *remote, const fg_workload *work,
                          fg_pipeline_result *result, fg_error *error);

#endif
