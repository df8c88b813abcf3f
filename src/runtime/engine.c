/* Opens, sizes and loads the devices of one process, all at once. */
#include "runtime/engine.h"
#include "base/allocate.h"
#include "base/selection.h"
#include "base/threads.h"
#include "runtime/affinity.h"
#include "runtime/batch_size.h"
#include "runtime/buffers.h"

#include <omp.h>
#include <stdio.h>
#include <string.h>

enum {
    SPARE_SLOTS = 3, /* besides the lanes: one queued, one being written, and one to be written next */
};

struct fg_engine {
    const fg_model *model;
    fg_engine_settings settings;
    size_t image_bytes;
    fg_semaphore finished;
    bool peers_are_due;
    int count;
    fg_worker workers[];
};

/* The thread is bound before the device allocates anything. */
static fg_status bind_thread(fg_worker *worker, fg_error *error) {
    const fg_host_calls *host = worker->id.host;
    if (!host)
        return FG_OK;
    char address[FG_PCI_ADDRESS_BYTES];
    char folder[2 * FG_PCI_ADDRESS_BYTES];
    FG_TRY(host->pci_address(worker->id.ordinal, address, error));
    snprintf(folder, sizeof folder, "/sys/bus/pci/devices/%s", address);
    /* The threads of GPUs spin while they wait, so they must not be crowded onto too few cores. */
    worker->local_cores = fg_bind_near_device(folder, worker->engine->count);
    return FG_OK;
}

static fg_status open_device(fg_worker *worker, fg_error *error) {
    FG_TRY(bind_thread(worker, error));
    fg_timer timer = fg_timer_start(worker->trace, worker->row, "open");
    fg_status status = worker->id.backend->open(worker->id.ordinal, &worker->device, error);
    fg_timer_stop(timer, 0, 0);
    return status;
}

static fg_status start_team(fg_worker *worker, fg_error *error) {
    return fg_thread_start_team(worker->engine->settings.device.threads, error);
}

static bool delivers_to_host(const fg_engine_settings *settings) {
    return settings->device.memory == FG_MEMORY_PINNED || settings->device.memory == FG_MEMORY_PAGEABLE;
}

static size_t chunk_bytes(const fg_worker *worker, size_t count) {
    return worker->encoder_backend ? fg_encoded_batch_capacity(fg_model_image(worker->model), count)
                                   : count * worker->image_bytes;
}

static fg_capacity choose_capacity(const fg_worker *worker, const fg_batch_limits *limits) {
    const fg_engine_settings *settings = &worker->engine->settings;
    size_t input_bytes = (size_t)worker->model->row_size * sizeof(float) + sizeof(fg_range);
    fg_batch_demand demand = {
        .requested = settings->device.batch,
        .device_images = FG_CEIL_DIV(settings->image_count, (uint64_t)settings->job_devices),
        .slot_count = worker->lanes + SPARE_SLOTS,
        .buffer_bytes = settings->lends_no_buffers ? 0 : chunk_bytes(worker, 1),
        .pinned = fg_has_driver(worker->id),
        .message_bytes = settings->sends_messages ? FG_MAX(chunk_bytes(worker, 1), input_bytes) : 0,
        .has_peers = settings->job_devices > 1};
    size_t batch = fg_batch_size(limits, &demand);
    uint64_t slots = settings->defers_delivery ? FG_MAX_SLOTS : (uint64_t)demand.slot_count;
    if (settings->image_count > 0)
        slots = FG_MIN(slots, FG_CEIL_DIV(settings->image_count, batch));
    return (fg_capacity){.batch = batch,
                         .lanes = worker->lanes,
                         .slot_count = (int)slots,
                         .slot_bytes = FG_ROUND_UP(chunk_bytes(worker, batch), FG_PAGE_BYTES)};
}

