/* Keeps a device's lanes full, and runs the engine's tasks on the device's thread. */
#include "runtime/worker.h"
#include "base/clock.h"

#include <stdio.h>
#include <string.h>

static void trace_span(const fg_worker *worker, const fg_slot *slot, const char *stream, const char *name,
                       fg_span span) {
    char row[FG_TRACE_NAME_BYTES];
    snprintf(row, sizeof row, "%s %s", worker->row, stream);
    if (span.end > 0)
        fg_trace_add(worker->trace, row, name, span.begin, span.end, slot->position, slot->batch.count);
}

static void trace_times(const fg_worker *worker, const fg_slot *slot, const fg_batch_times *times) {
    trace_span(worker, slot, "upload", "upload", times->upload);
    for (int i = 0; times->layers && i < worker->model->layer_count; i++) {
        char name[FG_TRACE_NAME_BYTES];
        snprintf(name, sizeof name, "layer %d %s", i, fg_model_layer_kind(worker->model, i));
        trace_span(worker, slot, "compute", name, times->layers[i]);
    }
    trace_span(worker, slot, "download", "download", times->download);
}

static void start_chunk(fg_worker *worker) {
    const fg_slot *slot = fg_station_slot(&worker->station, worker->started);
    int lane = (int)(worker->started++ % (uint64_t)worker->lanes);
    fg_timer timer = fg_timer_start(worker->trace, worker->row, "submit");
    worker->submitted_at[lane] = timer.begin;
    if (worker->status == FG_OK)
        worker->status =
            worker->id.backend->submit(worker->device, lane, &slot->batch, slot->images, &worker->error);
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

static void end_chunk(fg_worker *worker) {
    fg_slot *slot = fg_station_slot(&worker->station, worker->ended);
    int lane = (int)(worker->ended++ % (uint64_t)worker->lanes);
    fg_batch_times times = {0};
    fg_timer timer = fg_timer_start(worker->trace, worker->row, "wait");
    wait_for_lane(worker, lane, worker->timed ? &times : NULL);
    fg_timer_stop(timer, slot->position, slot->batch.count);
    if (worker->trace && worker->status == FG_OK)
        trace_times(worker, slot, &times);

    double begin = FG_MAX(worker->submitted_at[lane], worker->ended_at);
    worker->ended_at = fg_clock_seconds();
    slot->outcome =
        (fg_outcome){worker->status, worker->ended_at - begin, times.download.end - times.download.begin};
    slot->state = FG_SLOT_ARRIVED;
    fg_bell_ring(worker->finished);
}

/* Takes one ring of the inbox, but waits for it only if no chunk is in flight. */
static bool has_news(fg_worker *worker) {
    uint64_t busy_lanes = worker->started - worker->ended;
    if (busy_lanes > 0)
        return busy_lanes < (uint64_t)worker->lanes && fg_bell_rang(&worker->inbox);
    fg_bell_wait(&worker->inbox);
    return true;
}

static void *work(void *argument) {
    fg_worker *worker = argument;
    for (;;) {
        if (!has_news(worker)) {
            end_chunk(worker);
        } else if (worker->quitting) {
            return NULL;
        } else if (worker->has_task) {
            if (worker->status == FG_OK)
                worker->status = worker->task(worker, &worker->error);
            fg_bell_ring(&worker->idle);
        } else {
            start_chunk(worker);
        }
    }
}

static void submit(fg_slot *slot) {
    fg_worker *worker = slot->station->owner;
    fg_bell_ring(&worker->inbox);
}

fg_status fg_worker_start(fg_worker *worker, fg_error *error) {
    worker->station = (fg_station){.submit = submit, .owner = worker, .error = &worker->error};
    fg_bell_init(&worker->inbox);
    fg_bell_init(&worker->idle);
    int code = pthread_create(&worker->thread, NULL, work, worker);
    return code == 0 ? FG_OK : FG_FAIL(error, FG_FAILURE, "cannot start a thread: %s", strerror(code));
}

void fg_worker_begin(fg_worker *worker, fg_worker_task *task) {
    fg_worker_await(worker);
    worker->task = task;
    worker->has_task = true;
    fg_bell_ring(&worker->inbox);
}

void fg_worker_await(fg_worker *worker) {
    if (worker->has_task) {
        fg_bell_wait(&worker->idle);
        worker->has_task = false;
    }
}

void fg_worker_stop(fg_worker *worker) {
    fg_worker_await(worker);
    worker->quitting = true;
    fg_bell_ring(&worker->inbox);
    pthread_join(worker->thread, NULL); /* cannot fail on a thread that was started and not yet joined */
    if (worker->images)
        worker->id.backend->release(worker->device, worker->images);
    worker->id.backend->close(worker->device);
    fg_station_free(&worker->station);
}
