/* A rank other than 0 during a gathered job: takes orders, and sends back reports and images. */
#include "base/clock.h"
#include "cluster/orders.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    MPI_Request request;
    double begin;
} shipment;

/* A station's `given`, `computed` and `released` count the chunks ordered, reported and sent. */
typedef struct {
    fg_engine *engine;
    int row_size;
    const fg_workload *job;
    shipment (*shipments)[FG_MAX_SLOTS];
    fg_status own_status; /* from the job's `watch` */
    fg_error own_error;
} server;

static shipment *shipment_of(const server *rank, int device, uint64_t turn) {
    return &rank->shipments[device][turn % FG_MAX_SLOTS];
}

static void ship_computed(server *rank, int device) {
    fg_station *station = fg_engine_station(rank->engine, device);
    uint64_t turn = station->computed;
    for (fg_station_update(station); turn < station->computed; turn++) {
        const fg_slot *slot = fg_station_slot(station, turn);
        fg_report report = {.device = device, .outcome = slot->outcome};
        if (report.outcome.status != FG_OK) {
            report.error = *station->error;
        } else if (rank->own_status != FG_OK) {
            report.outcome.status = rank->own_status;
            report.error = rank->own_error;
        }
        FG_MPI(MPI_Send(&report, sizeof report, MPI_BYTE, 0, FG_TAG_REPORT, MPI_COMM_WORLD));
        shipment *sent = shipment_of(rank, device, turn);
        *sent = (shipment){MPI_REQUEST_NULL, fg_clock_seconds()};
        if (report.outcome.status == FG_OK)
            FG_MPI(MPI_Isend(slot->images, (int)(slot->batch.count * fg_engine_image_bytes(rank->engine)),
                             MPI_BYTE, 0, FG_TAG_IMAGES + device, MPI_COMM_WORLD, &sent->request));
    }
}

static void release_shipped(const server *rank, int device) {
    fg_station *station = fg_engine_station(rank->engine, device);
    for (; station->released < station->computed; station->released++) {
        shipment *sent = shipment_of(rank, device, station->released);
        if (!fg_mpi_is_done(&sent->request))
            return;
        const fg_slot *slot = fg_station_slot(station, station->released);
        char row[FG_TRACE_NAME_BYTES];
        snprintf(row, sizeof row, "device %d send", device);
        /* A device's sends queue up behind each other; each is drawn from the end of the one before. */
        double now = fg_clock_seconds();
        fg_trace_add(rank->job->trace, row, "send", sent->begin, now, slot->position, slot->batch.count);
        shipment_of(rank, device, station->released + 1)->begin = now;
    }
}

/* Returns whether images are on their way, which some transports move only while MPI is being called. */
static bool advance(server *rank) {
    bool sending = false;
    for (int device = 0; device < fg_engine_device_count(rank->engine); device++) {
        ship_computed(rank, device);
        release_shipped(rank, device);
        const fg_station *station = fg_engine_station(rank->engine, device);
        sending |= station->released < station->computed;
    }
    return sending;
}

static void start_order(server *rank, const fg_order *order) {
    fg_station *station = fg_engine_station(rank->engine, order->device);
    /* Rank 0 has received the slot's last images, but this rank may not have heard so yet. */
    while (station->given - station->released == (uint64_t)station->capacity.slot_count)
        advance(rank);
    fg_slot *slot = fg_station_slot(station, station->given);
    fg_timer timer = fg_timer_start(rank->job->trace, "main", "scatter");
    if (order->has_latents)
        FG_MPI(MPI_Recv(slot->rows.latents, (int)order->count * rank->row_size, MPI_FLOAT, 0, FG_TAG_LATENTS,
                        MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    if (order->has_labels)
        FG_MPI(MPI_Recv(slot->rows.labels, (int)order->count, MPI_INT32_T, 0, FG_TAG_LABELS, MPI_COMM_WORLD,
                        MPI_STATUS_IGNORE));
    if (order->has_indices)
        FG_MPI(MPI_Recv(slot->rows.indices, (int)order->count, MPI_UINT64_T, 0, FG_TAG_INDICES,
                        MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    fg_timer_stop(timer, order->position, order->count);
    slot->position = order->position;
    slot->batch = (fg_batch){.count = order->count,
                             .latents = order->has_latents ? slot->rows.latents : NULL,
                             .labels = order->has_labels ? slot->rows.labels : NULL,
                             .indices = order->has_indices ? slot->rows.indices : NULL,
                             .first = order->first,
                             .seeding = order->seeding};
    fg_station_give(station);
}

void fg_serve(fg_engine *engine, int row_size, const fg_workload *job) {
    server rank = {.engine = engine, .row_size = row_size, .job = job};
    rank.shipments = fg_mpi_allocate((size_t)fg_engine_device_count(engine), sizeof *rank.shipments);
    bool over = false;
    bool sending = false;
    for (double busy_at = fg_clock_seconds(); !over || sending; fg_mpi_idle(busy_at)) {
        fg_order order;
        int sender = 0;
        bool ordered = false;
        for (; !over && fg_mpi_take(FG_TAG_ORDER, &order, sizeof order, &sender); ordered = true) {
            over = order.count == 0;
            if (!over)
                start_order(&rank, &order);
        }
        if (job->watch && rank.own_status == FG_OK)
            rank.own_status = job->watch(job->context, 0, &rank.own_error);
        sending = advance(&rank);
        if (fg_bell_rang(fg_engine_bell(engine)) || ordered || sending)
            busy_at = fg_clock_seconds();
    }
    free(rank.shipments);
}
