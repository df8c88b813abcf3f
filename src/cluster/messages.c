/* Checking MPI's calls, and waiting for them without taking a core or falling silent. */
#include "base/clock.h"
#include "cluster/stalls.h"
#include "cluster/world.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void fg_mpi_check(int code, const char *call) {
    if (code == MPI_SUCCESS)
        return;
    char text[MPI_MAX_ERROR_STRING] = "unknown error";
    int length = 0;
    MPI_Error_string(code, text, &length);
    fprintf(stderr, "facegen: rank %d: %.*s: %s\n", fg_cluster_rank(), (int)strcspn(call, "("), call, text);
    fg_mpi_abort(FG_FAILURE);
}

void *fg_mpi_allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (memory)
        return memory;
    fprintf(stderr, "facegen: rank %d: out of memory for %zu bytes\n", fg_cluster_rank(), count * size);
    if (fg_cluster_size() > 1)
        fg_mpi_abort(FG_FAILURE);
    _Exit(FG_FAILURE);
}

bool fg_mpi_is_done(MPI_Request *request) {
    int done = 0;
    FG_MPI(MPI_Test(request, &done, MPI_STATUS_IGNORE));
    return done;
}

bool fg_mpi_take(int tag, void *message, int bytes, int *sender) {
    int found = 0;
    MPI_Status status;
    FG_MPI(MPI_Iprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &found, &status));
    if (!found)
        return false;
    *sender = status.MPI_SOURCE;
    FG_MPI(MPI_Recv(message, bytes, MPI_BYTE, *sender, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    return true;
}

void fg_mpi_pause(double busy_at) {
    const double max_yielding_seconds = 0.005;
    const struct timespec nap = {0, 50000};
    if (fg_clock_seconds() - busy_at < max_yielding_seconds)
        sched_yield();
    else
        nanosleep(&nap, NULL);
}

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
