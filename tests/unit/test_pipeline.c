/* The engine and the pipeline on a stand-in for a GPU: it has lanes, writes a batch's images only when it is
 * waited for, and can be slow, short of memory or broken. Each image is its own index. */
#include "import/synthetic.h"
#include "runtime/batch_size.h"
#include "runtime/pipeline.h"
#include "runtime/scheduler.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define EXPECT(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

/* The stand-in's ordinals. */
enum {
    SOUND,
    SLOW,
    SHORT_OF_MEMORY,
    FAILS_TO_OPEN,
    FAILS_TO_SUBMIT,
    FAILS_TO_FINISH,
    ENDLESS, /* it counts invocations until it is cancelled */
    FAILS_AT_ONCE,
};

enum {
    BATCH = 64,
    TROUBLE = 1000, /* the position from which things fail */
};

struct fg_device {
    int kind;
    size_t batch;
    bool loaded;
    fg_device_progress *progress;
    struct {
        fg_batch batch;
        float *images;
    } lanes[FG_LANES];
};

static atomic_int packings, busy_lanes, open_devices;

static fg_status open_device(int ordinal, fg_device **device, fg_error *error) {
    *device = ordinal == FAILS_TO_OPEN ? NULL : calloc(1, sizeof **device);
    if (!*device)
        return FG_FAIL(error, FG_FAILURE, "open");
    (*device)->kind = ordinal;
    open_devices++;
    return FG_OK;
}

static fg_status plan(fg_device *device, const fg_model *model, const fg_device_options *options,
                      fg_batch_limits *limits, fg_error *error) {
    (void)model, (void)error;
    device->progress = options->progress;
    *limits = (fg_batch_limits){BATCH, device->kind == SHORT_OF_MEMORY ? 5 : BATCH, 1, FG_LANES};
    return FG_OK;
}

static fg_status reserve(fg_device *device, size_t batch, fg_error *error) {
    (void)error;
    device->batch = batch;
    return FG_OK;
}

static fg_status load(fg_device *device, const fg_device *peer, fg_error *error) {
    (void)error;
    EXPECT(!peer || peer->loaded);
    packings += !peer;
    device->loaded = true;
    return FG_OK;
}

static fg_status submit(fg_device *device, int lane, const fg_batch *batch, void *images, fg_error *error) {
    EXPECT(device->loaded && !device->lanes[lane].images && batch->count >= 1 &&
           batch->count <= device->batch);
    if (device->kind == FAILS_AT_ONCE || (device->kind == FAILS_TO_SUBMIT && batch->first >= TROUBLE))
        return FG_FAIL(error, FG_FAILURE, "submit");
    device->lanes[lane].batch = *batch;
    device->lanes[lane].images = images;
    busy_lanes++;
    return FG_OK;
}

static fg_status wait_for(fg_device *device, int lane, fg_batch_times *times, fg_error *error) {
    (void)times;
    fg_batch batch = device->lanes[lane].batch;
    EXPECT(device->lanes[lane].images);
    usleep((useconds_t)batch.count * (device->kind == SLOW ? 1000 : 2));
    for (size_t i = 0; i < batch.count; i++)
        device->lanes[lane].images[i] = (float)(batch.first + i);
    device->lanes[lane].images = NULL;
    for (; device->kind == ENDLESS && !device->progress->cancelled; usleep(100))
        device->progress->invocations++;
    busy_lanes--;
    if (device->kind == ENDLESS)
        return FG_FAIL(error, FG_STOPPED, "cancelled");
    return device->kind == FAILS_TO_FINISH && batch.first >= TROUBLE ? FG_FAIL(error, FG_FAILURE, "wait")
                                                                     : FG_OK;
}

static void close_device(fg_device *device) {
    open_devices -= device != NULL;
    free(device);
}

typedef struct {
    int kinds[4], device_count;
    uint64_t count;
    bool defers_delivery;
    char fails_in; /* 'f'ill, 'd'eliver or 'w'atch */

    const fg_slot *unreleased;
    uint64_t delivered, late_releases, made[4];
    _Atomic uint64_t filled;
    fg_error error;
} trial;

static fg_status fill(void *context, fg_slot *slot, fg_error *error) {
    trial *test = context;
    slot->batch.first = slot->position;
    test->filled += slot->batch.count;
    return test->fails_in == 'f' && slot->position >= TROUBLE ? FG_FAIL(error, FG_BAD_INPUT, "fill") : FG_OK;
}

static void expect_images(const fg_slot *slot, uint64_t end) {
    EXPECT(slot->position + slot->batch.count == end);
    for (size_t i = 0; i < slot->batch.count; i++)
        EXPECT(((const float *)slot->images)[i] == (float)(slot->position + i));
}

