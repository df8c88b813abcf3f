/* Checks MPI's calls, and ends the job when one fails. Nothing here waits for another rank. */
#include "base/clock.h"
#include "cluster/world.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

_Atomic fg_status fg_mpi_exit_status;

void fg_mpi_abort(fg_status status) {
    fg_mpi_exit_status = status;
    /* MPICH's launcher drops the messages that it has not yet passed on. */
    fg_clock_sleep_until(fg_clock_seconds() + 0.25);
    MPI_Abort(MPI_COMM_WORLD, (int)status);
    _exit((int)status);
}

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
