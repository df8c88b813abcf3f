/* The CPU as a device. `submit` only notes a batch; `wait` computes it on the device's threads. */
#include "backend/cpu/plan.h"
#include "base/allocate.h"
#include "base/clock.h"

#include <stdio.h>
#include <string.h>

struct fg_device {
    fg_cpu_plan plan;
    fg_span *spans; /* one for each layer */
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
    return FG_ALLOCATE(*device, 1, "the CPU's device", error);
}

static fg_status plan_model(fg_device *device, const fg_model *model, const fg_device_options *options,
                            fg_batch_limits *limits, fg_error *error) {
    FG_TRY(FG_ALLOCATE(device->spans, fg_model_layer_count(model), "the times of the layers", error));
    return fg_cpu_plan_create(&device->plan, model, options, limits, error);
}

static fg_status reserve(fg_device *device, size_t batch, fg_error *error) {
    return fg_cpu_plan_reserve(&device->plan, batch, error);
}

static fg_status load(fg_device *device, const fg_device *peer, fg_error *error) {
    (void)peer; /* packing is a copy already, and as quick as copying the peer's */
    return fg_cpu_plan_pack(&device->plan, error);
}

static fg_status allocate(fg_device *device, size_t bytes, void **memory, fg_error *error) {
    (void)device;
    *memory = fg_allocate(bytes, 1, "images", error);
    return *memory ? FG_OK : FG_FAILURE;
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

/* Threads are in different layers at any moment, so each layer in turn gets its share of the time: that of
 * one invocation of its network. */
static void share_out_time(const fg_cpu_plan *plan, fg_span whole, fg_span *layers) {
    const fg_model *model = plan->model;
    double total = 0, elapsed = 0;
    for (int network = 0; network < model->network_count; network++) {
        int first_step = plan->first_steps[network] + fg_network_first_layer(&model->networks[network]);
        int first_layer = fg_model_first_layer_of(model, network);
        int runs = fg_invocations_of(&model->invocations, network);
        for (int step = plan->first_steps[network]; step < plan->first_steps[network + 1]; step++) {
            for (int i = 0; i < plan->worker_count; i++) {
                total += plan->workers[i].seconds[step];
                elapsed += plan->workers[i].seconds[step] / runs;
            }
            layers[first_layer + FG_MAX(step - first_step, 0)].end = elapsed;
        }
    }
    for (int i = 0, count = fg_model_layer_count(model); i < count; i++)
        layers[i] = (fg_span){i ? layers[i - 1].end : whole.begin,
                              whole.begin + (whole.end - whole.begin) * layers[i].end / FG_MAX(total, 1e-12)};
}

static fg_status wait_for(fg_device *device, int lane, fg_batch_times *times, fg_error *error) {
    const fg_cpu_plan *plan = &device->plan;
    const fg_batch *batch = &device->lanes[lane].batch;
    for (int i = 0; i < plan->worker_count; i++)
        memset(plan->workers[i].seconds, 0, (size_t)plan->step_count * sizeof(double));
    double begin = fg_clock_seconds();
    FG_TRY(fg_cpu_plan_run(plan, batch, device->lanes[lane].images, error));
    if (times && plan->options.timed) {
        share_out_time(plan, (fg_span){begin, fg_clock_seconds()}, device->spans);
        *times = (fg_batch_times){.layers = device->spans};
    }
    return FG_OK;
}

static void explain(const fg_device *device, int layer, fg_kernel_choice *choice) {
    int node = 0, network = fg_model_find_layer(device->plan.model, layer, &node);
    fg_cpu_step_explain(&device->plan.steps[device->plan.first_steps[network] + node], choice);
}

static void close_device(fg_device *device) {
    if (!device)
        return;
    fg_cpu_plan_free(&device->plan);
    free(device->spans);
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
