/* Runs the real gather on devices that finish every batch at once, beside the plainest MPI that could do. */
#include "cluster/gather_rate.h"
#include "base/clock.h"
#include "base/median.h"
#include "cluster/orders.h"

#include <stdlib.h>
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
} test_bed;

static fg_status time_gather(const test_bed *bed, double *seconds, fg_error *error) {
    fg_workload job = {.count = bed->chunks * bed->batch, .fill = fill_nothing};
    fg_pipeline_result result;
    FG_MPI(MPI_Barrier(MPI_COMM_WORLD));
    double begin = fg_clock_seconds();
    fg_status status = fg_gather_run(bed->gather, bed->engine, &job, &result, error);
    *seconds = fg_clock_seconds() - begin;
    return fg_cluster_agree(status, error);
}

static double time_bare(const test_bed *bed) {
    uint64_t senders = (uint64_t)fg_cluster_size() - 1;
    FG_MPI(MPI_Barrier(MPI_COMM_WORLD));
    double begin = fg_clock_seconds();
    for (uint64_t turn = 0; turn < bed->chunks; turn++) {
        int sender = 1 + (int)(turn % senders);
        if (fg_cluster_rank() == 0)
            FG_MPI(MPI_Recv(fg_gather_buffer(bed->gather, turn), (int)bed->chunk_bytes, MPI_BYTE, sender,
                            FG_TAG_IMAGES, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
        else if (fg_cluster_rank() == sender)
            FG_MPI(MPI_Send(fg_station_slot(fg_engine_station(bed->engine, 0), turn / senders)->images,
                            (int)bed->chunk_bytes, MPI_BYTE, 0, FG_TAG_IMAGES, MPI_COMM_WORLD));
    }
    return fg_clock_seconds() - begin;
}

/* Pages that were never written are all one page of zeros, which would be read from the cache. */
static void write_buffers(const test_bed *bed, fg_memory memory) {
    const fg_station *station = fg_engine_station(bed->engine, 0);
    for (int i = 0; memory != FG_MEMORY_DEVICE && i < station->capacity.slot_count; i++)
        memset(station->slots[i].images, i + 1, station->capacity.batch * fg_engine_image_bytes(bed->engine));
}

static fg_status reserve(test_bed *bed, const fg_device_list *devices, const fg_model *model,
                         const fg_device_options *options, fg_error *error) {
    fg_engine_settings settings = {.device = *options,
                                   .largest_batch = fg_cluster_largest_batch(model, options->pixels.dtype)};
    FG_TRY(fg_engine_open(devices, NULL, &bed->engine, error));
    FG_TRY(fg_engine_reserve(bed->engine, model, &settings, error));
    if (devices->count > 0)
        write_buffers(bed, options->memory);
    return FG_OK;
}

static void agree_on_chunks(test_bed *bed) {
    uint64_t batch = fg_cluster_rank() == 0 ? INT32_MAX : fg_engine_station(bed->engine, 0)->capacity.batch;
    FG_MPI(MPI_Allreduce(MPI_IN_PLACE, &batch, 1, MPI_UINT64_T, MPI_MIN, MPI_COMM_WORLD));
    if (fg_cluster_rank() != 0)
        fg_engine_station(bed->engine, 0)->capacity.batch = batch;
    bed->batch = batch;
    bed->chunk_bytes = batch * fg_engine_image_bytes(bed->engine);
    bed->chunks = FG_MAX(2 * (uint64_t)fg_cluster_size(), FG_MIN(1000, WARMING_BYTES / bed->chunk_bytes));
}

static double median_rate(const test_bed *bed, double seconds[ROUNDS]) {
    return (double)bed->chunks * (double)bed->chunk_bytes / fg_median(seconds, ROUNDS);
}

static fg_status measure(test_bed *bed, const fg_model *model, double seconds, fg_gather_rate *rate,
                         fg_error *error) {
    agree_on_chunks(bed);
    FG_TRY(fg_gather_open(bed->engine, model, true, NULL, &bed->gather, error));
    bed->chunks = FG_MAX(bed->chunks, (uint64_t)((double)bed->chunks * seconds / ROUNDS / time_bare(bed)));
    fg_cluster_broadcast(&bed->chunks, sizeof bed->chunks);
    double gathered[ROUNDS];
    double bare[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        FG_TRY(time_gather(bed, &gathered[round], error));
        bare[round] = time_bare(bed);
    }
    *rate = (fg_gather_rate){bed->chunk_bytes, median_rate(bed, gathered), median_rate(bed, bare)};
    return FG_OK;
}

fg_status fg_gather_measure(fg_device_id device, const fg_model *model, const fg_device_options *options,
                            double seconds, fg_gather_rate *rate, fg_error *error) {
    fg_backend idle = *device.backend;
    idle.submit = submit_nothing;
    idle.wait = wait_for_nothing;
    fg_device_list devices = {.count = fg_cluster_rank() != 0, .ids = {{&idle, device.ordinal}}};
    test_bed bed = {0};
    fg_status status = fg_cluster_agree(reserve(&bed, &devices, model, options, error), error);
    if (status == FG_OK)
        status = measure(&bed, model, seconds, rate, error);
    fg_gather_close(bed.gather);
    fg_engine_close(bed.engine);
    return status;
}
