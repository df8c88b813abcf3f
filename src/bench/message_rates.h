/* The part of `facegen bench` that measures how fast rank 0 takes in images. */
#ifndef FG_BENCH_MESSAGE_RATES_H
#define FG_BENCH_MESSAGE_RATES_H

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

/* The gather by messages, as between nodes, from each kind of buffer that this MPI can send from. Every rank
 * calls it, with a model that needs no parameters, and only rank 0 gets the rates. */
fg_status fg_bench_messages(const fg_gather_bench *bench, fg_message_rates *rates, fg_error *error);

#endif
