/* The CPU as a device. `submit` only notes a batch; `wait` computes it on the device's threads. */
#include "backend/cpu/plan.h"
#include "base/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct fg_device {
    fg_cpu_plan plan;
    fg_span spans[FG_MAX_LAYERS];
    struct {
        fg_batch batch;
        void *images;
    } lanes[FG_LANES];
};

static fg_status count_devices(int *count, fg_error *error) {
    (void)error;
    *count = 1;
    return FG_OK;
}

static fg_status device_info(int ordinal, fg_device_info *info, fg_error *error) {
    (void)ordinal, (void)error;
    *info = (fg_device_info){.family = fg_simd_choose(NULL)->name};
    snprintf(info->name, sizeof info->name, "CPU (%s)", fg_simd_choose(NULL)->name);
    return FG_OK;
}

static fg_status open_device(int ordinal, fg_device **device, fg_error *error) {
    (void)ordinal;
    *device = calloc(1, sizeof **device);
    return *device ? FG_OK : FG_FAIL(error, FG_FAILURE, "CPU: out of memory for the device");
}

static fg_status plan_model(fg_device *device, const fg_model *model, const fg_device_options *options,
                            fg_batch_limits *limits, fg_error *error) {
    FG_TRY(fg_cpu_plan_create(&device->plan, model, options, error));
    *limits = (fg_batch_limits){device->plan.options.batch, INT32_MAX, 1};
    return FG_OK;
}

static fg_status reserve(fg_device *device, size_t batch, fg_error *error) {
    (void)device, (void)batch, (void)error;
    return FG_OK;
}

static fg_status load(fg_device *device, const fg_device *twin, fg_error *error) {
    (void)twin, (void)error; /* packing is a copy already, and as quick as copying the twin's */
    fg_cpu_plan_pack(&device->plan);
    return FG_OK;
}

static fg_status allocate(fg_device *device, size_t bytes, void **memory, fg_error *error) {
    (void)device;
    *memory = malloc(FG_MAX(bytes, 1));
    return *memory ? FG_OK : FG_FAIL(error, FG_FAILURE, "CPU: out of memory for %zu bytes of images", bytes);
}

static void release(fg_device *device, void *memory) {
    (void)device;
    free(memory);
}

static fg_status copy(fg_device *device, void *to, const void *from, size_t bytes, fg_error *error) {
    (void)device, (void)error;
    memcpy(to, from, bytes);
    return FG_OK;
}

static fg_status submit(fg_device *device, int lane, const fg_batch *batch, void *images, fg_error *error) {
    (void)error;
    device->lanes[lane].batch = *batch;
    device->lanes[lane].images = images;
    return FG_OK;
}

/* Threads are in different layers at any moment, so each layer in turn gets its share of the time. */
static void share_out_time(const fg_cpu_plan *plan, fg_span whole, fg_batch_times *times) {
    double seconds[FG_MAX_LAYERS] = {0};
    double total = 0;
    for (int thread = 0; thread < plan->options.threads; thread++)
        for (int i = 0; i < plan->model->layer_count; i++) {
            seconds[i] += plan->workers[thread].seconds[i];
            total += plan->workers[thread].seconds[i];
        }
    double at = whole.begin;
    for (int i = 0; total > 0 && i < plan->model->layer_count; i++) {
        times->layers[i] = (fg_span){at, at + (whole.end - whole.begin) * seconds[i] / total};
        at = times->layers[i].end;
    }
}

static fg_status wait_for(fg_device *device, int lane, fg_batch_times *times, fg_error *error) {
    const fg_cpu_plan *plan = &device->plan;
    const fg_batch *batch = &device->lanes[lane].batch;
    for (int thread = 0; thread < plan->options.threads; thread++)
        memset(plan->workers[thread].seconds, 0, sizeof plan->workers[thread].seconds);
    double begin = fg_clock_seconds();
    size_t broken = fg_cpu_plan_run(plan, batch, device->lanes[lane].images);
    if (times && plan->options.timed)
        *times = (fg_batch_times){.layers = device->spans};
    if (times && plan->options.timed)
        share_out_time(plan, (fg_span){begin, fg_clock_seconds()}, times);
    if (broken < batch->count)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "image %" PRIu64
                       " holds NaN or infinity: its latent or the model's weights overflow float32",
                       fg_batch_index(batch, broken));
    return FG_OK;
}

static void explain(const fg_device *device, int layer, fg_kernel_choice *choice) {
    const fg_cpu_step *step = &device->plan.steps[layer];
    const char *reason = step->declined;
    if (reason) {
        snprintf(choice->kernel, sizeof choice->kernel, "%s_plain",
                 fg_layer_name(&device->plan.model->layers[layer]));
    } else {
        snprintf(choice->kernel, sizeof choice->kernel, "scatter_%s_%s",
                 step->scatter.sparse ? "sparse" : "dense", device->plan.simd->name);
        reason =
            step->scatter.sparse ? "skips the zeros that ReLU leaves" : "its input does not come from ReLU";
    }
    snprintf(choice->reason, sizeof choice->reason, "%s", reason);
}

static void close_device(fg_device *device) {
    if (device)
        fg_cpu_plan_free(&device->plan);
    free(device);
}

const fg_backend fg_cpu_backend = {
    .name = "cpu",
    .count = count_devices,
    .info = device_info,
    .open = open_device,
    .plan = plan_model,
    .reserve = reserve,
    .load = load,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .submit = submit,
    .wait = wait_for,
    .explain = explain,
    .close = close_device,
};
