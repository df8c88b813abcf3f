/* A rank sends a request and waits for rank 0's answer, so rank 0 never has to find anyone. */
#include "cluster/shard_queue.h"
#include "base/clock.h"
#include "cluster/world.h"

#include <stdlib.h>

typedef struct {
    enum {
        REPORT,
        TAKE,
        FILL, /* the ranges follow; the rows come before the answer */
        RECORD,
        LEAVE,
        LEAVE_FAILED,
    } kind;
    uint64_t count;    /* of shards wanted or of ranges */
    fg_work_done done; /* since the rank's last report */
    fg_shard_record record;
} request;

typedef struct {
    bool stopping;
    fg_shard_list list;
} answer;

static void note_failure(fg_shard_queue *queue, fg_status status, const fg_error *error) {
    queue->stopping |= status != FG_OK;
    if (status != FG_OK && queue->status == FG_OK) {
        queue->status = status;
        queue->error = *error;
    }
}

static fg_status current_status(const fg_shard_queue *queue, fg_error *error) {
    if (queue->status != FG_OK) {
        *error = queue->error;
        return queue->status;
    }
    return queue->stopping ? FG_FAIL(error, FG_STOPPED, "another rank stopped") : FG_OK;
}

static answer handle(fg_shard_queue *queue, const request *asked) {
    const fg_shard_services *services = &queue->services;
    answer reply = {0};
    fg_error error;
    queue->of_all.delivered += asked->done.delivered;
    queue->of_all.invocations += asked->done.invocations;
    if (asked->kind == TAKE && !queue->stopping)
        services->take(services->context, asked->count, &reply.list);
    if (asked->kind == RECORD)
        note_failure(queue, services->record(services->context, &asked->record, &error), &error);
    queue->ranks_left += asked->kind == LEAVE || asked->kind == LEAVE_FAILED;
    queue->stopping |= asked->kind == LEAVE_FAILED;
    reply.stopping = queue->stopping;
    return reply;
}

static size_t count_images(const fg_range *ranges, size_t range_count) {
    size_t images = 0;
    for (size_t i = 0; i < range_count; i++)
        images += ranges[i].count;
    return images;
}

static void send_rows(fg_shard_queue *queue, int rank, size_t range_count) {
    fg_range *ranges = fg_mpi_allocate(range_count, sizeof *ranges);
    fg_mpi_receive(ranges, range_count * sizeof *ranges, rank, FG_TAG_RANGES);
    size_t images = count_images(ranges, range_count);
    size_t row_bytes = (size_t)queue->row_size * sizeof(float);
    fg_rows rows = {fg_mpi_allocate(images, row_bytes), fg_mpi_allocate(images, sizeof *rows.labels),
                    fg_mpi_allocate(images, sizeof *rows.indices)};
    fg_error error;
    note_failure(queue, queue->services.fill(queue->services.context, ranges, range_count, rows, &error),
                 &error);
    fg_mpi_send(rows.latents, images * row_bytes, rank, FG_TAG_LATENTS);
    fg_mpi_send(rows.labels, images * sizeof *rows.labels, rank, FG_TAG_LABELS);
    fg_mpi_send(rows.indices, images * sizeof *rows.indices, rank, FG_TAG_INDICES);
    free(rows.indices);
    free(rows.labels);
    free(rows.latents);
    free(ranges);
}

/* One request at a time, so that busy ranks cannot keep rank 0 from feeding its own devices. */
static bool answer_request(void *context) {
    fg_shard_queue *queue = context;
    request asked;
    int rank = 0;
    if (!fg_mpi_take(FG_TAG_REQUEST, &asked, sizeof asked, &rank))
        return false;
    if (asked.kind == FILL)
        send_rows(queue, rank, asked.count);
    answer reply = handle(queue, &asked);
    fg_mpi_send(&reply, sizeof reply, rank, FG_TAG_REPLY);
    return true;
}

static void send_request(const request *asked) {
    fg_mpi_send(asked, sizeof *asked, 0, FG_TAG_REQUEST);
}

static answer await_answer(fg_shard_queue *queue) {
    answer reply;
    fg_mpi_receive(&reply, sizeof reply, 0, FG_TAG_REPLY);
    queue->stopping = reply.stopping;
    return reply;
}

static answer call(fg_shard_queue *queue, request asked) {
    if (fg_cluster_rank() == 0)
        return handle(queue, &asked);
    send_request(&asked);
    return await_answer(queue);
}

fg_status fg_shard_queue_take(fg_shard_queue *queue, size_t wanted, fg_shard_list *list, fg_error *error) {
    *list = call(queue, (request){.kind = TAKE, .count = wanted}).list;
    return current_status(queue, error);
}

void fg_shard_queue_record(fg_shard_queue *queue, const fg_shard_record *record) {
    call(queue, (request){.kind = RECORD, .record = *record});
}

fg_status fg_shard_queue_fill(fg_shard_queue *queue, const fg_range *ranges, size_t range_count, fg_rows rows,
                              fg_error *error) {
    size_t images = count_images(ranges, range_count);
    send_request(&(request){.kind = FILL, .count = range_count});
    fg_mpi_send(ranges, range_count * sizeof *ranges, 0, FG_TAG_RANGES);
    fg_mpi_receive(rows.latents, images * (size_t)queue->row_size * sizeof *rows.latents, 0, FG_TAG_LATENTS);
    fg_mpi_receive(rows.labels, images * sizeof *rows.labels, 0, FG_TAG_LABELS);
    fg_mpi_receive(rows.indices, images * sizeof *rows.indices, 0, FG_TAG_INDICES);
    await_answer(queue);
    return current_status(queue, error);
}

static void report_progress(fg_shard_queue *queue) {
    call(queue, (request){.kind = REPORT,
                          .done = {queue->done.delivered - queue->reported.delivered,
                                   queue->done.invocations - queue->reported.invocations}});
    queue->reported = queue->done;
    queue->reported_at = fg_clock_seconds();
}

fg_status fg_shard_queue_report(fg_shard_queue *queue, fg_work_done done, fg_error *error) {
    const double interval_seconds = 0.2;
    queue->done = done;
    if (fg_clock_seconds() - queue->reported_at > interval_seconds)
        report_progress(queue);
    return current_status(queue, error);
}

fg_status fg_shard_queue_run(fg_shard_queue *queue, fg_engine *engine, const fg_workload *work,
                             fg_pipeline_result *result, fg_error *error) {
    fg_remote others = {.context = queue, .poll = answer_request, .idle = fg_mpi_idle};
    fg_status status = fg_pipeline_run(engine, fg_cluster_rank() == 0 ? &others : NULL, work, result, error);
    queue->done.delivered = result->delivered;
    return status;
}

fg_status fg_shard_queue_leave(fg_shard_queue *queue, const fg_workload *work, fg_status status,
                               fg_error *error) {
    report_progress(queue);
    call(queue, (request){.kind = status == FG_OK ? LEAVE : LEAVE_FAILED});
    for (double busy_at = 0; fg_cluster_rank() == 0 && queue->ranks_left < fg_cluster_size();) {
        if (answer_request(queue))
            busy_at = fg_clock_seconds();
        fg_error cause;
        if (!queue->stopping)
            note_failure(queue, work->report(work->context, queue->done, &cause), &cause);
        fg_mpi_idle(busy_at);
    }
    bool failed = status != FG_OK && status != FG_STOPPED;
    return failed || (status == FG_STOPPED && queue->status == FG_OK) ? status : current_status(queue, error);
}
