/* Every chunk is listed in `chunks`, a ring in the job's order. Five counters follow each other through it:
 * submitted >= arrived >= passed (to the writer thread) >= delivered >= released. */
#include "runtime/pipeline.h"
#include "base/allocate.h"
#include "base/clock.h"
#include "base/threads.h"
#include "base/watchdog.h"
#include "runtime/scheduler.h"

typedef struct {
    fg_engine *engine;
    const fg_workload *work;
    const fg_remote *remote;
    fg_pipeline_result *result;
    fg_semaphore *wakeup;

    fg_device_queue **queues;
    int queue_count;
    fg_slot **chunks;
    uint64_t chunk_capacity;
    uint64_t submitted, arrived, released;

    fg_range remaining;
    bool ended, deferring;
    fg_status status; /* the first failure */
    fg_error *error;

    pthread_t writer;
    bool has_writer;
    fg_semaphore inbox;
    _Atomic uint64_t passed, delivered;
    atomic_bool quitting, abandoned;
    _Atomic fg_status writer_status;
    fg_error writer_error;
} pipeline;

static fg_slot **entry_of(const pipeline *run, uint64_t chunk) {
    return &run->chunks[chunk % run->chunk_capacity];
}

/* Returns whether the slot is still in use. */
static bool deliver_chunk(pipeline *run, uint64_t chunk) {
    const fg_workload *work = run->work;
    const fg_slot *slot = *entry_of(run, chunk);
    /* The scheduling thread sets `abandoned` before it passes a failed chunk. So if the next chunk has been
     * passed, and `abandoned` is still clear when it is read afterwards, that chunk holds good images. */
    bool deferred_release = run->passed > chunk + 1 && !run->abandoned;
    fg_timer timer = fg_timer_start(work->trace, "writer", "write");
    fg_watch watch;
    fg_watch_begin(&watch, "writing the images", FG_WATCH_BLOCKING);
    run->writer_status = work->deliver(work->context, slot, deferred_release, &run->writer_error);
    fg_watch_end(&watch);
    run->result->deliver_seconds += fg_timer_stop(timer, slot->position, slot->batch.count);
    return deferred_release && run->writer_status == FG_OK;
}

static void *deliver_chunks(void *argument) {
    pipeline *run = argument;
    uint64_t chunk = 0;
    bool in_use =
        false; /* the last slot; the next delivery was then promised, even if the run is abandoned */
    for (fg_semaphore_wait(&run->inbox); !run->quitting; fg_semaphore_wait(&run->inbox)) {
        if (in_use || (run->writer_status == FG_OK && !run->abandoned))
            in_use = deliver_chunk(run, chunk);
        run->delivered = ++chunk - in_use;
        fg_semaphore_post(run->wakeup);
    }
    return NULL;
}

/* After a failure nothing more is submitted or delivered, and the chunks on their way are cancelled. */
static void note_failure(pipeline *run, fg_status status, const fg_error *error) {
    if (status == FG_OK || run->status != FG_OK)
        return;
    run->status = status;
    *run->error = *error;
    run->ended = true;
    run->abandoned = true;
    fg_engine_cancel(run->engine);
    if (run->remote && run->remote->cancel)
        run->remote->cancel(run->remote->context);
}

static void submit_chunk(pipeline *run, fg_device_queue *queue, size_t images) {
    const fg_workload *work = run->work;
    fg_slot *slot = fg_queue_slot(queue, queue->submitted);
    slot->position = run->remaining.first;
    slot->batch = (fg_batch){.count = FG_MIN(images, run->remaining.count)};
    fg_error error;
    fg_timer timer = fg_timer_start(work->trace, "main", "read");
    fg_watch watch;
    fg_watch_begin(&watch, "reading the latents", FG_WATCH_BLOCKING);
    note_failure(run, work->fill(work->context, slot, &error), &error);
    fg_watch_end(&watch);
    run->result->fill_seconds += fg_timer_stop(timer, slot->position, slot->batch.count);
    if (run->ended)
        return;
    run->remaining.first += slot->batch.count;
    run->remaining.count -= slot->batch.count;
    *entry_of(run, run->submitted++) = slot;
    fg_queue_submit(queue);
}

static void submit_chunks(pipeline *run) {
    const fg_workload *work = run->work;
    while (!run->ended) {
        size_t images = 0;
        fg_device_queue *queue = fg_schedule_chunk(run->queues, run->queue_count, &images);
        fg_error error;
        if (!queue && (run->remaining.count > 0 || work->more))
            return;
        if (run->remaining.count == 0 && work->more)
            note_failure(run, work->more(work->context, &run->remaining.count, &error), &error);
        run->ended |= run->remaining.count == 0;
        if (!run->ended)
            submit_chunk(run, queue, images);
    }
}

