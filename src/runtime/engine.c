/* Opens, sizes and loads the devices of one process, all at once. */
#include "runtime/engine.h"
#include "runtime/worker.h"

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    PAGE_BYTES = 4096,
    MAX_RING_BYTES = 1200 << 20, /* leaves room for rank 0's other buffers within 2 GiB for each GPU */
    SPARE_SLOTS = 3,             /* besides the lanes: one queued, one being written, one next for that */
    SMALLEST_BATCH = 256,
    /* Pinning a GPU's ring takes as long as filling it some 25 times. A small ring starts sooner, and has its
     * full size already in a job of some 10,000 images. */
    MOST_JOB_BATCH = 2048,
};

struct fg_engine {
    const fg_model *model;
    fg_engine_settings settings;
    size_t image_bytes;
    fg_bell bell;
    bool twins_are_due;
    int count;
    fg_worker workers[];
};

fg_capacity fg_engine_capacity(const fg_engine_settings *settings, size_t batch, int lanes,
                               size_t image_bytes) {
    uint64_t images = settings->image_count;
    uint64_t slots = (uint64_t)lanes + SPARE_SLOTS;
    uint64_t share = FG_CEIL_DIV(images, (uint64_t)settings->job_devices);
    if (settings->device.batch == 0 && !settings->lends_no_buffers)
        batch = FG_MIN(batch, FG_MAX(1, MAX_RING_BYTES / slots / image_bytes));
    if (settings->device.batch == 0 && images > 0 && lanes > 1)
        batch = FG_MIN(batch, MOST_JOB_BATCH);
    /* A short job still goes through every slot, so that its stages overlap. */
    if (settings->device.batch == 0 && images > 0)
        batch = FG_MIN(batch, FG_ROUND_UP(FG_CEIL_DIV(share, slots), SMALLEST_BATCH));
    if (settings->largest_batch > 0)
        batch = FG_MIN(batch, settings->largest_batch);
    if (images > 0) {
        batch = FG_MIN(batch, share);
        uint64_t chunks = FG_CEIL_DIV(images, batch);
        slots = FG_MIN(chunks, settings->holds_all ? FG_MAX_SLOTS : slots);
    }
    return (fg_capacity){.batch = batch, .depth = lanes + 1, .slot_count = (int)slots};
}

static fg_status open_device(fg_worker *worker, fg_error *error) {
    fg_timer timer = fg_timer_start(worker->trace, worker->row, "open");
    fg_status status = worker->id.backend->open(worker->id.ordinal, &worker->device, error);
    fg_timer_stop(timer, 0, 0);
    return status;
}

static fg_status allocate_ring(fg_worker *worker, fg_error *error) {
    fg_capacity capacity = worker->station.capacity;
    size_t slot_bytes = FG_ROUND_UP(capacity.batch * worker->engine->image_bytes, PAGE_BYTES);
    FG_TRY(worker->id.backend->allocate(worker->device, slot_bytes * (size_t)capacity.slot_count,
                                        &worker->images, error));
    for (int i = 0; i < capacity.slot_count; i++)
        worker->station.slots[i].images = (char *)worker->images + (size_t)i * slot_bytes;
    return FG_OK;
}

static fg_status reserve_device(fg_worker *worker, fg_error *error) {
    const fg_engine *engine = worker->engine;
    const fg_engine_settings *settings = &engine->settings;
    size_t batch = 0;
    worker->model = engine->model;
    worker->timed = settings->device.timed;
    worker->lanes = fg_is_cpu(worker->id) ? 1 : FG_LANES; /* a CPU has no copies to overlap */
    fg_batch_limits limits;
    FG_TRY(worker->id.backend->plan(worker->device, engine->model, &settings->device, &limits, error));
    batch = FG_MIN(settings->device.batch ? settings->device.batch : limits.fastest, limits.largest);
    fg_capacity capacity = fg_engine_capacity(settings, batch, worker->lanes, engine->image_bytes);
    FG_TRY(worker->id.backend->reserve(worker->device, capacity.batch, error));
    FG_TRY(fg_station_create(&worker->station, capacity, engine->model->row_size, error));
    return settings->lends_no_buffers ? FG_OK : allocate_ring(worker, error);
}

static fg_worker *first_of_backend(const fg_worker *worker) {
    fg_worker *first = worker->engine->workers;
    while (first->id.backend != worker->id.backend)
        first++;
    return first;
}

