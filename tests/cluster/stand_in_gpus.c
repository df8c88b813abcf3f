/* The gather under a real MPI, from stand-ins for GPUs, of which each rank has two. GPU 1 cannot pin shared
 * memory. MPI's profiling interface shows what travels as messages. Each image is its own index.
 *
 * With a stall timeout as its argument, rank 1's GPUs never finish a batch. */
#include "../unit/check.h"
#include "base/clock.h"
#include "cluster/gather.h"
#include "cluster/stalls.h"
#include "cluster/world.h"
#include "import/synthetic.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

enum {
    GPUS = 2,
    BATCH = 50,
    IMAGES = 20000,
    MAX_RECEIVES = 256,
};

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
    if (tag >= FG_TAG_IMAGES) {
        CHECK(current_gpu == tag - FG_TAG_IMAGES, "UCX needs the sending GPU's context on this thread");
        sent[current_gpu]++;
    }
    return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

int MPI_Irecv(void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
              MPI_Request *request) {
    if (tag >= FG_TAG_IMAGES) {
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

static fg_status pin(int ordinal, void *memory, size_t bytes, fg_error *error) {
    CHECK(((uintptr_t)memory | bytes) % (size_t)sysconf(_SC_PAGESIZE) == 0, "only whole pages can be pinned");
    pinned += ordinal == 0;
    return ordinal == 0 ? FG_OK : FG_FAIL(error, FG_FAILURE, "cannot pin");
}

static void unpin(int ordinal, void *memory) {
    CHECK(ordinal == 0 && *(volatile float *)memory >= 0, "it must have been pinned, and still be mapped");
    pinned--;
}

static fg_status open_device(int ordinal, fg_device **device, fg_error *error) {
    (void)ordinal, (void)error;
    *device = NULL;
    return FG_OK;
}

static fg_status plan(fg_device *device, const fg_model *model, const fg_device_options *options,
                      fg_batch_limits *limits, fg_error *error) {
    (void)device, (void)model, (void)options, (void)error;
    *limits = (fg_batch_limits){BATCH, BATCH, 1, FG_LANES};
    return FG_OK;
}

static fg_status reserve(fg_device *device, size_t batch, fg_error *error) {
    (void)device, (void)batch, (void)error;
    return FG_OK;
}

static fg_status allocate(fg_device *device, size_t bytes, void **memory, fg_error *error) {
    (void)device;
    *memory = malloc(bytes);
    return *memory ? FG_OK : FG_FAIL(error, FG_FAILURE, "out of memory");
}

static void release(fg_device *device, void *memory) {
    (void)device;
    free(memory);
}

static fg_status submit(fg_device *device, int lane, const fg_batch *batch, void *images, fg_error *error) {
    (void)device, (void)lane, (void)error;
    for (size_t i = 0; i < batch->count; i++)
        ((float *)images)[i] = (float)(batch->first + i);
    return FG_OK;
}

static fg_status wait_for(fg_device *device, int lane, fg_batch_times *times, fg_error *error) {
    (void)device, (void)lane, (void)times, (void)error;
    while (hangs)
        sched_yield(); /* as CUDA does while it waits */
    return FG_OK;
}

static void close_device(fg_device *device) {
    (void)device;
    CHECK(!pthread_equal(pthread_self(), main_thread), "closing here would change the caller's GPU");
}

static fg_status fill(void *context, fg_slot *slot, fg_error *error) {
    (void)context, (void)error;
    slot->batch.first = slot->position;
    return FG_OK;
}

/* It is slow, so that a buffer that was handed out too soon is overwritten before it is read. */
static fg_status deliver(void *context, const fg_slot *slot, bool deferred_release, fg_error *error) {
    (void)deferred_release, (void)error;
    uint64_t *delivered = context;
    usleep(100);
    for (size_t i = 0; i < slot->batch.count; i++, ++*delivered)
        CHECK(((const float *)slot->images)[i] == (float)*delivered, "image %d", (int)*delivered);
    return FG_OK;
}

static void gather_images(const fg_model *model, bool may_share) {
    static const fg_host_calls host = {make_current, pci_address, pin, unpin};
    static const fg_backend backend = {.open = open_device,
                                       .plan = plan,
                                       .reserve = reserve,
                                       .allocate = allocate,
                                       .release = release,
                                       .submit = submit,
                                       .wait = wait_for,
                                       .close = close_device};
    fg_device_list devices = {GPUS, {{&backend, 0, &host}, {&backend, 1, &host}}};
    fg_engine_settings settings = {.device.pixels.dtype = FG_DTYPE_FLOAT32, .sends_messages = true};
    fg_gather_settings gathering = {.row_size = model->row_size, .may_share = may_share};
    uint64_t delivered = 0;
    fg_workload work = {.context = &delivered, .count = IMAGES, .fill = fill, .deliver = deliver};
    fg_engine *engine = NULL;
    fg_gather *gather = NULL;
    fg_pipeline_result result;
    fg_error error;
    sent[0] = sent[1] = receive_count = max_in_flight = 0;
    CHECK(fg_engine_open(&devices, NULL, &engine, &error) == FG_OK &&
              fg_engine_reserve(engine, model, &settings, &error) == FG_OK &&
              fg_gather_open(engine, &gathering, &gather, &error) == FG_OK &&
              fg_gather_run(gather, engine, &work, &result, &error) == FG_OK,
          "%s", error.message);
    if (fg_cluster_rank() == 0) {
        CHECK(delivered == IMAGES, "%d images", (int)delivered);
        CHECK(max_in_flight > 1, "transfers must overlap");
    } else {
        CHECK(fg_engine_queue(engine, 0)->image_count > 0, "GPU 0 got no work");
        CHECK((sent[0] == 0) == may_share && sent[1] > 0, "%d and %d messages", sent[0], sent[1]);
    }
    fg_engine_close(engine);
    fg_gather_close(gather);
    CHECK(pinned == 0, "memory was left pinned");
}

int main(int argc, char **argv) {
    fg_error error;
    fg_model model;
    main_thread = pthread_self();
    fg_cluster_find_launcher(false);
    if (argc > 1)
        CHECK(fg_stalls_watch(strtod(argv[1], NULL), true, &error) == FG_OK, "%s", error.message);
    CHECK(fg_cluster_join(fg_model_synthesize("4,1x1x1", 0, &model, &error), &error) == FG_OK, "%s",
          error.message);
    CHECK(fg_cluster_size() > 1, "this needs several ranks");
    hangs = argc > 1 && fg_cluster_rank() == 1;
    gather_images(&model, true);
    gather_images(&model, false);
    fg_model_free(&model);
    fg_cluster_leave();
    return 0;
}
