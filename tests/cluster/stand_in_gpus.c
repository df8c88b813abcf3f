/* The gather under a real MPI, from stand-ins for GPUs that finish images at a given rate and compute
 * nothing.
 *
 *     stand_in_gpus                  checks the gather, with two GPUs for each rank, of which GPU 1 cannot
 * pin shared memory; MPI's profiling interface shows what travels as messages stand_in_gpus hang TIMEOUT rank
 * 1's GPUs never finish a batch stand_in_gpus slow TIMEOUT     they take longer than the stall timeout for
 * one, but report progress stand_in_gpus rate RATE GPUS   measures the gather of 64x64 images, with GPUS for
 * each rank, and prints JSON */
#include "../unit/check.h"
#include "base/allocate.h"
#include "base/clock.h"
#include "base/median.h"
#include "cluster/gather.h"
#include "cluster/stalls.h"
#include "cluster/world.h"
#include "import/synthetic.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

enum {
    GPUS = 2,
    BATCH = 50, /* of the checks; a stand-in writes the indices of this many of a batch's images */
    IMAGES = 20000,
    MAX_RECEIVES = 256,
    FASTEST_BATCH = 8192, /* as on a real GPU */
    PARTS = 5,            /* of a measurement, after one more in which the pipeline fills */
};

struct fg_device {
    fg_device_progress *progress;
    double free_at, done_at[FG_LANES];
};

static double rate = INFINITY; /* of each GPU, in images a second */
static bool measures;
static double slow_until; /* no batch finishes before then */
static pthread_t main_thread;
static _Thread_local int current_gpu = -1;
static atomic_bool hangs;
static atomic_int pinned;
static int sent[GPUS];
static struct {
    const MPI_Request *request;
    double due_at;
} receives[MAX_RECEIVES];
static int receive_count, max_in_flight;

