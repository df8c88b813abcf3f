/* What the files of this folder share: MPI itself, and waiting on it. */
#ifndef FG_CLUSTER_WORLD_H
#define FG_CLUSTER_WORLD_H

#include "cluster/cluster.h"

#include <mpi.h>

/* Checks an MPI call: a failure ends the job. */
#define FG_MPI(call) fg_mpi_check((call), #call)
void fg_mpi_check(int code, const char *call);

/* The ranks of this node, and the first rank of every node (MPI_COMM_NULL on other ranks). */
MPI_Comm fg_node_ranks(void);
MPI_Comm fg_node_leaders(void);

/* Passes the time between two polls, given when the last one found work. MPI has no wait that leaves the
 * core free, so this yields at first, and naps once the wait has proved long. */
void fg_mpi_idle(double busy_at);

/* MPI_Wait that leaves the core to others. */
void fg_mpi_wait(MPI_Request *request);

#endif
