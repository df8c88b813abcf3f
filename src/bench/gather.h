/* The part of `facegen bench` that needs several ranks: how fast rank 0 takes in their images. */
#ifndef FG_BENCH_GATHER_H
#define FG_BENCH_GATHER_H

#include "base/json.h"
#include "cluster/gather_rate.h"
#include "job/devices.h"

typedef struct {
    int count;               /* 0 with one rank; 2 where MPI can also send from the GPUs */
    fg_gather_rate rates[2]; /* by fg_mpi_buffers */
} fg_bench_gather;

/* Every rank calls it. The model needs no parameters. Only rank 0 gets the result. */
fg_status fg_bench_gather_measure(const fg_device_settings *settings, const fg_resources *resources,
                                  const fg_model *model, fg_dtype dtype, double seconds,
                                  fg_bench_gather *gather, fg_error *error);

void fg_bench_gather_print(const fg_bench_gather *gather);
void fg_bench_gather_write(const fg_bench_gather *gather, fg_json *json); /* the member "gather", if any */

#endif
