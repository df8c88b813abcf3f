/* Scatters a job's chunks from rank 0 and gathers their images there.
 *
 * For each chunk, rank 0 sends a request, followed by its latents, labels and indices if it has any. The rank
 * reports when it has computed the chunk. On rank 0's node, the device has then put the images in shared
 * memory, where the writer reads them. Any other rank sends them from the device's own buffer, and rank 0
 * receives several chunks at once, oldest first, into a pool of buffers.
 *
 * Between chunks, a rank reports its progress and its own failure, and rank 0 may cancel. */
#ifndef FG_CLUSTER_GATHER_H
#define FG_CLUSTER_GATHER_H

#include "runtime/pipeline.h"

typedef struct {
    int row_size;
    bool may_share;  /* ranks on rank 0's node may deliver through shared memory */
    fg_trace *trace; /* may be NULL */
} fg_gather_settings;

typedef struct fg_gather fg_gather;

/* Every rank calls it, with an engine that has reserved, and all get the same status. It allocates the
 * engine's buffers. `*opened` is NULL if there is one rank. */
fg_status fg_gather_open(fg_engine *engine, const fg_gather_settings *settings, fg_gather **opened,
                         fg_error *error);

/* Every rank calls it. Rank 0 runs the workload on all ranks' devices and learns of any failure. The other
 * ranks use only its `report`, whose failure ends the run on rank 0. `gather` may be NULL. */
fg_status fg_gather_run(fg_gather *gather, fg_engine *engine, const fg_workload *work,
                        fg_pipeline_result *result, fg_error *error);

/* On rank 0: for how long images were on their way. */
double fg_gather_seconds(const fg_gather *gather);

/* Every rank calls it, after a gather without shared memory has been opened. Moves `chunks` messages of
 * `bytes` between the same buffers with nothing but MPI_Send and MPI_Recv, and returns the seconds. */
double fg_gather_time_bare_mpi(const fg_gather *gather, fg_engine *engine, uint64_t chunks, size_t bytes);

/* Every rank calls it, after closing the engine. Safe on NULL. */
void fg_gather_close(fg_gather *gather);

#endif
