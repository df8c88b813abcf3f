#include "runtime/float_images.h"

#include "base/threads.h"

typedef struct {
    const fg_model *model;
    fg_device_id id;
    int threads;
    const fg_batch *batch;
    float *values;
    fg_error *error;
    fg_status status;
} float_run;

static fg_status compute(const float_run *run, fg_device *device, fg_error *error) {
    const fg_backend *backend = run->id.backend;
    const fg_batch *all = run->batch;
    fg_device_options options = {.precision = FG_PRECISION_FP32,
                                 .pixels.dtype = FG_DTYPE_FLOAT32,
                                 .memory = FG_MEMORY_PAGEABLE,
                                 .threads = run->threads};
    fg_batch_limits limits;
    FG_TRY(backend->plan(device, run->model, &options, &limits, error));
    size_t capacity = FG_MAX(1, FG_MIN(all->count, FG_MIN(limits.fastest, limits.largest)));
    FG_TRY(backend->reserve(device, capacity, error));
    FG_TRY(backend->load(device, NULL, error));
    for (size_t done = 0; done < all->count; done += capacity) {
        fg_batch part = *all;
        part.count = FG_MIN(capacity, all->count - done);
        part.first += done;
        part.latents += done * (size_t)run->model->row_size;
        part.labels = all->labels ? all->labels + done : NULL;
        part.indices = all->indices ? all->indices + done : NULL;
        float *values = run->values + done * fg_shape_size(fg_model_image(run->model));
        FG_TRY(backend->submit(device, 0, &part, values, error));
        FG_TRY(backend->wait(device, 0, NULL, error));
    }
    return FG_OK;
}

static void *run_device(void *context) {
    float_run *run = context;
    fg_device *device = NULL;
    run->status = run->id.backend->open(run->id.ordinal, &device, run->error);
    if (run->status == FG_OK)
        run->status = compute(run, device, run->error);
    run->id.backend->close(device);
    return NULL;
}

/* A thread of its own leaves the caller's with no OpenMP team, which would hang after fork, and with the GPU
 * that it had chosen. */
fg_status fg_make_float_images(const fg_model *model, fg_device_id device, int threads, const fg_batch *batch,
                               float *values, fg_error *error) {
    float_run run = {model, device, threads, batch, values, error, FG_OK};
    pthread_t thread;
    FG_TRY(fg_thread_start(&thread, run_device, &run, error));
    pthread_join(thread, NULL);
    return run.status;
}
