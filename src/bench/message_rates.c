/* Runs the real gather on devices that finish every batch at once, beside the plainest MPI that could do.
 * Both rates are medians of rounds that take turns. */
#include "bench/message_rates.h"
#include "base/clock.h"
#include "base/median.h"
#include "cluster/cluster.h"
#include "cluster/gather.h"

#include <string.h>

enum {
    ROUNDS = 5,
    WARMING_BYTES = 256 << 20,
};

static fg_status submit_nothing(fg_device *device, int lane, const fg_batch *batch, void *images,
                                fg_error *error) {
    (void)device, (void)lane, (void)batch, (void)images, (void)error;
    return FG_OK;
}

static fg_status wait_for_nothing(fg_device *device, int lane, fg_batch_times *times, fg_error *error) {
    (void)device, (void)lane, (void)times, (void)error;
    return FG_OK;
}

static fg_status fill_nothing(void *context, fg_slot *slot, fg_error *error) {
    (void)context, (void)error;
    slot->batch.first = slot->position;
    return FG_OK;
}

typedef struct {
    fg_engine *engine; /* on rank 0 it has no devices */
    fg_gather *gather;
    size_t batch, chunk_bytes;
    uint64_t chunks; /* of a round */
} session;

static fg_status time_gather(const session *run, double *seconds, fg_error *error) {
    fg_workload work = {.count = run->chunks * run->batch, .fill = fill_nothing};
    fg_pipeline_result result;
    double begin = fg_clock_seconds();
    fg_status status = fg_gather_run(run->gather, run->engine, &work, &result, error);
    *seconds = fg_clock_seconds() - begin;
    return fg_cluster_agree(status, error);
}

static double time_bare(const session *run) {
    return fg_gather_time_bare_mpi(run->gather, run->engine, run->chunks, run->chunk_bytes);
}

/* Pages that were never written are all one page of zeros, which would be read from the cache. */
static void write_buffers(const session *run) {
    const fg_device_queue *queue = fg_engine_queue(run->engine, 0);
    for (int i = 0; i < queue->capacity.slot_count; i++)
        memset(queue->slots[i].images, i + 1, run->chunk_bytes);
}

static fg_status reserve(session *run, const fg_device_list *devices, const fg_model *model,
                         const fg_device_options *options, fg_error *error) {
    fg_engine_settings settings = {.device = *options, .sends_messages = true};
    FG_TRY(fg_engine_open(devices, NULL, &run->engine, error));
    return fg_engine_reserve(run->engine, model, &settings, error);
}

static void agree_on_chunks(session *run) {
    fg_capacity *own = fg_cluster_rank() == 0 ? NULL : &fg_engine_queue(run->engine, 0)->capacity;
    run->batch = (size_t)fg_cluster_min(own ? (int64_t)own->batch : INT64_MAX);
    if (own)
        own->batch = run->batch;
    run->chunk_bytes = run->batch * fg_engine_image_bytes(run->engine);
    run->chunks = FG_MAX(2 * (uint64_t)fg_cluster_size(), FG_MIN(1000, WARMING_BYTES / run->chunk_bytes));
}

static double median_rate(const session *run, double seconds[ROUNDS]) {
    return (double)run->chunks * (double)run->chunk_bytes / fg_median(seconds, ROUNDS);
}

static fg_status measure(session *run, const fg_gather_bench *bench, fg_memory memory, fg_message_rate *rate,
                         fg_error *error) {
    agree_on_chunks(run);
    fg_gather_settings settings = {.row_size = bench->model->row_size};
    FG_TRY(fg_gather_open(run->engine, &settings, &run->gather, error));
    if (fg_cluster_rank() != 0 && memory != FG_MEMORY_DEVICE)
        write_buffers(run);
    /* The first gather also makes each sender's GPU current, which the bare sends rely on. */
    double warming_seconds = 0;
    FG_TRY(time_gather(run, &warming_seconds, error));
    run->chunks =
        FG_MAX(run->chunks, (uint64_t)((double)run->chunks * bench->seconds / ROUNDS / warming_seconds));
    fg_cluster_broadcast(&run->chunks, sizeof run->chunks);
    double gathered[ROUNDS];
    double bare[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        bare[round] = time_bare(run);
        FG_TRY(time_gather(run, &gathered[round], error));
    }
    *rate = (fg_message_rate){run->chunk_bytes, median_rate(run, gathered), median_rate(run, bare)};
    return FG_OK;
}

static fg_status measure_kind(const fg_gather_bench *bench, fg_mpi_buffers kind, fg_message_rate *rate,
                              fg_error *error) {
    fg_device_options options =
        fg_device_options_for(bench->settings, bench->resources, bench->model, bench->dtype);
    if (kind == FG_MPI_BUFFERS_DEVICE)
        options.memory = FG_MEMORY_DEVICE;
    fg_device_id real = bench->resources->devices.ids[0];
    fg_backend idle = *real.backend;
    idle.submit = submit_nothing;
    idle.wait = wait_for_nothing;
    fg_device_list devices = {.count = fg_cluster_rank() != 0, .ids = {{&idle, real.ordinal, real.host}}};
    session run = {0};
    fg_status status = fg_cluster_agree(reserve(&run, &devices, bench->model, &options, error), error);
    if (status == FG_OK)
        status = measure(&run, bench, options.memory, rate, error);
    fg_engine_close(run.engine);
    fg_gather_close(run.gather);
    return status;
}

fg_status fg_bench_messages(const fg_gather_bench *bench, fg_message_rates *rates, fg_error *error) {
    *rates = (fg_message_rates){0};
    FG_TRY(fg_cluster_agree(fg_check_mpi_buffers(bench->settings, error), error));
    if (fg_cluster_size() == 1)
        return FG_OK;
    bool all_aware = fg_cluster_min(fg_cluster_is_cuda_aware());
    rates->count = all_aware && bench->resources->job_gpus == bench->resources->job_devices ? 2 : 1;
    for (int kind = 0; kind < rates->count; kind++)
        FG_TRY(measure_kind(bench, (fg_mpi_buffers)kind, &rates->rates[kind], error));
    return FG_OK;
}
