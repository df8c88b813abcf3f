/* The ranks of a job. A program started without a launcher is rank 0 of 1 and never starts MPI.
 *
 * Only the thread that joined may call these. An error inside MPI ends the job at once, with one line and
 * status 3, since the ranks then have no way to agree. */
#ifndef FG_CLUSTER_CLUSTER_H
#define FG_CLUSTER_CLUSTER_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

/* Starts MPI if a launcher started the program, refuses a broken launch, and agrees on `status`. */
fg_status fg_cluster_join(fg_status status, fg_error *error);
void fg_cluster_leave(void);

int fg_cluster_rank(void);
int fg_cluster_size(void);

/* Whether this process is the one that prints the job's error. */
bool fg_cluster_speaks(void);

/* Every rank calls it. All get the status and message of the lowest rank that failed, or FG_OK. */
fg_status fg_cluster_agree(fg_status status, fg_error *error);

/* The name and version of the MPI library. Needs no joining. */
const char *fg_cluster_library(void);

/* Whether MPI takes pointers to GPU memory. Starts MPI if need be. */
bool fg_cluster_is_cuda_aware(void);

#endif
