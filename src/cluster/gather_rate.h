/* Measures how fast rank 0 takes in images, for `bench`. */
#ifndef FG_CLUSTER_GATHER_RATE_H
#define FG_CLUSTER_GATHER_RATE_H

#include "runtime/devices.h"

typedef struct {
    size_t chunk_bytes;
    double gather_bytes_per_second; /* through the pipeline, from devices that compute nothing */
    double bare_bytes_per_second;   /* MPI_Send and MPI_Recv of the same chunks between the same buffers */
} fg_gather_rate;

/* Every rank of two or more calls it, with the model's shapes; the result is rank 0's. Each rank but 0 sends
 * from `device`'s memory of the options' kind. Both rates are medians of rounds that take turns
 * for about `seconds` each. */
fg_status fg_gather_measure(fg_device_id device, const fg_model *model, const fg_device_options *options,
                            double seconds, fg_gather_rate *rate, fg_error *error);

#endif
