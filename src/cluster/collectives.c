/* What all ranks do together before and after a job. With one rank none of it touches MPI. */
#include "base/clock.h"
#include "cluster/world.h"
#include "shared/portable.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void fg_cluster_broadcast(void *data, size_t bytes) {
    if (fg_cluster_size() > 1)
        fg_mpi_broadcast(data, bytes, MPI_COMM_WORLD);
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
    MPI_Request request;
    FG_MPI(MPI_Igather(&count, 1, MPI_INT, counts, 1, MPI_INT, 0, MPI_COMM_WORLD, &request));
    fg_mpi_wait(&request);
    *total = 0;
    for (int rank = 0; rank < ranks; *total += counts[rank++])
        starts[rank] = *total;
    void *all = fg_cluster_rank() == 0 ? fg_mpi_allocate((size_t)*total, item_bytes) : NULL;

    MPI_Datatype item; /* displacements then count items, where bytes could overflow */
    FG_MPI(MPI_Type_contiguous((int)item_bytes, MPI_BYTE, &item));
    FG_MPI(MPI_Type_commit(&item));
    FG_MPI(MPI_Igatherv(items, count, item, all, counts, starts, item, 0, MPI_COMM_WORLD, &request));
    fg_mpi_wait(&request);
    FG_MPI(MPI_Type_free(&item));
    free(counts);
    return all;
}

static void reduce(void *values, int count, MPI_Datatype type, MPI_Op operation) {
    if (fg_cluster_size() == 1)
        return;
    MPI_Request request;
    FG_MPI(MPI_Iallreduce(MPI_IN_PLACE, values, count, type, operation, MPI_COMM_WORLD, &request));
    fg_mpi_wait(&request);
}

void fg_cluster_sum(double *values, int count) {
    reduce(values, count, MPI_DOUBLE, MPI_SUM);
}

int64_t fg_cluster_min(int64_t value) {
    reduce(&value, 1, MPI_INT64_T, MPI_MIN);
    return value;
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
        fg_mpi_send(NULL, 0, rank, FG_TAG_TRACE);
        fg_mpi_receive(&theirs, sizeof theirs, rank, FG_TAG_TRACE);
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
        fg_mpi_receive(NULL, 0, 0, FG_TAG_TRACE);
        double now = fg_clock_seconds();
        fg_mpi_send(&now, sizeof now, 0, FG_TAG_TRACE);
    }
    fg_mpi_send(&count, sizeof count, 0, FG_TAG_TRACE);
    fg_mpi_send(events, count * sizeof *events, 0, FG_TAG_TRACE);
}

static size_t receive_events(int rank, fg_trace_event *events) {
    double lead = clock_lead(rank);
    size_t count = 0;
    fg_mpi_receive(&count, sizeof count, rank, FG_TAG_TRACE);
    fg_mpi_receive(events, count * sizeof *events, rank, FG_TAG_TRACE);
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
