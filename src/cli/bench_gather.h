/* The part of `facegen bench` that needs several ranks: how fast rank 0 takes in their images. */
#ifndef FG_CLI_BENCH_GATHER_H
#define FG_CLI_BENCH_GATHER_H

#include "base/json.h"
#include "cli/setup.h"
#include "cluster/gather_rate.h"

typedef struct {
    int count;               /* 0 with one rank; 2 where MPI can also send from the GPUs */
    fg_gather_rate rates[2]; /* by fg_mpi_buffers */
} fg_bench_gather;

/* Every rank calls it. Only rank 0 needs to have read the model, and only it gets the result. */
fg_status fg_bench_gather_measure(const fg_options *options, const fg_share *share, const fg_model *model,
                                  fg_bench_gather *gather, fg_error *error);

void fg_bench_gather_print(const fg_bench_gather *gather);
void fg_bench_gather_write(const fg_bench_gather *gather, fg_json *json); /* the member "gather", if any */

#endif