/* Now and then it is slow, so that chunks queue up and a slot that was freed too soon is filled again. */
static fg_status deliver(void *context, const fg_slot *slot, bool deferred_release, fg_error *error) {
    trial *test = context;
    EXPECT(!test->defers_delivery || (test->filled == test->count && busy_lanes == 0));
    if (slot->position / BATCH % 4 >= 2)
        usleep(1000);
    if (test->unreleased)
        expect_images(test->unreleased, test->delivered);
    test->unreleased = NULL;
    test->delivered += slot->batch.count;
    expect_images(slot, test->delivered);
    if (test->fails_in == 'd' && slot->position >= TROUBLE)
        return FG_FAIL(error, FG_FAILURE, "deliver");
    test->unreleased = deferred_release ? slot : NULL;
    test->late_releases += deferred_release;
    return FG_OK;
}

static fg_status watch(void *context, fg_work_done done, fg_error *error) {
    const trial *test = context;
    return test->fails_in == 'w' && done.delivered + done.invocations >= TROUBLE
               ? FG_FAIL(error, FG_STOPPED, "watch")
               : FG_OK;
}

static fg_model model;

static fg_status run_on(fg_engine *engine, trial *test) {
    fg_engine_settings settings = {.device.pixels.dtype = FG_DTYPE_FLOAT32,
                                   .image_count = test->count,
                                   .defers_delivery = test->defers_delivery};
    fg_workload work = {test, test->count, .fill = fill, .deliver = deliver, .report = watch};
    fg_pipeline_result result;
    packings = 0;
    FG_TRY(fg_engine_reserve(engine, &model, &settings, &test->error));
    FG_TRY(fg_engine_allocate_buffers(engine, NULL, &test->error));
    fg_engine_begin_load(engine);
    FG_TRY(fg_engine_await(engine, &test->error));
    EXPECT(packings == 1);
    FG_TRY(fg_pipeline_run(engine, NULL, &work, &result, &test->error));
    EXPECT(result.delivered == test->count && test->delivered == test->count);
    for (int i = 0; i < test->device_count; i++)
        test->made[i] = fg_engine_queue(engine, i)->image_count;
    return FG_OK;
}

static fg_status run(trial *test) {
    const fg_backend backend = {.open = open_device,
                                .plan = plan,
                                .reserve = reserve,
                                .load = load,
                                .allocate = fg_cpu_backend.allocate,
                                .release = fg_cpu_backend.release,
                                .submit = submit,
                                .wait = wait_for,
                                .close = close_device};
    fg_device_list devices = {.count = test->device_count};
    for (int i = 0; i < devices.count; i++)
        devices.ids[i] = (fg_device_id){&backend, test->kinds[i], NULL};
    fg_engine *engine = NULL;
    EXPECT(fg_engine_open(&devices, NULL, &engine, &test->error) == FG_OK);
    fg_status status = run_on(engine, test);
    EXPECT(busy_lanes == 0 && !test->unreleased);
    fg_engine_close(engine);
    EXPECT(open_devices == 0);
    return status;
}

static void any_count_arrives_in_order(void) {
    const uint64_t counts[] = {1, 2, 3, 5, BATCH - 1, BATCH, BATCH + 1, 6 * BATCH + 1, 2999};
    for (size_t i = 0; i < FG_LENGTH(counts); i++)
        for (int devices = 1; devices <= 4; devices++) {
            EXPECT(run(&(trial){{SOUND, SOUND, SHORT_OF_MEMORY, SOUND}, devices, .count = counts[i]}) ==
                   FG_OK);
            EXPECT(run(&(trial){
                       {SOUND}, devices, .count = FG_MIN(counts[i], 200), .defers_delivery = true}) == FG_OK);
        }
}

static void queued_chunks_are_released_late(void) {
    trial test = {{SOUND}, 1, .count = 1300};
    for (int tries = 0; tries < 100 && test.late_releases == 0; tries++) {
        test.delivered = 0;
        EXPECT(run(&test) == FG_OK);
    }
    EXPECT(test.late_releases > 0);
}

static void work_follows_speed(void) {
    trial small = {{SOUND}, 3, .count = 3};
    EXPECT(run(&small) == FG_OK && small.made[0] == 1 && small.made[1] == 1 && small.made[2] == 1);

    /* The rule itself, on speeds that are given and not measured. */
    fg_device_queue fast = {.capacity = {1000, 3, 6, 0}, .images_per_second = 1e6, .submitted = 1};
    fg_device_queue other = {.capacity = {1000, 3, 6, 0}};
    const struct {
        double speed;
        size_t images;
    } sizes[] = {{0, 1000}, {1e6, 1000}, {0.6e6, 1000}, {1e5, 200}, {1, 1}};
    for (size_t i = 0; i < FG_LENGTH(sizes); i++) {
        size_t images = 0;
        other.images_per_second = sizes[i].speed;
        EXPECT(fg_schedule_chunk((fg_device_queue *[]){&fast, &other}, 2, &images) == &other);
        EXPECT(images == sizes[i].images);
    }

    trial uneven = {{SLOW, SOUND}, 2, .count = 5000};
    EXPECT(run(&uneven) == FG_OK && uneven.made[0] > 0 && uneven.made[0] < uneven.made[1]);
}

