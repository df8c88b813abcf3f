/* Rank 0's side of the gather: it shows each device of the other ranks to the pipeline as a queue.
 *
 * Such a queue has as many slots as the device's own, and both use them in turn. A slot is requested again
 * only after the writer has released it, so a device never overwrites shared images that are still being
 * read. */
#include "base/clock.h"
#include "cluster/gather_messages.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    POOL_BYTES = 256 << 20,
    MIN_POOL_BUFFERS = 4, /* two for the writer, and two transfers in flight */
    HUGE_PAGE_BYTES = 2 << 20,
};

/* The messages of one slot's chunk. */
typedef struct {
    fg_slot *slot;
    fg_chunk_request request;
    MPI_Request sends[4], receive;
    double receiving_since; /* 0: the receive has not been posted */
} transfer;

typedef struct {
    transfer *transfers; /* by slot */
    uint64_t reported;   /* chunks */
} device_state;

struct fg_receiver {
    fg_remote remote;
    fg_gather_settings settings;
    const fg_shared_memory *shared;

    fg_remote_device *devices; /* `devices` and `states` have an entry for each queue */
    device_state *states;
    int *first_queues;         /* by rank */
    MPI_Request (*notices)[2]; /* by rank: the sends that cancel a run and that end it */
    int ended_ranks;
    fg_status status; /* of the first chunk or rank that failed */
    fg_error error;

    /* The chunks that come as messages: a ring in the job's order. Message i goes to buffer i of the pool,
     * which is a shorter ring. */
    transfer **messages;
    uint64_t message_capacity, requested, released;
    char *pool;
    uint64_t buffer_count;
    size_t buffer_bytes;
    double received_at, seconds;
};

static const fg_remote_device *device_of(const fg_receiver *receiver, const fg_slot *slot) {
    return &receiver->devices[slot->queue - receiver->remote.queues];
}

static transfer *transfer_of(const fg_receiver *receiver, const fg_slot *slot) {
    return &receiver->states[slot->queue - receiver->remote.queues].transfers[slot - slot->queue->slots];
}

void *fg_receiver_buffer(const fg_receiver *receiver, uint64_t message) {
    return receiver->pool + message % receiver->buffer_count * receiver->buffer_bytes;
}

static void start_send(const void *data, size_t bytes, int rank, int tag, MPI_Request *request) {
    *request = MPI_REQUEST_NULL;
    if (data)
        FG_MPI(MPI_Isend(data, (int)bytes, MPI_BYTE, rank, tag, MPI_COMM_WORLD, request));
}

static void request_chunk(fg_slot *slot) {
    fg_receiver *receiver = slot->queue->owner;
    const fg_remote_device *to = device_of(receiver, slot);
    const fg_batch *batch = &slot->batch;
    transfer *chunk = transfer_of(receiver, slot);
    *chunk = (transfer){.slot = slot,
                        .request = {.device = to->device,
                                    .has_latents = batch->latents != NULL,
                                    .has_labels = batch->labels != NULL,
                                    .has_indices = batch->indices != NULL,
                                    .position = slot->position,
                                    .first = batch->first,
                                    .count = batch->count,
                                    .seeding = batch->seeding}};
    if (!to->is_shared) {
        slot->images = fg_receiver_buffer(receiver, receiver->requested);
        receiver->messages[receiver->requested++ % receiver->message_capacity] = chunk;
    }
    size_t row_bytes = (size_t)receiver->settings.row_size * sizeof *batch->latents;
    fg_timer timer = fg_timer_start(receiver->settings.trace, "main", "scatter");
    start_send(&chunk->request, sizeof chunk->request, to->rank, FG_TAG_CHUNK, &chunk->sends[0]);
    start_send(batch->latents, batch->count * row_bytes, to->rank, FG_TAG_LATENTS, &chunk->sends[1]);
    start_send(batch->labels, batch->count * sizeof *batch->labels, to->rank, FG_TAG_LABELS,
               &chunk->sends[2]);
    start_send(batch->indices, batch->count * sizeof *batch->indices, to->rank, FG_TAG_INDICES,
               &chunk->sends[3]);
    fg_timer_stop(timer, slot->position, batch->count);
}

/* Transfers overlap, so each is counted and drawn from the end of the one before. */
static void mark_arrived(fg_receiver *receiver, fg_slot *slot, double since) {
    double begin = FG_MAX(since, receiver->received_at);
    receiver->received_at = fg_clock_seconds();
    receiver->seconds += receiver->received_at - begin;
    fg_trace_add(receiver->settings.trace, "gather", "gather", begin, receiver->received_at, slot->position,
                 slot->batch.count);
    slot->state = FG_SLOT_ARRIVED;
}