static fg_status allocate_features(fg_worker *worker, size_t batch, fg_error *error) {
    const fg_model *model = worker->model;
    worker->features = worker->engine->settings.features;
    for (int lane = 0; worker->features.take && model->features && lane < worker->lanes; lane++)
        FG_TRY(FG_ALLOCATE(worker->lane_features[lane], batch * model->variable_sizes[model->features],
                           "a batch's features", error));
    return FG_OK;
}

static fg_status reserve_device(fg_worker *worker, fg_error *error) {
    const fg_engine_settings *settings = &worker->engine->settings;
    const fg_backend *backend = worker->id.backend;
    fg_device_options options = settings->device;
    options.progress = &worker->queue.progress;
    if (settings->encoding && delivers_to_host(settings))
        worker->encoder_backend = fg_encoder_for(backend);
    if (worker->encoder_backend) {
        options.memory = FG_MEMORY_DEVICE;
        options.sleeps = true;
    }
    worker->model = worker->engine->model;
    worker->image_bytes = worker->engine->image_bytes;
    worker->timed = options.timed;

    fg_batch_limits limits;
    FG_TRY(backend->plan(worker->device, worker->model, &options, &limits, error));
    worker->lanes = limits.lanes;
    fg_capacity capacity = choose_capacity(worker, &limits);
    FG_TRY(backend->reserve(worker->device, capacity.batch, error));
    if (settings->encoding && worker->encoder_backend) {
        fg_encoder_options encoder = {*settings->encoding, fg_model_image(worker->model), capacity.batch,
                                      options.threads};
        FG_TRY(worker->encoder_backend->open(worker->id.ordinal, &encoder, &worker->encoder, error));
    }
    FG_TRY(allocate_features(worker, capacity.batch, error));
    FG_TRY(fg_queue_create(&worker->queue, capacity, worker->model->row_size, error));
    /* The course's timer would include the page faults of the first latents, before the device has any work.
     */
    if (settings->defers_delivery)
        memset(worker->queue.slots->rows.latents, 0,
               capacity.batch * (size_t)worker->model->row_size * sizeof(float));
    return FG_OK;
}

static fg_status close_device(fg_worker *worker, fg_error *error) {
    (void)error;
    fg_buffers_release(worker);
    if (worker->encoder)
        worker->encoder_backend->close(worker->encoder);
    worker->id.backend->close(worker->device);
    for (int lane = 0; lane < FG_LANES; lane++)
        free(worker->lane_features[lane]);
    fg_queue_free(&worker->queue);
    return FG_OK;
}

static fg_worker *first_of_backend(const fg_worker *worker) {
    fg_worker *first = worker->engine->workers;
    while (first->id.backend != worker->id.backend)
        first++;
    return first;
}

static fg_status load_device(fg_worker *worker, fg_error *error) {
    const fg_worker *first = first_of_backend(worker);
    fg_timer timer = fg_timer_start(worker->trace, worker->row, first == worker ? "load" : "load from peer");
    fg_status status =
        worker->id.backend->load(worker->device, first == worker ? NULL : first->device, error);
    fg_timer_stop(timer, 0, 0);
    return status;
}

static fg_status await_all(fg_engine *engine, fg_error *error) {
    fg_status status = FG_OK;
    for (fg_worker *worker = engine->workers; worker < engine->workers + engine->count; worker++) {
        fg_worker_await(worker, engine->settings.while_waiting);
        if (status == FG_OK && worker->status != FG_OK) {
            status = worker->status;
            *error = worker->error;
        }
        worker->status = worker->queue.status = FG_OK;
        worker->queue.progress.cancelled = false;
    }
    return status;
}

