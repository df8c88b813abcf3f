/* The accuracy promise at every value of many images, on the first GPU.
 *
 *     test_error_tail [COUNT [MODEL [split]]]
 *
 * The default is the bundled network, of which `fast` is checked too.
 *
 * The float64 reference would take days for millions. So every image is compared with the float32 kernels'.
 * The few that differ most are then compared with the reference, which shows whose error a difference is.
 * With `split`, that scheme stands in for float32, which is several times quicker. */
#include "backend/backend.h"
#include "graph/reference.h"
#include "import/read.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    BATCH = 2048,
    DEFAULT_COUNT = 50 * BATCH,
    OUTLIERS = 16,
    SKIPPED = 77,
};

typedef struct {
    const char *name;
    fg_device_options options;
    float promise;
    fg_device *device;
    float *images;
    /* The images that differ most from the baseline's, in falling order. */
    uint64_t indices[OUTLIERS];
    float differences[OUTLIERS];
} arithmetic;

static const fg_backend *const gpu = &fg_cuda_backend;
static fg_model model;
static size_t image_size;

static fg_status start(arithmetic *a, fg_error *error) {
    fg_batch_limits limits;
    a->options.pixels.dtype = FG_DTYPE_FLOAT32;
    a->options.batch = BATCH;
    FG_TRY(gpu->open(0, &a->device, error));
    FG_TRY(gpu->plan(a->device, &model, &a->options, &limits, error));
    FG_TRY(gpu->reserve(a->device, BATCH, error));
    FG_TRY(gpu->load(a->device, NULL, error));
    return gpu->allocate(a->device, BATCH * image_size * sizeof(float), (void **)&a->images, error);
}

static fg_status make(const arithmetic *a, const fg_batch *batch, fg_error *error) {
    FG_TRY(gpu->submit(a->device, 0, batch, a->images, error));
    return gpu->wait(a->device, 0, NULL, error);
}

/* Infinity for NaN. */
static float distance(double a, double b) {
    return isnan(a - b) ? INFINITY : (float)fabs(a - b);
}

static void rank_outliers(arithmetic *a, const arithmetic *baseline, uint64_t first) {
    float largest[BATCH] = {0};
#pragma omp parallel for
    for (size_t image = 0; image < BATCH; image++)
        for (size_t i = image * image_size; i < (image + 1) * image_size; i++)
            largest[image] = FG_MAX(largest[image], distance(a->images[i], baseline->images[i]));
    for (size_t image = 0; image < BATCH; image++)
        for (int at = OUTLIERS - 1; at >= 0 && largest[image] > a->differences[at]; at--) {
            if (at + 1 < OUTLIERS) {
                a->indices[at + 1] = a->indices[at];
                a->differences[at + 1] = a->differences[at];
            }
            a->indices[at] = first + image;
            a->differences[at] = largest[image];
        }
}

static float largest_error(const arithmetic *a, const double *expected, size_t image) {
    float largest = 0;
    for (size_t i = image * image_size; i < (image + 1) * image_size; i++)
        largest = fmaxf(largest, distance(a->images[i], expected[i]));
    return largest;
}

/* Clears `kept` if an outlier breaks the promise, or if an image that is no outlier may break it. */
static fg_status judge(const arithmetic *a, const arithmetic *baseline, double *expected, bool *kept,
                       fg_error *error) {
    fg_batch batch = {.count = OUTLIERS, .indices = a->indices, .seeding = fg_model_seeding(&model, 0)};
    FG_TRY(make(a, &batch, error));
    FG_TRY(make(baseline, &batch, error));
    FG_TRY(fg_reference_batch(&model, &batch, expected, error));
    for (size_t i = 0; i < OUTLIERS; i++) {
        float own = largest_error(a, expected, i);
        printf("%s, image %" PRIu64 ": %.2e from %s and %.2e from float64; %s errs by %.2e\n", a->name,
               a->indices[i], a->differences[i], baseline->name, own, baseline->name,
               largest_error(baseline, expected, i));
        *kept = *kept && own <= a->promise;
    }
    *kept = *kept && a->differences[OUTLIERS - 1] <= a->promise;
    return FG_OK;
}

/* The others are compared with the first of `all`. */
static fg_status compare(arithmetic *all, size_t kinds, uint64_t count, bool *kept, fg_error *error) {
    for (size_t i = 0; i < kinds; i++)
        FG_TRY(start(&all[i], error));
    for (uint64_t first = 0; first < count; first += BATCH) {
        fg_batch batch = {.count = BATCH, .first = first, .seeding = fg_model_seeding(&model, 0)};
        for (size_t i = 0; i < kinds; i++)
            FG_TRY(make(&all[i], &batch, error));
        for (size_t i = 1; i < kinds; i++)
            rank_outliers(&all[i], &all[0], first);
    }
    double *expected = malloc(OUTLIERS * image_size * sizeof *expected);
    fg_status status = expected ? FG_OK : FG_FAIL(error, FG_FAILURE, "out of memory");
    for (size_t i = 1; i < kinds && status == FG_OK; i++)
        status = judge(&all[i], &all[0], expected, kept, error);
    free(expected);
    return status;
}

int main(int count, char **words) {
    arithmetic all[] = {
        {"float32", {.precision = FG_PRECISION_FP32}, .promise = 0},
        {"exact", {.precision = FG_PRECISION_EXACT}, .promise = 3e-4f},
        {"split", {.kernels = "split"}, .promise = 1e-4f},
        {"fast", {.precision = FG_PRECISION_FAST}, .promise = 5e-3f},
    };
    size_t kinds = FG_LENGTH(all) - (count > 2);
    if (count > 3 && strcmp(words[3], "split") == 0)
        all[0] = all[--kinds];
    fg_error error;
    int gpus = 0;
    if (gpu->count(&gpus, &error) != FG_OK || gpus == 0) {
        printf("needs a GPU: %s\n", error.message);
        return SKIPPED;
    }
    bool kept = true;
    fg_status status = fg_model_read(count > 2 ? words[2] : "data/network.bin", NULL, &model, &error);
    if (status == FG_OK) {
        image_size = fg_shape_size(fg_model_image(&model));
        status = compare(all, kinds, count > 1 ? strtoull(words[1], NULL, 10) : DEFAULT_COUNT, &kept, &error);
    }
    if (status != FG_OK)
        printf("%s\n", error.message);
    for (size_t i = 0; i < kinds; i++) {
        if (all[i].images)
            gpu->release(all[i].device, all[i].images);
        gpu->close(all[i].device);
    }
    fg_model_free(&model);
    return status != FG_OK || !kept;
}
