/* Times one long job on simulated GPUs, in equal parts. Its writer only checks that each chunk is the right
 * one. */
#include "base/clock.h"
#include "base/median.h"
#include "bench/gather.h"
#include "bench/simulated_gpu.h"
#include "cluster/cluster.h"
#include "cluster/gather.h"

#include <inttypes.h>

enum {
    PARTS = 5,               /* after one more, in which the pipeline fills */
    MIN_ROUNDS_PER_PART = 4, /* of a chunk from every GPU */
};

typedef struct {
    fg_engine *engine;
    fg_gather *gather;
    uint64_t part_images;
    int ended_parts;
    struct {
        double seconds;
        uint64_t images;
    } ends[PARTS + 1];
} session;

static fg_status fill(void *context, fg_slot *slot, fg_error *error) {
    (void)context, (void)error;
    slot->batch.first = slot->position;
    return FG_OK;
}

static fg_status deliver(void *context, const fg_slot *slot, bool deferred_release, fg_error *error) {
    (void)deferred_release;
    session *run = context;
    if (*(const uint8_t *)slot->images != fg_simulated_mark(slot->position))
        return FG_FAIL(error, FG_FAILURE, "the chunk at image %" PRIu64 " holds another's images",
                       slot->position);
    uint64_t images = slot->position + slot->batch.count;
    if (run->ended_parts <= PARTS && images >= (uint64_t)(run->ended_parts + 1) * run->part_images) {
        run->ends[run->ended_parts].seconds = fg_clock_seconds();
        run->ends[run->ended_parts++].images = images;
    }
    return FG_OK;
}

static fg_bench_rate rate_of(const session *run) {
    double rates[PARTS];
    for (int i = 0; i < PARTS; i++)
        rates[i] = (double)(run->ends[i + 1].images - run->ends[i].images) /
                   (run->ends[i + 1].seconds - run->ends[i].seconds);
    double median = fg_median(rates, PARTS);
    return (fg_bench_rate){median, rates[0], rates[PARTS - 1]};
}

static fg_status reserve(session *run, const fg_gather_bench *bench, const fg_device_list *devices,
                         fg_error *error) {
    fg_engine_settings settings = {
        .device = fg_device_options_for(bench->settings, bench->resources, bench->model, bench->dtype),
        .image_count = FG_MAX_IMAGES, /* for the batches of a long job */
        .job_devices = devices->count * fg_cluster_size(),
        .sends_messages = fg_cluster_size() > 1};
    FG_TRY(fg_engine_open(devices, NULL, &run->engine, error));
    return fg_engine_reserve(run->engine, bench->model, &settings, error);
}

static fg_status simulate(session *run, const fg_gather_bench *bench, double total_rate,
                          fg_simulation *result, fg_error *error) {
    fg_gather_settings settings = {.row_size = bench->model->row_size,
                                   .may_share = !bench->settings->no_shared_memory};
    FG_TRY(fg_gather_open(run->engine, &settings, &run->gather, error));
    double shared = fg_engine_is_shared(run->engine, 0) ? fg_engine_device_count(run->engine) : 0;
    fg_cluster_sum(&shared, 1);
    result->shared_gpus = (int)shared;
    result->batch = fg_engine_queue(run->engine, 0)->capacity.batch;

    double wanted = FG_MIN(total_rate * bench->seconds / PARTS, (double)FG_MAX_IMAGES / (PARTS + 1));
    run->part_images = FG_MAX((uint64_t)wanted, MIN_ROUNDS_PER_PART * result->batch * (uint64_t)result->gpus);
    fg_workload work = {
        .context = run, .count = (PARTS + 1) * run->part_images, .fill = fill, .deliver = deliver};
    fg_pipeline_result ran;
    FG_TRY(fg_cluster_agree(fg_gather_run(run->gather, run->engine, &work, &ran, error), error));
    if (fg_cluster_rank() == 0) {
        result->gathered = rate_of(run);
        result->share = result->gathered.median / total_rate;
    }
    return FG_OK;
}

fg_status fg_bench_simulate(const fg_gather_bench *bench, double images_per_second, int gpus,
                            fg_simulation *result, fg_error *error) {
    fg_device_list devices = {.count = gpus};
    for (int i = 0; i < gpus; i++)
        devices.ids[i] = (fg_device_id){fg_simulated_gpu(images_per_second), i, NULL};
    *result = (fg_simulation){.gpus = gpus * fg_cluster_size()};
    session run = {0};
    fg_status status = fg_cluster_agree(reserve(&run, bench, &devices, error), error);
    if (status == FG_OK)
        status = simulate(&run, bench, images_per_second * result->gpus, result, error);
    fg_engine_close(run.engine);
    fg_gather_close(run.gather);
    return status;
}
