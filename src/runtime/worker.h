/* The thread that drives one device. It is a POSIX thread, because a CPU device opens OpenMP regions, and
 * libgomp would start new threads for each of them if they were nested in another. */
#ifndef FG_RUNTIME_WORKER_H
#define FG_RUNTIME_WORKER_H

#include "base/trace.h"
#include "runtime/bell.h"
#include "runtime/device_queue.h"
#include "runtime/devices.h"

#include <pthread.h>

typedef struct fg_worker fg_worker;
typedef fg_status fg_worker_task(fg_worker *worker, fg_error *error);

struct fg_worker {
    struct fg_engine *engine;
    fg_device_id id;
    char row[FG_TRACE_NAME_BYTES / 2]; /* its name in the trace */
    fg_trace *trace;
    fg_bell *finished; /* rung for each chunk */

    /* Set by tasks. */
    fg_device *device;
    const fg_model *model;
    void *images; /* of the whole ring */
    int lanes;
    bool timed;
    fg_station station;

    /* Set by a failed task or chunk. Later chunks fail too, until the engine clears it. */
    fg_status status;
    fg_error error;

    pthread_t thread;
    fg_bell inbox, idle;
    fg_worker_task *task;
    bool has_task, quitting;
    uint64_t started, ended; /* chunks */
    int in_flight;           /* of those between, the ones that the device took */
    double submitted_at[FG_LANES], ended_at;
};

fg_status fg_worker_start(fg_worker *worker, fg_error *error);

/* Tasks are for a worker without chunks. A worker that has failed skips them. */
void fg_worker_begin(fg_worker *worker, fg_worker_task *task);
void fg_worker_await(fg_worker *worker);

/* Ends the thread, after any task, and frees the device. */
void fg_worker_stop(fg_worker *worker);

#endif
