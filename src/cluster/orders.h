/* The messages between gather.c, on rank 0, and serve.c, on the other ranks. All ranks run one program, so
 * structures travel as bytes. */
#ifndef FG_CLUSTER_ORDERS_H
#define FG_CLUSTER_ORDERS_H

#include "cluster/gather.h"
#include "cluster/world.h"

typedef struct {
    int device; /* within the rank */
    bool has_latents, has_labels, has_indices;
    uint64_t position, first;
    size_t count; /* 0: the job is over */
    fg_seeding seeding;
} fg_order;

typedef struct {
    int device;
    fg_outcome outcome;
    fg_error error;
} fg_report;

/* Computes rank 0's orders until it says that the job is over. */
void fg_serve(fg_engine *engine, int row_size, const fg_workload *job);

/* For the benchmark: rank 0's buffer for the chunk with this number. */
void *fg_gather_buffer(const fg_gather *gather, uint64_t turn);

#endif