static fg_status load_device(fg_worker *worker, fg_error *error) {
    const fg_worker *first = first_of_backend(worker);
    fg_timer timer = fg_timer_start(worker->trace, worker->row, first == worker ? "load" : "load from twin");
    fg_status status =
        worker->id.backend->load(worker->device, first == worker ? NULL : first->device, error);
    fg_timer_stop(timer, 0, 0);
    return status;
}

static fg_status await_all(fg_engine *engine, fg_error *error) {
    fg_status status = FG_OK;
    for (fg_worker *worker = engine->workers; worker < engine->workers + engine->count; worker++) {
        fg_worker_await(worker);
        if (status == FG_OK && worker->status != FG_OK) {
            status = worker->status;
            *error = worker->error;
        }
        worker->status = FG_OK;
    }
    return status;
}

fg_status fg_engine_open(const fg_device_list *devices, fg_trace *trace, fg_engine **opened,
                         fg_error *error) {
    fg_engine *engine = calloc(1, sizeof *engine + (size_t)devices->count * sizeof(fg_worker));
    *opened = NULL;
    if (!engine)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the engine");
    fg_bell_init(&engine->bell);
    for (; engine->count < devices->count; engine->count++) {
        fg_worker *worker = &engine->workers[engine->count];
        worker->engine = engine;
        worker->id = devices->ids[engine->count];
        worker->trace = trace;
        worker->finished = &engine->bell;
        snprintf(worker->row, sizeof worker->row, "device %d", (uint8_t)engine->count);
        if (fg_worker_start(worker, error) != FG_OK) {
            fg_engine_close(engine);
            return FG_FAILURE;
        }
        fg_worker_begin(worker, open_device);
    }
    *opened = engine;
    return FG_OK;
}

static int threads_per_cpu_device(const fg_engine *engine, int threads) {
    int cpus = 0;
    for (int i = 0; i < engine->count; i++)
        cpus += fg_is_cpu(engine->workers[i].id);
    return FG_MAX(1, (threads > 0 ? threads : omp_get_max_threads()) / FG_MAX(1, cpus));
}

fg_status fg_engine_reserve(fg_engine *engine, const fg_model *model, const fg_engine_settings *settings,
                            fg_error *error) {
    engine->model = model;
    engine->settings = *settings;
    engine->settings.job_devices = FG_MAX(settings->job_devices, engine->count);
    engine->settings.device.threads = threads_per_cpu_device(engine, settings->device.threads);
    engine->image_bytes =
        fg_shape_size(fg_model_image(model)) * fg_dtype_bytes(settings->device.pixels.dtype);
    for (int i = 0; i < engine->count; i++)
        fg_worker_begin(&engine->workers[i], reserve_device);
    return await_all(engine, error);
}

static void begin_loading(fg_engine *engine, bool firsts) {
    for (fg_worker *worker = engine->workers; worker < engine->workers + engine->count; worker++)
        if ((first_of_backend(worker) == worker) == firsts)
            fg_worker_begin(worker, load_device);
    engine->twins_are_due = firsts;
}

void fg_engine_begin_load(fg_engine *engine) {
    begin_loading(engine, true);
}

fg_status fg_engine_await(fg_engine *engine, fg_error *error) {
    FG_TRY(await_all(engine, error));
    if (engine->twins_are_due)
        begin_loading(engine, false);
    return await_all(engine, error);
}

void fg_engine_close(fg_engine *engine) {
    /* Last to first, since later devices may share the weights of earlier ones. */
    for (int i = engine ? engine->count : 0; i-- > 0;)
        fg_worker_stop(&engine->workers[i]);
    free(engine);
}

int fg_engine_device_count(const fg_engine *engine) {
    return engine->count;
}

fg_station *fg_engine_station(fg_engine *engine, int device) {
    return &engine->workers[device].station;
}

size_t fg_engine_image_bytes(const fg_engine *engine) {
    return engine->image_bytes;
}

void fg_engine_explain(const fg_engine *engine, int device, int layer, fg_kernel_choice *choice) {
    const fg_worker *worker = &engine->workers[device];
    worker->id.backend->explain(worker->device, layer, choice);
}

fg_bell *fg_engine_bell(fg_engine *engine) {
    return &engine->bell;
}