fg_status fg_engine_open(const fg_device_list *devices, fg_trace *trace, fg_engine **opened,
                         fg_error *error) {
    fg_engine *engine =
        fg_allocate(1, sizeof *engine + (size_t)devices->count * sizeof(fg_worker), "the engine", error);
    *opened = NULL;
    if (!engine)
        return FG_FAILURE;
    fg_semaphore_init(&engine->finished);
    for (; engine->count < devices->count; engine->count++) {
        fg_worker *worker = &engine->workers[engine->count];
        worker->engine = engine;
        worker->id = devices->ids[engine->count];
        worker->trace = trace;
        worker->finished = &engine->finished;
        snprintf(worker->row, sizeof worker->row, "device %d", (uint8_t)engine->count);
        if (fg_worker_start(worker, error) != FG_OK) {
            fg_engine_close(engine);
            return FG_FAILURE;
        }
    }
    for (int i = 0; i < engine->count; i++)
        fg_worker_begin(&engine->workers[i], open_device);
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
    FG_TRY(await_all(engine, error));
    for (int i = 0; i < engine->count; i++) {
        if (fg_is_cpu(engine->workers[i].id))
            fg_worker_begin(&engine->workers[i], start_team);
        FG_TRY(await_all(engine, error));
    }
    for (int i = 0; i < engine->count; i++)
        fg_worker_begin(&engine->workers[i], reserve_device);
    return await_all(engine, error);
}

size_t fg_engine_shareable_bytes(const fg_engine *engine) {
    size_t bytes = 0;
    for (int i = 0; delivers_to_host(&engine->settings) && i < engine->count; i++)
        bytes += fg_capacity_bytes(engine->workers[i].queue.capacity);
    return bytes;
}

fg_status fg_engine_allocate_buffers(fg_engine *engine, void *shared, fg_error *error) {
    size_t offset = 0;
    for (fg_worker *worker = engine->workers; worker < engine->workers + engine->count; worker++) {
        worker->shared_buffers = shared ? (char *)shared + offset : NULL;
        offset += fg_capacity_bytes(worker->queue.capacity);
        fg_worker_begin(worker, fg_buffers_allocate);
    }
    return await_all(engine, error);
}

static void begin_loading(fg_engine *engine, bool firsts) {
    for (fg_worker *worker = engine->workers; worker < engine->workers + engine->count; worker++)
        if ((first_of_backend(worker) == worker) == firsts)
            fg_worker_begin(worker, load_device);
    engine->peers_are_due = firsts;
}

void fg_engine_begin_load(fg_engine *engine) {
    begin_loading(engine, true);
}

void fg_engine_cancel(fg_engine *engine) {
    for (int i = 0; i < engine->count; i++)
        engine->workers[i].queue.progress.cancelled = true;
}

fg_status fg_engine_await(fg_engine *engine, fg_error *error) {
    FG_TRY(await_all(engine, error));
    if (engine->peers_are_due)
        begin_loading(engine, false);
    return await_all(engine, error);
}

void fg_engine_close(fg_engine *engine) {
    /* Last to first, since later devices may share the weights of earlier ones. */
    for (int i = engine ? engine->count : 0; i-- > 0;)
        fg_worker_stop(&engine->workers[i], close_device);
    free(engine);
}

int fg_engine_device_count(const fg_engine *engine) {
    return engine->count;
}

fg_device_id fg_engine_device(const fg_engine *engine, int device) {
    return engine->workers[device].id;
}

fg_device_queue *fg_engine_queue(fg_engine *engine, int device) {
    return &engine->workers[device].queue;
}

bool fg_engine_defers_delivery(const fg_engine *engine) {
    return engine->settings.defers_delivery;
}

size_t fg_engine_image_bytes(const fg_engine *engine) {
    return engine->image_bytes;
}

void fg_engine_explain(const fg_engine *engine, int device, int layer, fg_kernel_choice *choice) {
    const fg_worker *worker = &engine->workers[device];
    worker->id.backend->explain(worker->device, layer, choice);
}

bool fg_engine_is_shared(const fg_engine *engine, int device) {
    return engine->workers[device].shared_buffers != NULL;
}

int fg_engine_local_cores(const fg_engine *engine, int device) {
    return engine->workers[device].local_cores;
}

fg_semaphore *fg_engine_finished(fg_engine *engine) {
    return &engine->finished;
}
