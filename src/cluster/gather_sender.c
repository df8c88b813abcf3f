/* The gather on a rank other than 0: a loop that takes requests, and sends back reports and images.
 *
 * Here a queue's `submitted`, `computed` and `released` count the chunks requested, reported and sent. */
#include "base/clock.h"
#include "cluster/gather_messages.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    MPI_Request request;
    double begin;
} image_send;

typedef struct {
    fg_engine *engine;
    const fg_shared_memory *shared;
    int row_size;
    const fg_workload *work;
    image_send (*sends)[FG_MAX_SLOTS]; /* by device */
    fg_status own_status;              /* once it is a failure, every chunk is reported with it */
    fg_error own_error;
    double progress_due_at;
} sender;

static const double progress_seconds = 0.2;

static image_send *send_of(const sender *rank, int device, uint64_t chunk) {
    return &rank->sends[device][chunk % FG_MAX_SLOTS];
}

/* UCX looks at every buffer through the CUDA context of the thread that calls MPI, and without one it takes
 * a GPU's memory for the host's. */
static void make_device_current(sender *rank, int device) {
    fg_device_id id = fg_engine_device(rank->engine, device);
    if (id.host && rank->own_status == FG_OK)
        rank->own_status = id.host->make_current(id.ordinal, &rank->own_error);
}

static void send_report(const sender *rank, fg_chunk_report report, const fg_error *error) {
    report.invocations = fg_engine_queue(rank->engine, report.device)->progress.invocations;
    fg_mpi_send(&report, sizeof report, 0, FG_TAG_REPORT);
    if (report.outcome.status != FG_OK)
        fg_mpi_send(error, sizeof *error, 0, FG_TAG_REPLY);
}

/* A rank that fails, or gets a signal, tells rank 0 at once, since it may have no chunk to report. */
static void check_own_status(sender *rank) {
    const fg_workload *work = rank->work;
    if (!work->report || rank->own_status != FG_OK)
        return;
    rank->own_status = work->report(work->context, (fg_work_done){0}, &rank->own_error);
    if (rank->own_status != FG_OK)
        send_report(rank, (fg_chunk_report){.kind = FG_REPORT_PROGRESS, .outcome.status = rank->own_status},
                    &rank->own_error);
}

static void report_progress(sender *rank) {
    if (fg_clock_seconds() < rank->progress_due_at)
        return;
    for (int device = 0; device < fg_engine_device_count(rank->engine); device++) {
        const fg_device_queue *queue = fg_engine_queue(rank->engine, device);
        if (queue->computed < queue->submitted)
            send_report(rank, (fg_chunk_report){.kind = FG_REPORT_PROGRESS, .device = device}, NULL);
    }
    rank->progress_due_at = fg_clock_seconds() + progress_seconds;
}

static void report_chunk(sender *rank, int device, const fg_slot *slot, image_send *send) {
    bool is_shared = fg_engine_is_shared(rank->engine, device);
    if (is_shared)
        fg_shared_memory_sync(rank->shared);
    else
        make_device_current(rank, device);
    fg_chunk_report report = {.kind = FG_REPORT_CHUNK, .device = device, .outcome = slot->outcome};
    const fg_error *error = slot->queue->error;
    if (report.outcome.status == FG_OK) {
        report.outcome.status = rank->own_status;
        error = &rank->own_error;
    }
    *send = (image_send){MPI_REQUEST_NULL, fg_clock_seconds()};
    send_report(rank, report, error);
    if (report.outcome.status == FG_OK && !is_shared)
        FG_MPI(MPI_Isend(slot->images, (int)report.outcome.bytes, MPI_BYTE, 0, FG_TAG_IMAGES + device,
                         MPI_COMM_WORLD, &send->request));
}

