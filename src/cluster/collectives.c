/* What all ranks do together before and after a job. With one rank none of it touches MPI. */
#include "base/clock.h"
#include "cluster/world.h"
#include "shared/portable.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void broadcast_within(MPI_Comm ranks, char *data, size_t bytes) {
    const size_t piece_bytes = 1 << 30; /* MPI counts are int */
    for (size_t done = 0; ranks != MPI_COMM_NULL && done < bytes; done += piece_bytes)
        FG_MPI(MPI_Bcast(data + done, (int)FG_MIN(piece_bytes, bytes - done), MPI_BYTE, 0, ranks));
}

void fg_cluster_broadcast(void *data, size_t bytes) {
    if (fg_cluster_size() == 1)
        return;
    broadcast_within(fg_node_leaders(), data, bytes);
    broadcast_within(fg_node_ranks(), data, bytes);
}

fg_status fg_cluster_broadcast_model(fg_model *model, fg_error *error) {
    if (fg_cluster_size() == 1)
        return FG_OK;
    bool sends = fg_cluster_rank() == 0;
    void *bytes = NULL;
    size_t size = 0;
    FG_TRY(fg_cluster_agree(sends ? fg_model_serialize(model, &bytes, &size, error) : FG_OK, error));
    fg_cluster_broadcast(&size, sizeof size);
    if (!sends)
        bytes = fg_mpi_allocate(size, 1);
    fg_cluster_broadcast(bytes, size);
    fg_status status = sends ? FG_OK : fg_model_deserialize(bytes, size, model, error);
    free(bytes);
    return fg_cluster_agree(status, error);
}

void *fg_cluster_collect(const void *items, int count, size_t item_bytes, int *total) {
    int ranks = fg_cluster_size();
    *total = count;
    if (ranks == 1)
        return memcpy(fg_mpi_allocate((size_t)count, item_bytes), items, (size_t)count * item_bytes);

    int *counts = fg_mpi_allocate(2 * (size_t)ranks, sizeof *counts);
    int *starts = counts + ranks;
    FG_MPI(MPI_Gather(&count, 1, MPI_INT, counts, 1, MPI_INT, 0, MPI_COMM_WORLD));
    *total = 0;
    for (int rank = 0; rank < ranks; *total += counts[rank++])
        starts[rank] = *total;
    void *all = fg_cluster_rank() == 0 ? fg_mpi_allocate((size_t)*total, item_bytes) : NULL;

    MPI_Datatype item; /* displacements then count items, where bytes could overflow */
    FG_MPI(MPI_Type_contiguous((int)item_bytes, MPI_BYTE, &item));
    FG_MPI(MPI_Type_commit(&item));
    FG_MPI(MPI_Gatherv(items, count, item, all, counts, starts, item, 0, MPI_COMM_WORLD));
    FG_MPI(MPI_Type_free(&item));
    free(counts);
    return all;
}

void fg_cluster_sum(double *values, int count) {
    if (fg_cluster_size() > 1)
        FG_MPI(MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD));
}

enum {
    CLOCK_READINGS = 8,
};

/* How far the rank's clock is ahead of ours, from the quickest of several round trips. */
static double clock_lead(int rank) {
    double quickest = INFINITY;
    double lead = 0;
    for (int i = 0; i < CLOCK_READINGS; i++) {
        double theirs = 0;
        double asked = fg_clock_seconds();
        FG_MPI(MPI_Sendrecv(NULL, 0, MPI_BYTE, rank, FG_TAG_TRACE, &theirs, 1, MPI_DOUBLE, rank, FG_TAG_TRACE,
                            MPI_COMM_WORLD, MPI_STATUS_IGNORE));
        double answered = fg_clock_seconds();
        if (answered - asked < quickest) {
            quickest = answered - asked;
            lead = theirs - (asked + answered) / 2;
        }
    }
    return fabs(lead) <= quickest / 2 ? 0 : lead; /* ranks of one node share a clock */
}

static void send_events(const fg_trace_event *events, size_t count) {
    for (int i = 0; i < CLOCK_READINGS; i++) {
        MPI_Request question;
        FG_MPI(MPI_Irecv(NULL, 0, MPI_BYTE, 0, FG_TAG_TRACE, MPI_COMM_WORLD, &question));
        fg_mpi_wait(&question);
        double now = fg_clock_seconds();
        FG_MPI(MPI_Send(&now, 1, MPI_DOUBLE, 0, FG_TAG_TRACE, MPI_COMM_WORLD));
    }
    FG_MPI(MPI_Send(events, (int)(count * sizeof *events), MPI_BYTE, 0, FG_TAG_TRACE, MPI_COMM_WORLD));
}

static size_t receive_events(int rank, fg_trace_event *events) {
    double lead = clock_lead(rank);
    MPI_Status status;
    int bytes = 0;
    FG_MPI(MPI_Recv(events, FG_MAX_TRACE_EVENTS * sizeof *events, MPI_BYTE, rank, FG_TAG_TRACE,
                    MPI_COMM_WORLD, &status));
    FG_MPI(MPI_Get_count(&status, MPI_BYTE, &bytes));
    size_t count = (size_t)bytes / sizeof *events;
    for (size_t i = 0; i < count; i++) {
        events[i].begin -= lead;
        events[i].end -= lead;
    }
    return count;
}

void fg_cluster_collect_traces(fg_trace *trace, fg_trace_taker *take, void *context) {
    size_t count = 0;
    fg_trace_event *events = fg_trace_events(trace, &count);
    if (fg_cluster_rank() != 0) {
        send_events(events, count);
        return;
    }
    take(context, 0, events, count);
    for (int rank = 1; rank < fg_cluster_size(); rank++)
        take(context, rank, events, receive_events(rank, events));
}
