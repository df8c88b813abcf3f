/* Rank 0 during a gathered job: shows the other ranks' devices to the pipeline as stations. */
#include "base/clock.h"
#include "cluster/orders.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    MAX_MESSAGE_BYTES = 256 << 20,
    POOL_BYTES = 256 << 20,
    LEAST_BUFFERS = 3, /* one being written, one being received, one next for that */
    HUGE_PAGE_BYTES = 2 << 20,
};

typedef struct {
    int rank, device;
    fg_capacity capacity;
} address;

typedef struct {
    fg_slot *slot;
    const address *to;
    fg_order order;
    MPI_Request sends[4], receive;
    bool receiving;
    double begin;
} transfer;

struct fg_gather {
    fg_remote remote;
    int row_size;
    size_t image_bytes;
    fg_trace *trace;

    address *addresses;  /* of the stations */
    int *first_stations; /* of the ranks */
    uint64_t *reported;  /* chunks, for each station */
    fg_status status;    /* of the first chunk that failed */
    fg_error error;

    transfer *transfers; /* a ring, in the job's order */
    uint64_t transfer_count, ordered, released;
    char *buffers;
    size_t buffer_bytes;
    double received_at, seconds;
};

size_t fg_cluster_largest_batch(const fg_model *model, fg_dtype dtype) {
    size_t image_bytes = fg_shape_size(fg_model_image(model)) * fg_dtype_bytes(dtype);
    size_t input_bytes = (size_t)model->row_size * sizeof(float) + sizeof(fg_range);
    return FG_MAX(1, MAX_MESSAGE_BYTES / FG_MAX(image_bytes, input_bytes));
}

void *fg_gather_buffer(const fg_gather *gather, uint64_t turn) {
    return gather->buffers + turn % (uint64_t)gather->remote.buffer_count * gather->buffer_bytes;
}

static void send_order(fg_slot *slot) {
    fg_gather *gather = slot->station->owner;
    const address *to = &gather->addresses[slot->station - gather->remote.stations];
    const fg_batch *batch = &slot->batch;
    transfer *next = &gather->transfers[gather->ordered % gather->transfer_count];
    *next = (transfer){.slot = slot,
                       .to = to,
                       .order = {to->device, batch->latents != NULL, batch->labels != NULL,
                                 batch->indices != NULL, slot->position, batch->first, batch->count,
                                 batch->seeding},
                       .sends = {MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL}};
    slot->images = fg_gather_buffer(gather, gather->ordered++);
    fg_timer timer = fg_timer_start(gather->trace, "main", "scatter");
    FG_MPI(MPI_Isend(&next->order, sizeof next->order, MPI_BYTE, to->rank, FG_TAG_ORDER, MPI_COMM_WORLD,
                     &next->sends[0]));
    if (batch->latents)
        FG_MPI(MPI_Isend(batch->latents, (int)batch->count * gather->row_size, MPI_FLOAT, to->rank,
                         FG_TAG_LATENTS, MPI_COMM_WORLD, &next->sends[1]));
    if (batch->labels)
        FG_MPI(MPI_Isend(batch->labels, (int)batch->count, MPI_INT32_T, to->rank, FG_TAG_LABELS,
                         MPI_COMM_WORLD, &next->sends[2]));
    if (batch->indices)
        FG_MPI(MPI_Isend(batch->indices, (int)batch->count, MPI_UINT64_T, to->rank, FG_TAG_INDICES,
                         MPI_COMM_WORLD, &next->sends[3]));
    fg_timer_stop(timer, slot->position, batch->count);
}

static bool take_report(fg_gather *gather) {
    fg_report report;
    int rank = 0;
    if (!fg_mpi_take(FG_TAG_REPORT, &report, sizeof report, &rank))
        return false;
    int station = gather->first_stations[rank] + report.device;
    fg_slot *slot = fg_station_slot(&gather->remote.stations[station], gather->reported[station]++);
    slot->outcome = report.outcome;
    slot->state = report.outcome.status == FG_OK ? FG_SLOT_COMPUTED : FG_SLOT_ARRIVED;
    if (report.outcome.status != FG_OK && gather->status == FG_OK) {
        gather->status = report.outcome.status;
        fg_error_set(&gather->error, "rank %d: %s", rank, report.error.message);
    }
    if (report.outcome.status != FG_OK)
        slot->outcome.status = gather->status; /* the one that goes with the message */
    return true;
}

static void advance_transfer(fg_gather *gather, transfer *chunk) {
    fg_slot *slot = chunk->slot;
    if (!chunk->receiving) {
        chunk->receiving = true;
        chunk->begin = fg_clock_seconds();
        FG_MPI(MPI_Irecv(slot->images, (int)(slot->batch.count * gather->image_bytes), MPI_BYTE,
                         chunk->to->rank, FG_TAG_IMAGES + chunk->to->device, MPI_COMM_WORLD,
                         &chunk->receive));
    }
    if (!fg_mpi_is_done(&chunk->receive))
        return;
    double begin = FG_MAX(chunk->begin, gather->received_at);
    gather->received_at = fg_clock_seconds();
    gather->seconds += gather->received_at - begin;
    fg_trace_add(gather->trace, "gather", "gather", begin, gather->received_at, slot->position,
                 slot->batch.count);
    slot->state = FG_SLOT_ARRIVED;
}