static void a_failure_ends_the_job(void) {
    const struct {
        int kind;
        char fails_in;
        fg_status status;
        char message;
    } failures[] = {{FAILS_TO_OPEN, 0, FG_FAILURE, 'o'},   {FAILS_TO_SUBMIT, 0, FG_FAILURE, 's'},
                    {FAILS_TO_FINISH, 0, FG_FAILURE, 'w'}, {SOUND, 'f', FG_BAD_INPUT, 'f'},
                    {SOUND, 'd', FG_FAILURE, 'd'},         {SOUND, 'w', FG_STOPPED, 'w'}};
    for (size_t i = 0; i < FG_LENGTH(failures); i++) {
        trial test = {
            {SOUND, failures[i].kind}, 2, .count = UINT64_C(1) << 40, .fails_in = failures[i].fails_in};
        EXPECT(run(&test) == failures[i].status && test.error.message[0] == failures[i].message);
        EXPECT(test.filled < TROUBLE + 100 * BATCH);
    }
}

static void a_failure_cancels_the_chunks_in_flight(void) {
    trial signalled = {{ENDLESS, ENDLESS}, 2, .count = 1000, .fails_in = 'w'};
    EXPECT(run(&signalled) == FG_STOPPED && signalled.error.message[0] == 'w');
    trial behind_a_long_chunk = {{ENDLESS, FAILS_AT_ONCE}, 2, .count = 1000};
    EXPECT(run(&behind_a_long_chunk) == FG_FAILURE && behind_a_long_chunk.error.message[0] == 's');
}

static void only_quick_chunks_wait_behind_others(void) {
    const struct {
        double speed;
        bool has_room;
    } cases[] = {{0, false}, {0.5, false}, {100, true}};
    for (size_t i = 0; i < FG_LENGTH(cases); i++) {
        fg_device_queue busy = {
            .capacity = {8, 1, 4, 0}, .images_per_second = cases[i].speed, .submitted = 1};
        size_t images = 0;
        EXPECT((fg_schedule_chunk((fg_device_queue *[]){&busy}, 1, &images) != NULL) == cases[i].has_room);
    }
}

static void batches_fit_the_job_and_the_device(void) {
    const fg_batch_limits gpu = {8192, 60000, 256, FG_LANES};
    const fg_batch_limits large_images = {4, 20, 1, FG_LANES};
    const fg_batch_limits slow = {20, 100, 1, 1};
    const size_t face = 12288;
    const size_t large = 3 << 20;
    const struct {
        fg_batch_limits limits;
        fg_batch_demand demand;
        size_t batch;
    } cases[] = {
        {gpu, {0}, 8192},
        {gpu, {.requested = 300}, 300},
        {gpu, {.requested = 1 << 24}, 60000},
        {gpu, {.slot_count = 6, .buffer_bytes = 4 * face}, 4096},
        {gpu, {0, 1, 6, face, true, 0, false}, 1},
        {gpu, {0, 1000, 6, face, true, 0, false}, 256},
        /* Once a job fills the ring, a longer one takes no more memory. */
        {gpu, {0, 12288, 6, face, true, 0, false}, 2048},
        {gpu, {0, FG_MAX_IMAGES, 6, face, true, face, false}, 2048},
        {gpu, {50000, FG_MAX_IMAGES, 6, face, true, face, false}, (256 << 20) / face},
        {large_images, {0, 1000, 6, large, true, large, false}, 4},
        {large_images, {0, 1000, 6, 200 * large, true, 200 * large, false}, 1},
        {slow, {.device_images = 4, .has_peers = true}, 4},
        {slow, {.device_images = 25, .has_peers = true}, 13},
        {slow, {.device_images = 25}, 20},
    };
    for (size_t i = 0; i < FG_LENGTH(cases); i++)
        EXPECT(fg_batch_size(&cases[i].limits, &cases[i].demand) == cases[i].batch);
}

int main(void) {
    fg_error error;
    EXPECT(fg_model_synthesize("4,1x1x1", 0, &model, &error) == FG_OK);
    any_count_arrives_in_order();
    queued_chunks_are_released_late();
    work_follows_speed();
    a_failure_ends_the_job();
    a_failure_cancels_the_chunks_in_flight();
    only_quick_chunks_wait_behind_others();
    batches_fit_the_job_and_the_device();
    fg_model_free(&model);
    return 0;
}
