/* The parts of `facegen bench` that measure how fast rank 0 takes in images. Every rank calls both, with a
 * model that needs no parameters, and only rank 0 gets the result. */
#ifndef FG_BENCH_GATHER_H
#define FG_BENCH_GATHER_H

#include "bench/measure.h"
#include "job/devices.h"

typedef struct {
    const fg_device_settings *settings;
    const fg_resources *resources;
    const fg_model *model;
    fg_dtype dtype;
    double seconds; /* of each measurement */
} fg_gather_bench;

typedef struct {
    size_t chunk_bytes;
    double gather_bytes_per_second; /* through the pipeline, from devices that compute nothing */
    double bare_bytes_per_second;   /* MPI_Send and MPI_Recv of the same chunks between the same buffers */
} fg_message_rate;

typedef struct {
    int count;                /* 0 with one rank; 2 where MPI can also send from the GPUs */
    fg_message_rate rates[2]; /* by fg_mpi_buffers */
} fg_message_rates;

/* The gather by messages, as between nodes, from each kind of buffer that this MPI can send from. */
fg_status fg_bench_messages(const fg_gather_bench *bench, fg_message_rates *rates, fg_error *error);

typedef struct {
    int gpus, shared_gpus; /* of all ranks, and those that deliver through shared memory */
    size_t batch;
    fg_bench_rate gathered;
    double share; /* of the GPUs' summed rates */
} fg_simulation;

/* A job on `gpus` simulated GPUs for each rank, scheduled and gathered as a real one is, but not written. */
fg_status fg_bench_simulate(const fg_gather_bench *bench, double images_per_second, int gpus,
                            fg_simulation *result, fg_error *error);

#endif
