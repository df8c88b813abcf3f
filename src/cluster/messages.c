/* Waits for MPI's messages without taking a core or letting the heartbeats stop. */
#include "base/clock.h"
#include "cluster/stalls.h"
#include "cluster/world.h"

void fg_mpi_idle(double busy_at) {
    fg_stalls_poll();
    fg_mpi_pause(busy_at);
}

/* Some transports move a large message only while MPI is being called, so the larger it is, the later the
 * wait begins to sleep. */
static void wait_for_bytes(MPI_Request *request, size_t bytes) {
    const double slow_bytes_per_second = 1e8;
    double busy_until = fg_clock_seconds() + (double)bytes / slow_bytes_per_second;
    while (!fg_mpi_is_done(request))
        fg_mpi_idle(busy_until);
}

void fg_mpi_wait(MPI_Request *request) {
    wait_for_bytes(request, 0);
}

void fg_mpi_send(const void *data, size_t bytes, int rank, int tag) {
    MPI_Request request;
    FG_MPI(MPI_Isend(data, (int)bytes, MPI_BYTE, rank, tag, MPI_COMM_WORLD, &request));
    wait_for_bytes(&request, bytes);
}

void fg_mpi_receive(void *data, size_t bytes, int rank, int tag) {
    MPI_Request request;
    FG_MPI(MPI_Irecv(data, (int)bytes, MPI_BYTE, rank, tag, MPI_COMM_WORLD, &request));
    wait_for_bytes(&request, bytes);
}

void fg_mpi_broadcast(void *data, size_t bytes, MPI_Comm ranks) {
    const size_t max_piece_bytes = 1 << 30; /* MPI counts are int */
    for (size_t done = 0; ranks != MPI_COMM_NULL && done < bytes; done += max_piece_bytes) {
        size_t piece_bytes = FG_MIN(max_piece_bytes, bytes - done);
        MPI_Request request;
        FG_MPI(MPI_Ibcast((char *)data + done, (int)piece_bytes, MPI_BYTE, 0, ranks, &request));
        wait_for_bytes(&request, piece_bytes);
    }
}

bool fg_mpi_all(bool condition, MPI_Comm ranks) {
    int all = condition;
    MPI_Request request;
    FG_MPI(MPI_Iallreduce(MPI_IN_PLACE, &all, 1, MPI_INT, MPI_LAND, ranks, &request));
    fg_mpi_wait(&request);
    return all;
}