static void collect_arrivals(pipeline *run) {
    for (; run->arrived < run->submitted; run->arrived++) {
        const fg_slot *slot = *entry_of(run, run->arrived);
        if (slot->state != FG_SLOT_ARRIVED)
            break;
        note_failure(run, slot->outcome.status, slot->queue->error);
        run->result->arrived_at = fg_clock_seconds();
    }
    bool is_computing = !run->ended || run->arrived < run->submitted;
    for (int i = 0; i < run->queue_count; i++) {
        fg_device_queue *queue = run->queues[i];
        fg_queue_update(queue);
        /* A bad image waits for the chunks before it, so that the message names the job's first one. */
        if (is_computing && queue->status != FG_BAD_INPUT)
            note_failure(run, queue->status, queue->error);
    }
}

static fg_work_done work_done(const pipeline *run) {
    fg_work_done done = {.delivered = run->result->delivered};
    for (int i = 0; i < run->queue_count; i++)
        done.invocations += run->queues[i]->progress.invocations;
    return done;
}

/* Deferring ends when all has arrived, or when no more can arrive without a buffer being freed. */
static bool may_defer(const pipeline *run) {
    bool full = run->remote && run->remote->is_full && run->remote->is_full(run->remote->context);
    return run->arrived < run->submitted && !full;
}

static void pass_arrivals(pipeline *run) {
    run->deferring = run->deferring && may_defer(run);
    for (; !run->deferring && run->passed < run->arrived; run->passed++) {
        if (run->has_writer) {
            fg_semaphore_post(&run->inbox);
        } else {
            run->delivered++;
            fg_semaphore_post(run->wakeup);
        }
    }
}

static void release_delivered(pipeline *run) {
    uint64_t delivered = run->delivered;
    note_failure(run, run->writer_status, &run->writer_error);
    for (; run->released < delivered; run->released++) {
        const fg_slot *slot = *entry_of(run, run->released);
        if (run->status == FG_OK)
            run->result->delivered += slot->batch.count;
        slot->queue->released++;
        if (run->remote && slot->queue->owner == run->remote->context)
            run->remote->release(run->remote->context, slot);
    }
}

static void wait_for_event(pipeline *run, double *busy_at) {
    if (!run->remote) {
        fg_semaphore_wait_briefly(run->wakeup);
        return;
    }
    bool busy = run->remote->poll(run->remote->context);
    if (fg_semaphore_try_wait(run->wakeup) || busy)
        *busy_at = fg_clock_seconds();
    run->remote->idle(*busy_at);
}

/* After the first chunks are submitted, so that the devices need not wait for it. */
static void start_writer(pipeline *run) {
    if (!run->work->deliver || run->has_writer || run->status != FG_OK)
        return;
    fg_error error;
    note_failure(run, fg_thread_start(&run->writer, deliver_chunks, run, &error), &error);
    run->has_writer = run->status == FG_OK;
}

static void schedule(pipeline *run) {
    const fg_workload *work = run->work;
    for (double busy_at = fg_clock_seconds();; wait_for_event(run, &busy_at)) {
        collect_arrivals(run);
        release_delivered(run);
        fg_error error;
        if (work->report)
            note_failure(run, work->report(work->context, work_done(run), &error), &error);
        submit_chunks(run);
        start_writer(run);
        pass_arrivals(run);
        if (run->ended && run->released == run->submitted)
            return;
    }
}

static fg_status list_queues(pipeline *run, fg_error *error) {
    int local_count = fg_engine_device_count(run->engine);
    run->queue_count = local_count + (run->remote ? run->remote->queue_count : 0);
    run->chunk_capacity = (uint64_t)run->queue_count * FG_MAX_SLOTS;
    run->queues = fg_allocate((size_t)run->queue_count, sizeof(fg_device_queue *), "the pipeline", error);
    run->chunks = fg_allocate(run->chunk_capacity, sizeof(fg_slot *), "the pipeline", error);
    if (!run->queues || !run->chunks)
        return FG_FAILURE;
    for (int i = 0; i < local_count; i++)
        run->queues[i] = fg_engine_queue(run->engine, i);
    for (int i = 0; run->remote && i < run->remote->queue_count; i++)
        run->queues[local_count + i] = &run->remote->queues[i];
    return FG_OK;
}

static fg_status schedule_with_writer(pipeline *run) {
    fg_semaphore_init(&run->inbox);
    schedule(run);
    if (run->has_writer) {
        run->quitting = true;
        fg_semaphore_post(&run->inbox);
        pthread_join(run->writer, NULL); /* cannot fail on a thread that was started and not yet joined */
    }
    return run->status;
}

fg_status fg_pipeline_run(fg_engine *engine, const fg_remote *remote, const fg_workload *work,
                          fg_pipeline_result *result, fg_error *error) {
    pipeline run = {.engine = engine,
                    .work = work,
                    .remote = remote,
                    .result = result,
                    .wakeup = fg_engine_finished(engine),
                    .remaining = {0, work->count},
                    .deferring = fg_engine_defers_delivery(engine),
                    .error = error};
    *result = (fg_pipeline_result){.arrived_at = fg_clock_seconds()};
    fg_status status = list_queues(&run, error);
    if (status == FG_OK)
        status = schedule_with_writer(&run);
    fg_error reported;
    (void)fg_engine_await(engine, &reported); /* a failed chunk has been noted; the next job starts afresh */
    free(run.queues);
    free(run.chunks);
    return status;
}