static bool poll_ranks(void *context) {
    fg_gather *gather = context;
    bool busy = false;
    while (take_report(gather))
        busy = true;
    uint64_t end = FG_MIN(gather->ordered, gather->released + (uint64_t)gather->remote.buffer_count);
    bool arrived = false; /* the pipeline should pass that chunk on before the next one is copied */
    for (uint64_t turn = gather->released; turn < end && !arrived; turn++) {
        transfer *chunk = &gather->transfers[turn % gather->transfer_count];
        if (chunk->slot->state != FG_SLOT_COMPUTED)
            continue;
        advance_transfer(gather, chunk);
        arrived = chunk->slot->state == FG_SLOT_ARRIVED;
        busy = true;
    }
    return busy;
}

static void release_oldest(void *context) {
    fg_gather *gather = context;
    transfer *oldest = &gather->transfers[gather->released++ % gather->transfer_count];
    FG_MPI(MPI_Waitall(FG_LENGTH(oldest->sends), oldest->sends, MPI_STATUSES_IGNORE));
}

static fg_status create_stations(fg_gather *gather, fg_error *error) {
    fg_remote *remote = &gather->remote;
    remote->stations = fg_mpi_allocate((size_t)remote->station_count, sizeof *remote->stations);
    gather->reported = fg_mpi_allocate((size_t)remote->station_count, sizeof *gather->reported);
    gather->first_stations = fg_mpi_allocate((size_t)fg_cluster_size(), sizeof *gather->first_stations);
    for (int i = 0; i < remote->station_count; i++) {
        const address *at = &gather->addresses[i];
        remote->stations[i] = (fg_station){.submit = send_order, .owner = gather, .error = &gather->error};
        FG_TRY(fg_station_create(&remote->stations[i], at->capacity, gather->row_size, error));
        gather->first_stations[at->rank] = i - at->device;
        gather->transfer_count += (uint64_t)at->capacity.slot_count;
        gather->buffer_bytes = FG_MAX(gather->buffer_bytes, at->capacity.batch * gather->image_bytes);
    }
    gather->transfers = fg_mpi_allocate(gather->transfer_count, sizeof *gather->transfers);
    return FG_OK;
}

static fg_status create_buffers(fg_gather *gather, bool at_once, fg_error *error) {
    gather->buffer_bytes = FG_ROUND_UP(FG_MAX(1, gather->buffer_bytes), 4096);
    uint64_t useful = at_once ? (uint64_t)gather->addresses[0].capacity.slot_count : gather->transfer_count;
    uint64_t count = FG_MIN(useful, FG_MAX(LEAST_BUFFERS, POOL_BYTES / gather->buffer_bytes));
    size_t bytes = FG_ROUND_UP(count * gather->buffer_bytes, HUGE_PAGE_BYTES);
    gather->remote.buffer_count = (int)count;
    gather->buffers = aligned_alloc(HUGE_PAGE_BYTES, bytes);
    if (!gather->buffers)
        return FG_FAIL(error, FG_FAILURE, "out of memory for %zu bytes of other ranks' images", bytes);
    (void)madvise(gather->buffers, bytes, MADV_HUGEPAGE); /* only a hint */
    if (at_once)
        memset(gather->buffers, 0, bytes);
    return FG_OK;
}

fg_status fg_gather_open(fg_engine *engine, const fg_model *model, bool at_once, fg_trace *trace,
                         fg_gather **opened, fg_error *error) {
    *opened = NULL;
    if (fg_cluster_size() == 1)
        return FG_OK;
    fg_gather *gather = *opened = fg_mpi_allocate(1, sizeof *gather);
    gather->remote =
        (fg_remote){.context = gather, .poll = poll_ranks, .idle = fg_mpi_idle, .release = release_oldest};
    gather->row_size = model->row_size;
    gather->image_bytes = fg_engine_image_bytes(engine);
    gather->trace = trace;

    address own[FG_MAX_DEVICES] = {0};
    int rank = fg_cluster_rank();
    int count = rank == 0 ? 0 : fg_engine_device_count(engine);
    for (int device = 0; device < count; device++)
        own[device] = (address){rank, device, fg_engine_station(engine, device)->capacity};
    gather->addresses = fg_cluster_collect(own, count, sizeof *own, &gather->remote.station_count);
    fg_status status = rank == 0 ? create_stations(gather, error) : FG_OK;
    if (status == FG_OK && rank == 0)
        status = create_buffers(gather, at_once, error);
    return fg_cluster_agree(status, error);
}

fg_status fg_gather_run(fg_gather *gather, fg_engine *engine, const fg_workload *job,
                        fg_pipeline_result *result, fg_error *error) {
    *result = (fg_pipeline_result){0};
    if (gather && fg_cluster_rank() != 0) {
        fg_serve(engine, gather->row_size, job);
        return FG_OK;
    }
    fg_status status = fg_pipeline_run(engine, gather ? &gather->remote : NULL, job, result, error);
    const fg_order over = {0};
    for (int rank = 1; rank < fg_cluster_size(); rank++)
        FG_MPI(MPI_Send(&over, sizeof over, MPI_BYTE, rank, FG_TAG_ORDER, MPI_COMM_WORLD));
    return status;
}

double fg_gather_seconds(const fg_gather *gather) {
    return gather ? gather->seconds : 0;
}

void fg_gather_close(fg_gather *gather) {
    if (!gather)
        return;
    for (int i = 0; i < gather->remote.station_count; i++)
        fg_station_free(&gather->remote.stations[i]);
    free(gather->remote.stations);
    free(gather->addresses);
    free(gather->first_stations);
    free(gather->reported);
    free(gather->transfers);
    free(gather->buffers);
    free(gather);
}
