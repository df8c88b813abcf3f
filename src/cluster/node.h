/* This rank's share of its node. */
#ifndef FG_CLUSTER_NODE_H
#define FG_CLUSTER_NODE_H

#include "runtime/arithmetic.h"
#include "runtime/devices.h"

typedef struct {
    fg_device_list devices;
    int gpus; /* among those */
    int threads;
    int cores, neighbours; /* that it may run on, and the ranks that may run there too, itself included */
    int node_rank, node_size;
    int job_devices, job_gpus; /* on all ranks */
    fg_error no_gpu;           /* why "auto" fell back to the CPU; else empty */
    bool shares_gpu;           /* "auto" gave two ranks of this node one GPU */
    int ranks_on_one_core;     /* in the job: bound to a single core although their node has more to give */
    fg_arithmetic arithmetic;  /* of the job; job/devices.h sets it */
} fg_resources;

/* Every rank calls it, and all get the same status. `names` is as fg_devices_parse takes it. */
fg_status fg_node_divide(const char *names, fg_resources *resources, fg_error *error);

#endif