/* There is one message for all the queues, so every failure gets the status that goes with it. */
static fg_status receive_failure(fg_receiver *receiver, fg_status status, int rank) {
    fg_error cause;
    fg_mpi_receive(&cause, sizeof cause, rank, FG_TAG_REPLY);
    if (receiver->status == FG_OK) {
        receiver->status = status;
        fg_error_set(&receiver->error, "rank %d: %s", rank, cause.message);
    }
    return receiver->status;
}

static void mark_computed(fg_receiver *receiver, int queue, fg_outcome outcome) {
    fg_slot *slot = fg_queue_slot(&receiver->remote.queues[queue], receiver->states[queue].reported++);
    slot->outcome = outcome;
    if (outcome.status != FG_OK) {
        slot->state = FG_SLOT_ARRIVED;
    } else if (receiver->devices[queue].is_shared) {
        fg_shared_memory_sync(receiver->shared);
        mark_arrived(receiver, slot, fg_clock_seconds());
    } else {
        slot->state = FG_SLOT_COMPUTED;
    }
}

static bool take_report(fg_receiver *receiver) {
    fg_chunk_report report;
    int rank = 0;
    if (!fg_mpi_take(FG_TAG_REPORT, &report, sizeof report, &rank))
        return false;
    int index = receiver->first_queues[rank] + report.device;
    fg_device_queue *queue = &receiver->remote.queues[index];
    queue->progress.invocations = report.invocations;
    if (report.outcome.status != FG_OK)
        report.outcome.status = receive_failure(receiver, report.outcome.status, rank);
    if (report.kind == FG_REPORT_CHUNK)
        mark_computed(receiver, index, report.outcome);
    else if (queue->status == FG_OK)
        queue->status = report.outcome.status;
    receiver->ended_ranks += report.kind == FG_REPORT_END;
    return true;
}

static void advance_transfer(fg_receiver *receiver, transfer *chunk) {
    fg_slot *slot = chunk->slot;
    const fg_remote_device *from = device_of(receiver, slot);
    if (chunk->receiving_since == 0) {
        chunk->receiving_since = fg_clock_seconds();
        FG_MPI(MPI_Irecv(slot->images, (int)slot->outcome.bytes, MPI_BYTE, from->rank,
                         FG_TAG_IMAGES + from->device, MPI_COMM_WORLD, &chunk->receive));
    } else if (fg_mpi_is_done(&chunk->receive)) {
        mark_arrived(receiver, slot, chunk->receiving_since);
    }
}

/* Every computed chunk whose buffer is free is received at the same time. */
static bool poll_ranks(void *context) {
    fg_receiver *receiver = context;
    bool busy = false;
    while (take_report(receiver))
        busy = true;
    uint64_t end = FG_MIN(receiver->requested, receiver->released + receiver->buffer_count);
    for (uint64_t message = receiver->released; message < end; message++) {
        transfer *chunk = receiver->messages[message % receiver->message_capacity];
        if (chunk->slot->state == FG_SLOT_COMPUTED) {
            advance_transfer(receiver, chunk);
            busy = true;
        }
    }
    return busy;
}

static bool is_full(void *context) {
    const fg_receiver *receiver = context;
    return receiver->requested - receiver->released > receiver->buffer_count;
}

static void cancel(void *context) {
    static const fg_chunk_request request = {.kind = FG_REQUEST_CANCEL};
    fg_receiver *receiver = context;
    for (int rank = 1; rank < fg_cluster_size(); rank++)
        start_send(&request, sizeof request, rank, FG_TAG_CHUNK, &receiver->notices[rank][0]);
}

void fg_receiver_end_run(fg_receiver *receiver) {
    static const fg_chunk_request request = {.kind = FG_REQUEST_END};
    for (int rank = 1; rank < fg_cluster_size(); rank++)
        start_send(&request, sizeof request, rank, FG_TAG_CHUNK, &receiver->notices[rank][1]);
    for (double begin = fg_clock_seconds(); receiver->ended_ranks < fg_cluster_size() - 1;)
        if (!take_report(receiver))
            fg_mpi_idle(begin);
    receiver->ended_ranks = 0;
    for (int rank = 1; rank < fg_cluster_size(); rank++)
        for (size_t i = 0; i < FG_LENGTH(*receiver->notices); i++)
            fg_mpi_wait(&receiver->notices[rank][i]);
}

