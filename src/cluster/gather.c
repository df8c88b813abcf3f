/* Sets up the gather on every rank, and runs each rank's side of it. */
#include "base/clock.h"
#include "cluster/gather_messages.h"

#include <stdlib.h>

struct fg_gather {
    int row_size;
    fg_shared_memory *shared; /* on rank 0's node */
    fg_receiver *receiver;    /* on rank 0 */
};

static fg_remote_device *collect_devices(fg_engine *engine, int *total) {
    fg_remote_device own[FG_MAX_DEVICES] = {0};
    int rank = fg_cluster_rank();
    int count = rank == 0 ? 0 : fg_engine_device_count(engine);
    size_t offset = 0;
    for (int device = 0; device < count; device++) {
        fg_capacity capacity = fg_engine_queue(engine, device)->capacity;
        own[device] = (fg_remote_device){rank, device, capacity, fg_engine_is_shared(engine, device), offset};
        offset += fg_capacity_bytes(capacity);
    }
    return fg_cluster_collect(own, count, sizeof *own, total);
}

fg_status fg_gather_open(fg_engine *engine, const fg_gather_settings *settings, fg_gather **opened,
                         fg_error *error) {
    *opened = NULL;
    if (fg_cluster_size() == 1)
        return fg_engine_allocate_buffers(engine, NULL, error);
    int rank = fg_cluster_rank();
    fg_gather *gather = *opened = fg_mpi_allocate(1, sizeof *gather);
    gather->row_size = settings->row_size;
    if (fg_node_has_rank(0))
        gather->shared =
            fg_shared_memory_open(rank == 0 ? 0 : fg_engine_shareable_bytes(engine), settings->may_share);
    void *own_part = fg_shared_memory_part(gather->shared, rank);
    FG_TRY(fg_cluster_agree(fg_engine_allocate_buffers(engine, own_part, error), error));

    int count = 0;
    fg_remote_device *devices = collect_devices(engine, &count);
    fg_status status = devices ? fg_receiver_open(devices, count, gather->shared, settings,
                                                  fg_engine_defers_delivery(engine), &gather->receiver, error)
                               : FG_OK;
    return fg_cluster_agree(status, error);
}

fg_status fg_gather_run(fg_gather *gather, fg_engine *engine, const fg_workload *work,
                        fg_pipeline_result *result, fg_error *error) {
    *result = (fg_pipeline_result){0};
    if (gather && !gather->receiver) {
        fg_sender_run(engine, gather->shared, gather->row_size, work);
        return FG_OK;
    }
    const fg_remote *remote = gather ? fg_receiver_remote(gather->receiver) : NULL;
    fg_status status = fg_pipeline_run(engine, remote, work, result, error);
    if (gather)
        fg_receiver_end_run(gather->receiver);
    return status;
}

double fg_gather_seconds(const fg_gather *gather) {
    return gather && gather->receiver ? fg_receiver_seconds(gather->receiver) : 0;
}

double fg_gather_time_bare_mpi(const fg_gather *gather, fg_engine *engine, uint64_t chunks, size_t bytes) {
    uint64_t senders = (uint64_t)fg_cluster_size() - 1;
    FG_MPI(MPI_Barrier(MPI_COMM_WORLD));
    double begin = fg_clock_seconds();
    for (uint64_t chunk = 0; chunk < chunks; chunk++) {
        int sender = 1 + (int)(chunk % senders);
        if (gather->receiver)
            FG_MPI(MPI_Recv(fg_receiver_buffer(gather->receiver, chunk), (int)bytes, MPI_BYTE, sender,
                            FG_TAG_IMAGES, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
        else if (fg_cluster_rank() == sender)
            FG_MPI(MPI_Send(fg_queue_slot(fg_engine_queue(engine, 0), chunk / senders)->images, (int)bytes,
                            MPI_BYTE, 0, FG_TAG_IMAGES, MPI_COMM_WORLD));
    }
    return fg_clock_seconds() - begin;
}

void fg_gather_close(fg_gather *gather) {
    if (!gather)
        return;
    fg_receiver_close(gather->receiver);
    fg_shared_memory_close(gather->shared);
    free(gather);
}
