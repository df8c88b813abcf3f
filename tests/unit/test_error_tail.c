/* The accuracy promise at every value of many images, on the first GPU.
 *
 *     test_error_tail [COUNT [MODEL]]     the default is the bundled network, of which `fast` is checked too
 *
 * The float64 reference would take days for millions, so the yardstick is the split scheme. Some of its
 * batches are compared with the float32 kernels, which test_kernels holds to the reference. */
#include "backend/backend.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    BATCH = 2048,
    DEFAULT_COUNT = 50 * BATCH,
    SKIPPED = 77,
};

typedef struct {
    const char *name;
    fg_device_options options;
    float promise;
    int period; /* it makes one batch in so many */
    fg_device *device;
    float *images;
    float worst;
} arithmetic;

static const fg_backend *const gpu = &fg_cuda_backend;

static fg_status start(arithmetic *a, const fg_model *model, fg_error *error) {
    size_t batch = 0;
    a->options.pixels.dtype = FG_DTYPE_FLOAT32;
    a->options.batch = BATCH;
    FG_TRY(gpu->open(0, &a->device, error));
    fg_batch_limits limits;
    FG_TRY(gpu->plan(a->device, model, &a->options, &limits, error));
    batch = a->options.batch;
    FG_TRY(gpu->reserve(a->device, batch, error));
    FG_TRY(gpu->load(a->device, NULL, error));
    return gpu->allocate(a->device, BATCH * fg_shape_size(fg_model_image(model)) * sizeof(float),
                         (void **)&a->images, error);
}

/* Infinity for NaN. */
static float largest_difference(const float *a, const float *b, size_t count) {
    float largest = 0;
#pragma omp parallel for simd reduction(max : largest)
    for (size_t i = 0; i < count; i++) {
        float difference = fabsf(a[i] - b[i]);
        difference = isnan(difference) ? INFINITY : difference;
        largest = FG_MAX(largest, difference);
    }
    return largest;
}

static fg_status compare(arithmetic *all, size_t kinds, const fg_model *model, uint64_t count,
                         fg_error *error) {
    for (size_t i = 0; i < kinds; i++)
        FG_TRY(start(&all[i], model, error));
    for (uint64_t first = 0, next_report = BATCH; first < count; first += BATCH) {
        fg_batch batch = {.count = BATCH, .first = first, .seeding = fg_model_seeding(model, 0)};
        for (size_t i = 0; i < kinds; i++)
            if (first / BATCH % all[i].period == 0)
                FG_TRY(gpu->submit(all[i].device, 0, &batch, all[i].images, error));
        for (size_t i = 0; i < kinds; i++) {
            if (first / BATCH % all[i].period != 0)
                continue;
            FG_TRY(gpu->wait(all[i].device, 0, NULL, error));
            size_t values = i > 0 ? BATCH * fg_shape_size(fg_model_image(model)) : 0;
            all[i].worst = fmaxf(all[i].worst, largest_difference(all[i].images, all[0].images, values));
        }
        if (first + BATCH < FG_MIN(next_report, count))
            continue;
        next_report *= 8;
        for (size_t i = 1; i < kinds; i++)
            printf("%" PRIu64 " images: %s is within %.2e\n", first + BATCH, all[i].name, all[i].worst);
    }
    return FG_OK;
}

int main(int count, char **words) {
    arithmetic all[] = {
        {"split", {.kernels = "split"}, .promise = 0, .period = 1},
        {"fp32", {.precision = FG_PRECISION_FP32}, .promise = 1e-4f, .period = 64},
        {"exact", {.precision = FG_PRECISION_EXACT}, .promise = 3e-4f, .period = 1},
        {"fast", {.precision = FG_PRECISION_FAST}, .promise = 5e-3f, .period = 1},
    };
    size_t kinds = FG_LENGTH(all) - (count > 2);
    static fg_model model;
    fg_error error;
    int gpus = 0;
    if (gpu->count(&gpus, &error) != FG_OK || gpus == 0) {
        printf("needs a GPU: %s\n", error.message);
        return SKIPPED;
    }
    fg_status status = fg_model_read(count > 2 ? words[2] : "data/network.bin", NULL, &model, &error);
    if (status == FG_OK)
        status =
            compare(all, kinds, &model, count > 1 ? strtoull(words[1], NULL, 10) : DEFAULT_COUNT, &error);
    if (status != FG_OK)
        printf("%s\n", error.message);
    bool kept = status == FG_OK;
    for (size_t i = 0; i < kinds; i++) {
        kept = kept && all[i].worst <= all[i].promise;
        if (all[i].images)
            gpu->release(all[i].device, all[i].images);
        gpu->close(all[i].device);
    }
    fg_model_free(&model);
    return !kept;
}
