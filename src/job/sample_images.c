#include "job/sample_images.h"

#include "runtime/float_images.h"

#include <stdlib.h>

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
    fg_status status = rows.latents && rows.labels && rows.indices
                           ? fg_inputs_fill_rows(job, &(fg_range){position, count}, 1, rows, error)
                           : FG_FAIL(error, FG_FAILURE, "out of memory for %zu latents", count);
    if (status == FG_OK)
        status = fg_make_float_images(&job->model, (fg_device_id){.backend = &fg_cpu_backend},
                                      job->resources.threads, &batch, values, error);
    free(rows.latents);
    free(rows.labels);
    free(rows.indices);
    return status;
}
