/* Which rank of a node drives which GPU. GPUs are told by UUID, because a scheduler may show each rank a
 * different GPU as number 0. This file needs neither MPI nor CUDA. */
#ifndef FG_CLUSTER_PLACEMENT_H
#define FG_CLUSTER_PLACEMENT_H

#include "runtime/devices.h"

/* The GPUs that one rank sees, by ordinal. */
typedef struct {
    int count;
    uint8_t uuids[FG_MAX_DEVICES][16];
} fg_gpu_view;

/* Sets bit i of `shares[rank]` if the rank drives its GPU i. Every GPU gets a rank, every rank that sees a
 * GPU gets one, and only a rank left without shares another's. Returns whether any GPU is shared. */
bool fg_place_gpus(const fg_gpu_view *views, int rank_count, uint64_t *shares);

#endif
