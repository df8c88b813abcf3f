#include "bench/simulated_gpu.h"
#include "base/clock.h"

#include <stdlib.h>
#include <string.h>

enum {
    FASTEST_BATCH = 8192, /* these two as on a real GPU */
    FASTEST_BATCH_BYTES = 128 << 20,
};

static double rate;

struct fg_device {
    double free_at; /* when it will have finished all that was submitted */
    struct {
        double done_at;
        uint8_t *images, mark;
    } lanes[FG_LANES];
};

static fg_status open_device(int ordinal, fg_device **device, fg_error *error) {
    (void)ordinal;
    *device = calloc(1, sizeof **device);
    return *device ? FG_OK : FG_FAIL(error, FG_FAILURE, "out of memory for a simulated GPU");
}

static fg_status plan(fg_device *device, const fg_model *model, const fg_device_options *options,
                      fg_batch_limits *limits, fg_error *error) {
    (void)device, (void)error;
    size_t image_bytes = fg_shape_size(fg_model_image(model)) * fg_dtype_bytes(options->pixels.dtype);
    *limits =
        (fg_batch_limits){FG_MIN(FASTEST_BATCH, FASTEST_BATCH_BYTES / image_bytes), INT32_MAX, 1, FG_LANES};
    return FG_OK;
}

static fg_status reserve(fg_device *device, size_t batch, fg_error *error) {
    (void)device, (void)batch, (void)error;
    return FG_OK;
}

/* The pages are written, as pinned ones exist from the start, so that sending them costs what it really does.
 */
static fg_status allocate(fg_device *device, size_t bytes, void **memory, fg_error *error) {
    (void)device;
    *memory = malloc(bytes);
    if (!*memory)
        return FG_FAIL(error, FG_FAILURE, "out of memory for %zu bytes of simulated images", bytes);
    explicit_bzero(*memory, bytes);
    return FG_OK;
}

static void release(fg_device *device, void *memory) {
    (void)device;
    free(memory);
}

static fg_status submit(fg_device *device, int lane, const fg_batch *batch, void *images, fg_error *error) {
    (void)error;
    double now = fg_clock_seconds();
    device->free_at = FG_MAX(device->free_at, now) + (double)batch->count / rate;
    device->lanes[lane].done_at = device->free_at;
    device->lanes[lane].images = images;
    device->lanes[lane].mark = fg_simulated_mark(batch->first);
    return FG_OK;
}

static fg_status wait_for(fg_device *device, int lane, fg_batch_times *times, fg_error *error) {
    (void)times, (void)error;
    fg_clock_sleep_until(device->lanes[lane].done_at);
    device->lanes[lane].images[0] = device->lanes[lane].mark;
    return FG_OK;
}

static void close_device(fg_device *device) {
    free(device);
}

const fg_backend *fg_simulated_gpu(double images_per_second) {
    static const fg_backend backend = {.name = "simulated",
                                       .open = open_device,
                                       .plan = plan,
                                       .reserve = reserve,
                                       .allocate = allocate,
                                       .release = release,
                                       .submit = submit,
                                       .wait = wait_for,
                                       .close = close_device};
    rate = images_per_second;
    return &backend;
}