static void release(void *context, const fg_slot *slot) {
    fg_receiver *receiver = context;
    transfer *chunk = transfer_of(receiver, slot);
    for (size_t i = 0; i < FG_LENGTH(chunk->sends); i++)
        fg_mpi_wait(&chunk->sends[i]);
    receiver->released += !device_of(receiver, slot)->is_shared;
}

static fg_status create_queue(fg_receiver *receiver, int index, fg_error *error) {
    const fg_remote_device *device = &receiver->devices[index];
    fg_device_queue *queue = &receiver->remote.queues[index];
    *queue = (fg_device_queue){.submit = request_chunk, .owner = receiver, .error = &receiver->error};
    FG_TRY(fg_queue_create(queue, device->capacity, receiver->settings.row_size, error));
    receiver->states[index].transfers =
        fg_mpi_allocate((size_t)device->capacity.slot_count, sizeof(transfer));
    receiver->first_queues[device->rank] = index - device->device;
    if (device->is_shared) {
        fg_queue_set_buffers(queue, (char *)fg_shared_memory_part(receiver->shared, device->rank) +
                                        device->shared_offset);
    } else {
        receiver->message_capacity += (uint64_t)device->capacity.slot_count;
        receiver->buffer_bytes = FG_MAX(receiver->buffer_bytes, device->capacity.slot_bytes);
    }
    return FG_OK;
}

static fg_status create_pool(fg_receiver *receiver, bool defers_delivery, fg_error *error) {
    receiver->messages = fg_mpi_allocate(receiver->message_capacity, sizeof(transfer *));
    /* Where one ring holds the whole job, the pool need be no longer. */
    uint64_t useful = receiver->message_capacity;
    if (defers_delivery)
        useful = FG_MIN(useful, (uint64_t)receiver->devices[0].capacity.slot_count);
    receiver->buffer_count = FG_MIN(useful, FG_MAX(MIN_POOL_BUFFERS, POOL_BYTES / receiver->buffer_bytes));
    size_t bytes = FG_ROUND_UP(receiver->buffer_count * receiver->buffer_bytes, HUGE_PAGE_BYTES);
    receiver->pool = aligned_alloc(HUGE_PAGE_BYTES, bytes);
    if (!receiver->pool)
        return FG_FAIL(error, FG_FAILURE, "out of memory for %zu bytes of other ranks' images", bytes);
    (void)madvise(receiver->pool, bytes, MADV_HUGEPAGE); /* only a hint */
    if (defers_delivery) /* the time to deliver is being measured, and first writes to pages are slow */
        memset(receiver->pool, 0, bytes);
    return FG_OK;
}

fg_status fg_receiver_open(fg_remote_device *devices, int count, const fg_shared_memory *shared,
                           const fg_gather_settings *settings, bool defers_delivery, fg_receiver **opened,
                           fg_error *error) {
    fg_receiver *receiver = *opened = fg_mpi_allocate(1, sizeof *receiver);
    *receiver =
        (fg_receiver){.remote = {.context = receiver,
                                 .queues = fg_mpi_allocate((size_t)count, sizeof(fg_device_queue)),
                                 .queue_count = count,
                                 .poll = poll_ranks,
                                 .idle = fg_mpi_idle,
                                 .is_full = is_full,
                                 .cancel = cancel,
                                 .release = release},
                      .settings = *settings,
                      .shared = shared,
                      .devices = devices,
                      .states = fg_mpi_allocate((size_t)count, sizeof(device_state)),
                      .first_queues = fg_mpi_allocate((size_t)fg_cluster_size(), sizeof(int)),
                      .notices = fg_mpi_allocate((size_t)fg_cluster_size(), sizeof *receiver->notices)};
    for (int rank = 0; rank < fg_cluster_size(); rank++)
        receiver->notices[rank][0] = MPI_REQUEST_NULL;
    for (int i = 0; i < count; i++)
        FG_TRY(create_queue(receiver, i, error));
    return receiver->buffer_bytes > 0 ? create_pool(receiver, defers_delivery, error) : FG_OK;
}

const fg_remote *fg_receiver_remote(const fg_receiver *receiver) {
    return &receiver->remote;
}

double fg_receiver_seconds(const fg_receiver *receiver) {
    return receiver->seconds;
}

void fg_receiver_close(fg_receiver *receiver) {
    if (!receiver)
        return;
    for (int i = 0; i < receiver->remote.queue_count; i++) {
        fg_queue_free(&receiver->remote.queues[i]);
        free(receiver->states[i].transfers);
    }
    free(receiver->remote.queues);
    free(receiver->devices);
    free(receiver->states);
    free(receiver->first_queues);
    free(receiver->notices);
    free(receiver->messages);
    free(receiver->pool);
    free(receiver);
}
