/* The measurements of `facegen bench`, on one device. */
#ifndef FG_BENCH_MEASURE_H
#define FG_BENCH_MEASURE_H

#include "backend/backend.h"

typedef struct {
    const fg_backend *backend;
    int ordinal;
    const fg_model *model;
    fg_device_options options;
    double seconds;           /* of each sustained run */
    size_t checked;           /* images of each run that are compared with the float64 reference */
    bool checks_at_least_one; /* however long the reference takes for it */
    bool upload_latents;      /* instead of making them on the device */
} fg_bench_setup;

/* Images a second, over equal parts of one sustained run. */
typedef struct {
    double median, lowest, highest;
} fg_bench_rate;

typedef struct {
    int network, invocations;
    double seconds; /* for one image, in all of those invocations */
    fg_kernel_choice choice;
} fg_bench_layer;

typedef struct {
    size_t batch;
    size_t weight_bytes;   /* on a GPU */
    int timed_invocations; /* if they are fewer than the model's, the rates are extrapolated */
    fg_bench_rate device, host;
    double link_bytes_per_second; /* a bare copy from the device to the host; 0 on the CPU */
    double load_seconds;
    double max_abs_error; /* NaN: no image was checked */
    fg_bench_layer *layers;
} fg_bench_result;

/* Free the result whether or not this succeeds. */
fg_status fg_bench_measure(const fg_bench_setup *setup, fg_bench_result *result, fg_error *error);
void fg_bench_result_free(fg_bench_result *result);

#endif
