/* Keeps a device's lanes full, and runs the engine's tasks on the device's thread. */
#include "runtime/worker.h"
#include "base/clock.h"
#include "base/threads.h"
#include "base/watchdog.h"

#include <stdio.h>

static void trace_span(const fg_worker *worker, const fg_slot *slot, const char *stream, const char *name,
                       fg_span span) {
    char row[FG_TRACE_NAME_BYTES];
    snprintf(row, sizeof row, "%s %s", worker->row, stream);
    if (span.end > 0)
        fg_trace_add(worker->trace, row, name, span.begin, span.end, slot->position, slot->batch.count);
}

static void trace_times(const fg_worker *worker, const fg_slot *slot, const fg_batch_times *times) {
    trace_span(worker, slot, "upload", "upload", times->upload);
    for (int i = 0; times->layers && i < fg_model_layer_count(worker->model); i++) {
        char name[FG_TRACE_NAME_BYTES];
        snprintf(name, sizeof name, "layer %d %s", i, fg_model_layer_kind(worker->model, i));
        trace_span(worker, slot, "compute", name, times->layers[i]);
    }
    if (!worker->encoder)
        trace_span(worker, slot, "download", "download", times->download);
}

static void start_chunk(fg_worker *worker) {
    fg_slot *slot = fg_queue_slot(&worker->queue, worker->started);
    int lane = (int)(worker->started++ % (uint64_t)worker->lanes);
    fg_timer timer = fg_timer_start(worker->trace, worker->row, "submit");
    worker->submitted_at[lane] = timer.begin;
    slot->batch.features = worker->lane_features[lane];
    void *images = worker->encoder ? worker->lane_pixels[lane] : slot->images;
    if (worker->status == FG_OK && worker->queue.progress.cancelled)
        worker->status = FG_FAIL(&worker->error, FG_STOPPED, "the batch was cancelled");
    if (worker->status == FG_OK)
        worker->status =
            worker->id.backend->submit(worker->device, lane, &slot->batch, images, &worker->error);
    if (worker->status == FG_OK)
        worker->in_flight++;
    fg_timer_stop(timer, slot->position, slot->batch.count);
}

/* A lane in flight is waited for even after a failure, because the device still writes to its images. */
static void wait_for_lane(fg_worker *worker, int lane, fg_batch_times *times) {
    if (worker->in_flight == 0)
        return;
    worker->in_flight--;
    fg_error later;
    bool first = worker->status == FG_OK;
    fg_status status = worker->id.backend->wait(worker->device, lane, times, first ? &worker->error : &later);
    if (first)
        worker->status = status;
}

static void encode(fg_worker *worker, int lane, const fg_slot *slot, fg_outcome *outcome) {
    fg_encoded_batch *files = slot->images;
    fg_encoder_times times = {0};
    worker->status = worker->encoder_backend->encode(worker->encoder, worker->lane_pixels[lane],
                                                     slot->batch.count, files, &times, &worker->error);
    if (worker->status != FG_OK)
        return;
    outcome->encoded = true;
    outcome->bytes = files->bytes;
    outcome->seconds.encode = times.encode.end - times.encode.begin;
    outcome->seconds.download += times.download.end - times.download.begin;
    trace_span(worker, slot, "encode", "encode", times.encode);
    trace_span(worker, slot, "encode", "download", times.download);
}

static void end_chunk(fg_worker *worker) {
    fg_slot *slot = fg_queue_slot(&worker->queue, worker->ended);
    int lane = (int)(worker->ended++ % (uint64_t)worker->lanes);
    fg_batch_times times = {0};
    fg_timer timer = fg_timer_start(worker->trace, worker->row, "wait");
    wait_for_lane(worker, lane, worker->timed ? &times : NULL);
    fg_timer_stop(timer, slot->position, slot->batch.count);
    if (worker->trace && worker->status == FG_OK)
        trace_times(worker, slot, &times);
    if (slot->batch.features && worker->status == FG_OK)
        worker->status = worker->features.take(worker->features.context, &slot->batch, slot->batch.features,
                                               &worker->error);

    fg_outcome outcome = {.bytes = slot->batch.count * worker->image_bytes,
                          .seconds.download = times.download.end - times.download.begin};
    if (worker->encoder && worker->status == FG_OK)
        encode(worker, lane, slot, &outcome);

    double begin = FG_MAX(worker->submitted_at[lane], worker->ended_at);
    worker->ended_at = fg_clock_seconds();
    outcome.status = worker->status;
    outcome.seconds.busy = worker->ended_at - begin;
    slot->outcome = outcome;
    slot->state = FG_SLOT_ARRIVED;
    fg_semaphore_post(worker->finished);
}

/* Takes one post from the inbox if a lane is free, but waits for it only if no chunk is in flight. */
static bool has_new_work(fg_worker *worker) {
    uint64_t busy_lanes = worker->started - worker->ended;
    if (busy_lanes > 0)
        return busy_lanes < (uint64_t)worker->lanes && fg_semaphore_try_wait(&worker->inbox);
    fg_semaphore_wait(&worker->inbox);
    return true;
}

/* Returns whether it was the last task. */
static bool run_task(fg_worker *worker) {
    bool last = worker->quitting;
    if (worker->status == FG_OK || last)
        worker->status = worker->task(worker, &worker->error);
    fg_semaphore_post(&worker->idle);
    return last;
}

static uint64_t count_invocations(const void *context) {
    const fg_device_progress *progress = context;
    return progress->invocations + progress->repeated;
}

static void *work(void *argument) {
    fg_worker *worker = argument;
    for (bool done = false; !done;) {
        bool is_new = has_new_work(worker);
        fg_watch watch;
        fg_watch_begin_counted(&watch, worker->activity,
                               fg_has_driver(worker->id) ? FG_WATCH_SPINNING : FG_WATCH_BLOCKING,
                               count_invocations, &worker->queue.progress);
        if (!is_new)
            end_chunk(worker);
        else if (worker->has_task)
            done = run_task(worker);
        else
            start_chunk(worker);
        fg_watch_end(&watch);
    }
    return NULL;
}

static void submit(fg_slot *slot) {
    fg_worker *worker = slot->queue->owner;
    fg_semaphore_post(&worker->inbox);
}

fg_status fg_worker_start(fg_worker *worker, fg_error *error) {
    worker->queue = (fg_device_queue){.submit = submit, .owner = worker, .error = &worker->error};
    fg_semaphore_init(&worker->inbox);
    fg_semaphore_init(&worker->idle);
    char label[16];
    fg_device_label(worker->id, label, sizeof label);
    snprintf(worker->activity, sizeof worker->activity, "waiting for %s", label);
    return fg_thread_start(&worker->thread, work, worker, error);
}

void fg_worker_begin(fg_worker *worker, fg_worker_task *task) {
    fg_worker_await(worker, NULL);
    worker->task = task;
    worker->has_task = true;
    fg_semaphore_post(&worker->inbox);
}

void fg_worker_await(fg_worker *worker, void (*while_waiting)(void)) {
    if (!worker->has_task)
        return;
    while (!fg_semaphore_wait_briefly(&worker->idle))
        if (while_waiting)
            while_waiting();
    worker->has_task = false;
}

void fg_worker_stop(fg_worker *worker, fg_worker_task *last) {
    fg_worker_await(worker, NULL);
    worker->quitting = true;
    fg_worker_begin(worker, last);
    pthread_join(worker->thread, NULL); /* cannot fail on a thread that was started and not yet joined */
}
