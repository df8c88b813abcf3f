/* Scattering a job's chunks from rank 0 and gathering their images there.
 *
 * For each chunk, rank 0 sends an order, followed by its latents, labels and indices if it has any. The rank
 * reports when it has computed the chunk and, unless that failed, sends the images from the device's own
 * buffer. Rank 0 receives them, oldest order first, into a few buffers from which its writer reads. */
#ifndef FG_CLUSTER_GATHER_H
#define FG_CLUSTER_GATHER_H

#include "runtime/pipeline.h"

/* The most images in a chunk that travels, so that no count of MPI's can overflow. */
size_t fg_cluster_largest_batch(const fg_model *model, fg_dtype dtype);

typedef struct fg_gather fg_gather;

/* Every rank calls it, with an engine that has reserved batches no larger than that. With `at_once`, rank 0's
 * buffers are made ready now and not when they are first used. `*opened` is NULL if there is one rank. */
fg_status fg_gather_open(fg_engine *engine, const fg_model *model, bool at_once, fg_trace *trace,
                         fg_gather **opened, fg_error *error);

/* Every rank calls it. Rank 0 runs the job on all ranks' devices and learns of any failure. The other ranks
 * use only the job's `watch`, whose failure ends the job on rank 0. `gather` may be NULL. */
fg_status fg_gather_run(fg_gather *gather, fg_engine *engine, const fg_workload *job,
                        fg_pipeline_result *result, fg_error *error);

/* On rank 0: for how long images were on their way. */
double fg_gather_seconds(const fg_gather *gather);

void fg_gather_close(fg_gather *gather); /* safe on NULL */

#endif