int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request *request) {
    if (tag >= FG_TAG_IMAGES && !measures) {
        CHECK(current_gpu == tag - FG_TAG_IMAGES, "UCX needs the sending GPU's context on this thread");
        sent[current_gpu]++;
    }
    return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

int MPI_Irecv(void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
              MPI_Request *request) {
    if (tag >= FG_TAG_IMAGES && !measures) {
        CHECK(receive_count < MAX_RECEIVES, "too many transfers");
        receives[receive_count].request = request;
        receives[receive_count++].due_at = fg_clock_seconds() + 0.005;
        max_in_flight = FG_MAX(max_in_flight, receive_count);
    }
    return PMPI_Irecv(buf, count, datatype, source, tag, comm, request);
}

/* Images take a while to arrive, as they do between nodes. */
int MPI_Test(MPI_Request *request, int *flag, MPI_Status *status) {
    int found = 0;
    while (found < receive_count && receives[found].request != request)
        found++;
    *flag = 0;
    if (found < receive_count && fg_clock_seconds() < receives[found].due_at)
        return MPI_SUCCESS;
    int code = PMPI_Test(request, flag, status);
    if (found < receive_count && *flag)
        receives[found] = receives[--receive_count];
    return code;
}

static fg_status make_current(int ordinal, fg_error *error) {
    (void)error;
    current_gpu = ordinal;
    return FG_OK;
}

static fg_status pci_address(int ordinal, char address[FG_PCI_ADDRESS_BYTES], fg_error *error) {
    (void)error;
    snprintf(address, FG_PCI_ADDRESS_BYTES, "stand-in %d", ordinal);
    return FG_OK;
}

static bool can_pin(int ordinal) {
    return ordinal == 0 || measures;
}

static fg_status pin(int ordinal, void *memory, size_t bytes, fg_error *error) {
    CHECK(((uintptr_t)memory | bytes) % (size_t)sysconf(_SC_PAGESIZE) == 0, "only whole pages can be pinned");
    pinned += can_pin(ordinal);
    return can_pin(ordinal) ? FG_OK : FG_FAIL(error, FG_FAILURE, "cannot pin");
}

static void unpin(int ordinal, void *memory) {
    CHECK(can_pin(ordinal) && *(volatile uint32_t *)memory < UINT32_MAX,
          "it must have been pinned, and still be mapped");
    pinned--;
}

static fg_status open_device(int ordinal, fg_device **device, fg_error *error) {
    (void)ordinal;
    return FG_ALLOCATE(*device, 1, "a stand-in", error);
}

static fg_status plan(fg_device *device, const fg_model *model, const fg_device_options *options,
                      fg_batch_limits *limits, fg_error *error) {
    (void)model, (void)error;
    device->progress = options->progress;
    *limits = (fg_batch_limits){measures ? FASTEST_BATCH : BATCH, INT32_MAX, 1, FG_LANES};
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
        return FG_FAIL(error, FG_FAILURE, "out of memory");
    explicit_bzero(*memory, bytes);
    return FG_OK;
}

static void release(fg_device *device, void *memory) {
    (void)device;
    free(memory);
}

static fg_status submit(fg_device *device, int lane, const fg_batch *batch, void *images, fg_error *error) {
    (void)error;
    for (size_t i = 0; i < FG_MIN(batch->count, BATCH); i++)
        ((uint32_t *)images)[i] = (uint32_t)(batch->first + i);
    device->free_at = fmax(device->free_at, fg_clock_seconds()) + (double)batch->count / rate;
    device->done_at[lane] = device->free_at;
    return FG_OK;
}

static fg_status wait_for(fg_device *device, int lane, fg_batch_times *times, fg_error *error) {
    (void)times, (void)error;
    while (hangs)
        sched_yield(); /* as CUDA does while it waits */
    for (; fg_clock_seconds() < slow_until; usleep(10000))
        device->progress->invocations++;
    fg_clock_sleep_until(device->done_at[lane]);
    return FG_OK;
}

static void close_device(fg_device *device) {
    free(device);
    CHECK(!pthread_equal(pthread_self(), main_thread), "closing here would change the caller's GPU");
}

static fg_status fill(void *context, fg_slot *slot, fg_error *error) {
    (void)context, (void)error;
    slot->batch.first = slot->position;
    return FG_OK;
}

/* One run, and when each part of it ended. */
typedef struct {
    fg_engine *engine;
    fg_gather *gather;
    uint64_t delivered, part_images;
    int ended_parts;
    struct {
        double seconds;
        uint64_t images;
    } ends[PARTS + 1];
} session;

/* In the checks it is slow, so that a buffer that was handed out too soon is overwritten before it is read.
 */
static fg_status deliver(void *context, const fg_slot *slot, bool deferred_release, fg_error *error) {
    (void)deferred_release, (void)error;
    session *run = context;
    if (!measures)
        usleep(100);
    for (size_t i = 0; i < FG_MIN(slot->batch.count, BATCH); i++)
        CHECK(((const uint32_t *)slot->images)[i] == (uint32_t)(run->delivered + i), "image %zu",
              (size_t)run->delivered + i);
    run->delivered += slot->batch.count;
    if (measures && run->delivered >= (uint64_t)(run->ended_parts + 1) * run->part_images) {
        run->ends[run->ended_parts].seconds = fg_clock_seconds();
        run->ends[run->ended_parts++].images = run->delivered;
    }
    return FG_OK;
}

static void gather_images(session *run, const char *layers, int gpus, bool may_share, uint64_t count) {
    static const fg_host_calls host = {make_current, pci_address, pin, unpin};
    static const fg_backend backend = {.open = open_device,
                                       .plan = plan,
                                       .reserve = reserve,
                                       .allocate = allocate,
                                       .release = release,
                                       .submit = submit,
                                       .wait = wait_for,
                                       .close = close_device};
    static fg_model model;
    fg_error error;
    fg_model_free(&model);
    CHECK(fg_model_synthesize(layers, 0, &model, &error) == FG_OK, "%s", error.message);
    fg_device_list devices = {.count = gpus};
    for (int i = 0; i < gpus; i++)
        devices.ids[i] = (fg_device_id){&backend, i, &host};
    fg_engine_settings settings = {.image_count = FG_MAX_IMAGES, .sends_messages = true};
    fg_gather_settings gathering = {.row_size = model.row_size, .may_share = may_share};
    fg_workload work = {.context = run, .count = count, .fill = fill, .deliver = deliver};
    fg_pipeline_result result;
    CHECK(fg_engine_open(&devices, NULL, &run->engine, &error) == FG_OK &&
              fg_engine_reserve(run->engine, &model, &settings, &error) == FG_OK &&
              fg_gather_open(run->engine, &gathering, &run->gather, &error) == FG_OK &&
              fg_gather_run(run->gather, run->engine, &work, &result, &error) == FG_OK,
          "%s", error.message);
    CHECK(run->delivered == (fg_cluster_rank() == 0 ? count : 0), "%zu images", (size_t)run->delivered);
}

static void close_session(const session *run) {
    fg_engine_close(run->engine);
    fg_gather_close(run->gather);
    CHECK(pinned == 0, "memory was left pinned");
}

static void check_gather(bool may_share) {
    session run = {0};
    sent[0] = sent[1] = receive_count = max_in_flight = 0;
    gather_images(&run, "4,1x1x4", GPUS, may_share, IMAGES);
    if (fg_cluster_rank() == 0) {
        CHECK(max_in_flight > 1, "transfers must overlap");
    } else {
        CHECK(fg_engine_queue(run.engine, 0)->image_count > 0, "GPU 0 got no work");
        CHECK((sent[0] == 0) == may_share && sent[1] > 0, "%d and %d messages", sent[0], sent[1]);
    }
    close_session(&run);
}

/* A part takes a fifth of a second, and at least a full batch from each GPU. */
static void measure_gather(int gpus) {
    CHECK(rate >= 1 && gpus >= 1 && gpus <= FG_MAX_DEVICES, "expected a rate and a count of GPUs");
    int all_gpus = gpus * fg_cluster_size();
    session run = {.part_images = (uint64_t)(all_gpus * fmax(rate / PARTS, FASTEST_BATCH))};
    gather_images(&run, "4,64x64x3", gpus, true, (PARTS + 1) * run.part_images);
    double rates[PARTS];
    for (int i = 0; i < PARTS && fg_cluster_rank() == 0; i++)
        rates[i] = (double)(run.ends[i + 1].images - run.ends[i].images) /
                   (run.ends[i + 1].seconds - run.ends[i].seconds);
    if (fg_cluster_rank() == 0)
        printf("{\"simulated_gpus\": %d, \"gathered_images_per_second\": %.0f}\n", all_gpus,
               fg_median(rates, PARTS));
    close_session(&run);
}

int main(int argc, char **argv) {
    fg_error error;
    main_thread = pthread_self();
    measures = argc == 4 && strcmp(argv[1], "rate") == 0;
    double number = argc > 2 ? strtod(argv[2], NULL) : 0;
    fg_cluster_find_launcher(false);
    CHECK(fg_stalls_watch(measures ? 0 : number, true, &error) == FG_OK &&
              fg_cluster_join(FG_OK, &error) == FG_OK,
          "%s", error.message);
    CHECK(fg_cluster_size() > 1, "this needs several ranks");
    if (argc == 3 && fg_cluster_rank() == 1) {
        hangs = strcmp(argv[1], "hang") == 0;
        slow_until = fg_clock_seconds() + number + 1;
    }
    if (measures) {
        rate = number;
        measure_gather((int)strtol(argv[3], NULL, 10));
    } else {
        check_gather(true);
        check_gather(false);
    }
    fg_cluster_leave();
    return 0;
}
