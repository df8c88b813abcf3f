/* The thread that drives one device. Every call to the device is made there, so that a caller's own CUDA
 * context is never touched. It is a POSIX thread because a CPU device opens OpenMP regions, and libgomp would
 * start new threads for each of those if they were nested in another. */
#ifndef FG_RUNTIME_WORKER_H
#define FG_RUNTIME_WORKER_H

#include "backend/encoder.h"
#include "base/semaphore.h"
#include "base/trace.h"
#include "runtime/device_queue.h"
#include "runtime/devices.h"

#include <pthread.h>

typedef struct fg_worker fg_worker;
typedef fg_status fg_worker_task(fg_worker *worker, fg_error *error);

struct fg_worker {
    struct fg_engine *engine;
    fg_device_id id;
    char row[FG_TRACE_NAME_BYTES / 2]; /* its name in the trace */
    char activity[48];                 /* its name for the watchdog */
    fg_trace *trace;
    fg_semaphore *finished; /* posted for each chunk */

    /* Set by tasks. */
    fg_device *device;
    const fg_model *model;
    size_t image_bytes;
    int lanes, local_cores;
    bool timed;
    fg_device_queue queue;
    void *own_buffers, *shared_buffers; /* the ring's images are in one of them */
    bool shared_is_pinned;
    const fg_encoder_backend *encoder_backend; /* NULL: the device delivers pixels straight to the slots */
    fg_batch_encoder *encoder;
    void *lane_pixels[FG_LANES]; /* on the device, for the encoder */
    fg_feature_sink features;
    float *lane_features[FG_LANES]; /* NULL where nothing takes them */

    /* Set by a failed task or chunk. Later chunks fail too, until the engine clears it. */
    fg_status status;
    fg_error error;

    pthread_t thread;
    fg_semaphore inbox, idle; /* the first is posted for each task or chunk, the second after each task */
    fg_worker_task *task;
    bool has_task, quitting;
    uint64_t started, ended; /* chunks */
    int in_flight;           /* of those between, the ones that the device took */
    double submitted_at[FG_LANES], ended_at;
};

fg_status fg_worker_start(fg_worker *worker, fg_error *error);

/* Tasks are for a worker without chunks. A worker that has failed skips them. */
void fg_worker_begin(fg_worker *worker, fg_worker_task *task);
void fg_worker_await(fg_worker *worker, void (*while_waiting)(void)); /* which may be NULL */

/* Runs one last task, even after a failure, and ends the thread. */
void fg_worker_stop(fg_worker *worker, fg_worker_task *last);

#endif