static void release_sent(const sender *rank, int device) {
    fg_device_queue *queue = fg_engine_queue(rank->engine, device);
    for (; queue->released < queue->computed; queue->released++) {
        image_send *send = send_of(rank, device, queue->released);
        if (!fg_mpi_is_done(&send->request))
            return;
        const fg_slot *slot = fg_queue_slot(queue, queue->released);
        char row[FG_TRACE_NAME_BYTES];
        snprintf(row, sizeof row, "device %d send", device);
        /* A device's sends overlap, so each is drawn from the end of the one before. */
        double now = fg_clock_seconds();
        fg_trace_add(rank->work->trace, row, "send", send->begin, now, slot->position, slot->batch.count);
        send_of(rank, device, queue->released + 1)->begin = now;
    }
}

/* Returns whether images are on their way, which some transports move only while MPI is being called. */
static bool advance(sender *rank) {
    bool sending = false;
    for (int device = 0; device < fg_engine_device_count(rank->engine); device++) {
        fg_device_queue *queue = fg_engine_queue(rank->engine, device);
        uint64_t chunk = queue->computed;
        for (fg_queue_update(queue); chunk < queue->computed; chunk++)
            report_chunk(rank, device, fg_queue_slot(queue, chunk), send_of(rank, device, chunk));
        release_sent(rank, device);
        sending |= queue->released < queue->computed;
    }
    return sending;
}

/* Returns the array if it came, or NULL. */
static void *receive_if(bool comes, void *array, size_t bytes, int tag) {
    if (comes)
        fg_mpi_receive(array, bytes, 0, tag);
    return comes ? array : NULL;
}

static void start_chunk(sender *rank, const fg_chunk_request *request) {
    fg_device_queue *queue = fg_engine_queue(rank->engine, request->device);
    /* Rank 0 has received the slot's last images, but this rank may not have heard so yet. */
    while (queue->submitted - queue->released == (uint64_t)queue->capacity.slot_count) {
        advance(rank);
        fg_mpi_idle(fg_clock_seconds());
    }
    fg_slot *slot = fg_queue_slot(queue, queue->submitted);
    fg_rows rows = slot->rows;
    size_t count = request->count;
    fg_batch *batch = &slot->batch;
    slot->position = request->position;
    *batch = (fg_batch){.count = count, .first = request->first, .seeding = request->seeding};
    fg_timer timer = fg_timer_start(rank->work->trace, "main", "scatter");
    batch->latents = receive_if(request->has_latents, rows.latents,
                                count * (size_t)rank->row_size * sizeof *rows.latents, FG_TAG_LATENTS);
    batch->labels = receive_if(request->has_labels, rows.labels, count * sizeof *rows.labels, FG_TAG_LABELS);
    batch->indices =
        receive_if(request->has_indices, rows.indices, count * sizeof *rows.indices, FG_TAG_INDICES);
    fg_timer_stop(timer, request->position, count);
    fg_queue_submit(queue);
}

void fg_sender_run(fg_engine *engine, const fg_shared_memory *shared, int row_size, const fg_workload *work) {
    sender rank = {.engine = engine, .shared = shared, .row_size = row_size, .work = work};
    rank.sends = fg_mpi_allocate((size_t)fg_engine_device_count(engine), sizeof *rank.sends);
    bool over = false;
    bool sending = false;
    for (double busy_at = fg_clock_seconds(); !over || sending; fg_mpi_idle(busy_at)) {
        fg_chunk_request request;
        int source = 0;
        bool requested = false;
        for (; !over && fg_mpi_take(FG_TAG_CHUNK, &request, sizeof request, &source); requested = true) {
            over = request.kind == FG_REQUEST_END;
            if (request.kind == FG_REQUEST_CHUNK)
                start_chunk(&rank, &request);
            if (request.kind == FG_REQUEST_CANCEL)
                fg_engine_cancel(engine);
        }
        check_own_status(&rank);
        report_progress(&rank);
        sending = advance(&rank);
        if (fg_semaphore_try_wait(fg_engine_finished(engine)) || requested || sending)
            busy_at = fg_clock_seconds();
    }
    send_report(&rank, (fg_chunk_report){.kind = FG_REPORT_END}, NULL);
    free(rank.sends);
}
