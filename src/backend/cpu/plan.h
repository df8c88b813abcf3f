/* A model planned for the CPU: a kernel for each layer, packed weights, and each thread's memory.
 *
 * A thread takes a group of images through the whole model, so threads never wait for each other. Early
 * layers have large weights and small maps, and take the group at once. Later ones take fewer images at a
 * time, and each such part goes on to the end while it is still in the cache. */
#ifndef FG_BACKEND_CPU_PLAN_H
#define FG_BACKEND_CPU_PLAN_H

#include "backend/backend.h"
#include "cpu/scatter.h"

typedef struct {
    const char *declined; /* why the scatter kernels did not take the layer; NULL if they did */
    fg_scatter scatter;
    size_t count; /* images at a time; never more than the layer before */
} fg_cpu_step;

typedef struct {
    float *input;
    float *maps[FG_MAX_LAYERS];
    fg_scatter_scratch scratch;
    double seconds[FG_MAX_LAYERS]; /* spent in each layer, on a timed plan */
} fg_cpu_worker;

typedef struct {
    const fg_model *model;
    fg_device_options options; /* with `threads` and `batch` filled in */
    const fg_simd *simd;
    fg_cpu_step steps[FG_MAX_LAYERS];
    fg_cpu_worker *workers; /* [options.threads] */
} fg_cpu_plan;

/* Free the plan whether or not this succeeds. */
fg_status fg_cpu_plan_create(fg_cpu_plan *plan, const fg_model *model, const fg_device_options *options,
                             fg_error *error);
void fg_cpu_plan_free(fg_cpu_plan *plan);

void fg_cpu_plan_pack(const fg_cpu_plan *plan);

/* Makes the batch's images. Returns the position of the first that holds NaN or infinity, else the count. */
size_t fg_cpu_plan_run(const fg_cpu_plan *plan, const fg_batch *batch, void *images);

#endif
