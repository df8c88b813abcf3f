#include "job/sample_images.h"

#include <stdlib.h>

static fg_status compute(const fg_job *job, fg_device *device, const fg_batch *batch, float *values,
                         fg_error *error) {
    const fg_backend *cpu = &fg_cpu_backend;
    fg_device_options options = {.pixels.dtype = FG_DTYPE_FLOAT32, .threads = job->resources.threads};
    fg_batch_limits limits;
    FG_TRY(cpu->plan(device, &job->model, &options, &limits, error));
    FG_TRY(cpu->reserve(device, batch->count, error));
    FG_TRY(cpu->load(device, NULL, error));
    FG_TRY(cpu->submit(device, 0, batch, values, error));
    return cpu->wait(device, 0, NULL, error);
}

fg_status fg_job_sample_images(const fg_job *job, uint64_t position, size_t count, float *values,
                               fg_error *error) {
    fg_rows rows = {.latents = calloc(count, (size_t)job->model.row_size * sizeof(float)),
                    .labels = calloc(count, sizeof(int32_t)),
                    .indices = calloc(count, sizeof(uint64_t))};
    fg_batch batch = {.count = count,
                      .latents = rows.latents,
                      .labels = job->model.class_count > 0 ? rows.labels : NULL,
                      .seeding = job->inputs.options.seeding,
                      .indices = rows.indices};
    fg_device *device = NULL;
    fg_status status = rows.latents && rows.labels && rows.indices
                           ? fg_inputs_fill_rows(job, &(fg_range){position, count}, 1, rows, error)
                           : FG_FAIL(error, FG_FAILURE, "out of memory for %zu latents", count);
    if (status == FG_OK)
        status = fg_cpu_backend.open(0, &device, error);
    if (status == FG_OK)
        status = compute(job, device, &batch, values, error);
    fg_cpu_backend.close(device);
    free(rows.latents);
    free(rows.labels);
    free(rows.indices);
    return status;
}
