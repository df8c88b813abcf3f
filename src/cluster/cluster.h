/* The ranks of a job. A program started without a launcher is rank 0 of 1 and never starts MPI.
 *
 * Only the thread that joined may call these. An error inside MPI, or a rank that stalls, ends the job at
 * once with one line and status 3, since the ranks then have no way to agree. */
#ifndef FG_CLUSTER_CLUSTER_H
#define FG_CLUSTER_CLUSTER_H

#include "base/error.h"
#include "base/trace.h"
#include "graph/model.h"

#include <stdbool.h>
#include <stddef.h>

/* Comes first, and does not touch MPI. With `alone`, any launcher is ignored. */
void fg_cluster_find_launcher(bool alone);

/* Starts MPI if a launcher started the program, refuses a broken launch, and agrees on `status`. */
fg_status fg_cluster_join(fg_status status, fg_error *error);
void fg_cluster_leave(void);

int fg_cluster_rank(void);
int fg_cluster_size(void);

/* Whether mpirun or srun started this process, even as the only one. */
bool fg_cluster_was_launched(void);

/* The other tasks of the Slurm step, if this process runs alone because it was typed in that step's shell. */
int fg_cluster_ignored_tasks(void);

/* Whether this process is the one that prints for the job. It needs no joining, and is safe in a signal
 * handler. */
bool fg_cluster_speaks(void);

/* Every rank calls the functions from here to fg_cluster_collect_traces. */

/* All get the status and message of the lowest rank that failed, or FG_OK. */
fg_status fg_cluster_agree(fg_status status, fg_error *error);

void fg_cluster_broadcast(void *data, size_t bytes);

/* Gives the other ranks rank 0's model, without its parameters. All get the same status. */
fg_status fg_cluster_broadcast_model(fg_model *model, fg_error *error);

/* Joins each rank's `count` items, in the order of the ranks, on rank 0, which frees them. Others
 * get NULL. */
void *fg_cluster_collect(const void *items, int count, size_t item_bytes, int *total);

/* Replaces each value by its sum over the ranks. */
void fg_cluster_sum(double *values, int count);

int64_t fg_cluster_min(int64_t value);

/* On rank 0, calls `take` for each rank in turn with its events, moved to rank 0's clock. It reuses the
 * trace. */
typedef void fg_trace_taker(void *context, int rank, const fg_trace_event *events, size_t count);
void fg_cluster_collect_traces(fg_trace *trace, fg_trace_taker *take, void *context);

/* The name and version of the MPI library. Needs no joining. */
const char *fg_cluster_library(void);

/* Whether MPI takes pointers to GPU memory. Starts MPI if need be. */
bool fg_cluster_is_cuda_aware(void);

#endif
