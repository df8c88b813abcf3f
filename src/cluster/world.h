/* What the files of this folder share: MPI itself, and waiting on it. */
#ifndef FG_CLUSTER_WORLD_H
#define FG_CLUSTER_WORLD_H

#include "cluster/cluster.h"

#include <mpi.h>

/* Checks an MPI call: a failure ends the job. */
#define FG_MPI(call) fg_mpi_check((call), #call)
void fg_mpi_check(int code, const char *call);

/* calloc, for the small tables without which a rank could not even tell the others that it failed. */
void *fg_mpi_allocate(size_t count, size_t size) __attribute__((returns_nonnull));

enum {
    FG_TAG_ORDER,
    FG_TAG_LATENTS,
    FG_TAG_LABELS,
    FG_TAG_INDICES,
    FG_TAG_REPORT,
    FG_TAG_REQUEST,
    FG_TAG_DETAILS,
    FG_TAG_ANSWER,
    FG_TAG_TRACE,
    FG_TAG_IMAGES, /* plus the device's number within its rank */
};

/* Receives a message with this tag from any rank, if one is there. */
bool fg_mpi_take(int tag, void *message, int bytes, int *sender);

bool fg_mpi_is_done(MPI_Request *request);

/* The ranks of this node, and the first rank of every node (MPI_COMM_NULL on other ranks). */
MPI_Comm fg_node_ranks(void);
MPI_Comm fg_node_leaders(void);

/* Passes the time between two polls, given when the last one found work. MPI has no wait that leaves the
 * core free, so this yields at first, and naps once the wait has proved long. */
void fg_mpi_idle(double busy_at);

/* MPI_Wait that leaves the core to others. */
void fg_mpi_wait(MPI_Request *request);

#endif
