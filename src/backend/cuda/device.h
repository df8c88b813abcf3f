/* One GPU, as the files of the CUDA backend share it. backend/gpu has planned what they run. */
#ifndef FG_BACKEND_CUDA_DEVICE_H
#define FG_BACKEND_CUDA_DEVICE_H

#include "backend/cuda/cublas.h"
#include "backend/gpu/program.h"
#include "cuda/kernels.h"

enum {
    FG_STAGE_BYTES = 2 << 20,
    FG_QUEUED_INVOCATIONS = 8, /* of a list: enough to keep the GPU busy, and few enough to stop soon */
};

/* The events of one batch. Those that only measure are recorded only on a timed device. */
enum {
    FG_EVENT_UPLOADED,
    FG_EVENT_COMPUTED,
    FG_EVENT_DONE,
    FG_EVENT_UPLOADING,
    FG_EVENT_DOWNLOADING,
    FG_EVENT_LAYER, /* from here on, each network has one for the start of each layer, and one for its end */
};

typedef struct {
    /* In device memory. */
    float *rows;
    int32_t *labels;
    uint64_t *indices;
    uint8_t *flags;
    void *images;

    /* Pinned. */
    float *host_rows;
    int32_t *host_labels, *picks;
    uint64_t *host_indices;
    uint8_t *host_flags;
    uint8_t *attempts; /* for each image, the last that was made; see attempts.c */

    cudaEvent_t *events;
    fg_batch batch;
    void *destination;
} fg_lane;

/* What the probe found of a network's programs, against float32. */
typedef struct {
    int first_program; /* the quickest that it accepts */
    bool tried[FG_MAX_PROGRAMS];
    float errors[FG_MAX_PROGRAMS];
    float magnitude; /* the largest of the outputs */
} fg_verdict;

typedef struct {
    fg_gpu_plan plan;
    fg_gpu_programs programs;
    fg_verdict verdict;

    /* A copy of all the network's constants. A large network holds it only to pack, and to make images in
     * float32; `resident` then has each value's lasting copy, or NULL for weights that are packed. */
    char *constants;
    char **resident;
} fg_cuda_network;

/* The float32 output of one invocation of the calibration list, for each of the probe's images. */
typedef struct {
    float *whole; /* NULL for the last, which no invocation reads */
    float *sample;
    int sample_size;
} fg_probe_output;

/* Fixed inputs that are run in float32 when the model is loaded: the user's rows, or else seeded latents
 * spread over the classes. */
typedef struct {
    int count; /* 0: no network uses the tensor cores */
    fg_probe_output *outputs;
    float *rows;   /* NULL: seeded */
    float *images; /* room for as many outputs as a program makes at once */
    uint8_t *flags;
    int32_t *labels;          /* pinned */
    float *magnitudes;        /* pinned: [invocation][image], each output's largest value */
    float *differences;       /* the same for a program's errors */
    float squared_norm_limit; /* `paired` is trusted up to this sum of squares of a latent */
} fg_probe;

struct fg_device {
    int ordinal;
    fg_gpu_abilities abilities;
    cudaStream_t compute, upload, download, spare; /* `spare` never waits for a batch */
    cudaEvent_t anchor;                            /* ties event times to the host's clock */
    cudaEvent_t invoked[FG_QUEUED_INVOCATIONS];    /* of a list's latest invocations, in turn */

    fg_cublas *cublas; /* NULL unless a network needs it */

    const fg_model *model;
    fg_device_options options;
    fg_cuda_network networks[FG_MAX_NETWORKS];
    int main_network; /* with most of the work; it takes a whole batch at once */
    size_t batch, image_bytes;
    fg_probe probe;

    /* All that `load` computes lies in one block, which a peer copies. */
    void *weights_block;
    size_t weights_bytes;

    void *work_block, *pinned_block;
    char *arena; /* of whichever program runs */
    size_t arena_bytes;
    float *variables[FG_MAX_VARIABLES + 1]; /* for one batch; lanes share them, as they share one stream */
    float *scratch;
    void *picked_images; /* of some of a batch's images, on their way to their positions */
    uint8_t *picked_flags;
    char *stages[2];               /* pinned: the constants pass through them */
    unsigned long long *checksums; /* pinned: a peer's, and this device's */
    fg_lane lanes[FG_LANES];
    int event_count; /* of each lane */
    fg_span *spans;  /* one for each layer */
};

static inline fg_status fg_cuda_failure(const fg_device *device, cudaError_t result, const char *call,
                                        fg_error *error) {
    return FG_FAIL(error, FG_FAILURE, "GPU %d: %.*s failed: %s (CUDA error %d)", device->ordinal,
                   (int)strcspn(call, "("), call, cudaGetErrorString(result), (int)result);
}

/* Returns the failure of a CUDA call from a function that has `device` and `error`. */
#define FG_CUDA_TRY(call)                                                                                    \
    do {                                                                                                     \
        cudaError_t try_result = (call);                                                                     \
        if (try_result != cudaSuccess)                                                                       \
            return fg_cuda_failure(device, try_result, #call, error);                                        \
    } while (0)

static inline fg_status fg_cuda_out_of_host_memory(const fg_device *device, fg_error *error) {
    return FG_FAIL(error, FG_FAILURE, "GPU %d: out of host memory", device->ordinal);
}

/* In device memory. An absent operand has no data. */
static inline fg_array fg_cuda_constant(const fg_cuda_network *network, fg_operand operand) {
    if (!operand.value)
        return (fg_array){0};
    if (network->resident && network->resident[operand.value])
        return fg_array_from(
            (fg_array){network->resident[operand.value], network->plan.graph->values[operand.value].type},
            operand.offset);
    return fg_constant_within(network->plan.network, network->constants, operand);
}

static inline fg_packed fg_cuda_packed(const fg_gpu_plan *plan, const fg_gpu_program *program,
                                       const fg_gpu_step *step) {
    fg_packed packed = plan->nodes[step->index].layout.packed;
    packed.weights = (uint16_t *)(program->weights + step->weights_offset);
    return packed;
}

/* The first of a network's events among a lane's. */
static inline int fg_cuda_first_event(const fg_model *model, int network) {
    return FG_EVENT_LAYER + fg_model_first_layer_of(model, network) + network;
}

/* The files below are listed from the bottom up: each calls only those before it. */

/* memory.c: memory that is not part of the device's blocks. */
fg_status fg_cuda_allocate(fg_device *device, size_t bytes, void **memory, fg_error *error);
void fg_cuda_release(fg_device *device, void *memory);
fg_status fg_cuda_copy(fg_device *device, void *to, const void *from, size_t bytes, fg_error *error);

/* `what` is for the message: "the weights need". */
fg_status fg_cuda_allocate_block(const fg_device *device, void **memory, size_t bytes, const char *what,
                                 fg_error *error);

/* constants.c. Holding does nothing if the network has its copy, and releasing nothing if it is small. */
void fg_cuda_prepare_upload(const fg_device *device);
fg_status fg_cuda_upload_constants(fg_device *device, fg_cuda_network *network, fg_error *error);
fg_status fg_cuda_hold_constants(fg_device *device, fg_cuda_network *network, fg_error *error);
fg_status fg_cuda_release_constants(fg_device *device, fg_cuda_network *network, fg_error *error);

/* pack.c: whether a value's size is measured before its activation. */
bool fg_cuda_measures_linear(const fg_gpu_plan *plan, int index);

/* Turns the peaks that the probe found into scales. */
fg_status fg_cuda_scale_maps(fg_device *device, const fg_gpu_plan *plan, fg_error *error);

/* Packs the weights that are not yet in their step's scheme. */
fg_status fg_cuda_pack_program(fg_device *device, fg_cuda_network *network, fg_gpu_program *program,
                               fg_error *error);

/* One invocation on one program. */
typedef struct {
    const fg_invocation *invocation;
    fg_cuda_network *network;
    fg_gpu_program *program;
    fg_cuda_source source; /* only the batch's part; the rest is filled in */
    const float *inputs[FG_MAX_NETWORK_INPUTS];
    int count;
    fg_pixel_format pixels;
    void *output;
    uint8_t *flags;              /* kernels only set them */
    const cudaEvent_t *marks;    /* NULL, or the network's events */
    bool calibrates;             /* in float32: also finds the peak of each channel */
    const fg_observer *observer; /* may be NULL */
} fg_gpu_run;

/* launch.c: starts one step on the compute stream, for no more images than the program makes at once. */
fg_status fg_cuda_launch_step(fg_device *device, const fg_gpu_run *run, const fg_gpu_step *step,
                              fg_error *error);

/* The run's source as the kernels take it. */
fg_cuda_source fg_cuda_source_of(const fg_device *device, const fg_gpu_run *run);

/* Where a buffer of the run's program lies, and its scales. */
fg_map fg_cuda_map(const fg_device *device, const fg_gpu_run *run, int buffer);
fg_scales fg_cuda_scales(const fg_gpu_run *run, int buffer);

/* observe.c: launches one step between checks of all that it wrote, and shows its values to the run's
 * observer. */
fg_status fg_cuda_observe_step(fg_device *device, const fg_gpu_run *run, const fg_gpu_step *step,
                               fg_error *error);

/* run.c: starts all steps, as many images at a time as the program takes. */
fg_status fg_cuda_run(fg_device *device, const fg_gpu_run *run, fg_error *error);

/* probe.c. Sizing is false if memory ran out. */
bool fg_cuda_size_probe(fg_device *device);
fg_status fg_cuda_run_reference(fg_device *device, fg_error *error);
fg_status fg_cuda_choose_programs(fg_device *device, fg_error *error); /* once the maps have their scales */

/* Moves `*program` on to the first from there that the probe accepts. Float32, the last, always is. */
fg_status fg_cuda_find_program(fg_device *device, int network, int *program, fg_error *error);

/* reserve.c */
fg_status fg_cuda_plan(fg_device *device, const fg_model *model, const fg_device_options *options,
                       fg_batch_limits *limits, fg_error *error);
fg_status fg_cuda_reserve(fg_device *device, size_t batch, fg_error *error);

/* load.c */
fg_status fg_cuda_load(fg_device *device, const fg_device *peer, fg_error *error);

/* Compares the weights that were copied from a peer with the peer's. If they differ, it switches peer access
 * off and sends them through the host. */
fg_status fg_cuda_verify_copy(fg_device *device, const fg_device *peer, fg_error *error);

/* invoke.c: one pass of some images through the model's list. */
typedef struct {
    int programs[FG_MAX_NETWORKS]; /* of each network */
    fg_cuda_source source;
    int count;
    void *images;
    uint8_t *flags;
    const cudaEvent_t *events; /* NULL, or a timed lane's */
    bool is_repeated;          /* these images have already counted as progress */
    int *first_flagged; /* not NULL, for one image: stops at the invocation that flags it, and names that */
} fg_list_run;

fg_status fg_cuda_run_list(fg_device *device, const fg_list_run *list, fg_error *error);

/* attempts.c: makes a lane's images in device memory, and later makes those again that came back flagged. */
fg_status fg_cuda_make_images(fg_device *device, fg_lane *lane, fg_error *error);
fg_status fg_cuda_repair_images(fg_device *device, fg_lane *lane, fg_error *error);

/* Whether kernels write the caller's memory themselves. */
static inline bool fg_cuda_writes_in_place(const fg_device *device) {
    return device->options.memory != FG_MEMORY_PINNED && device->options.memory != FG_MEMORY_PAGEABLE;
}

static inline cudaStream_t fg_cuda_stream_for(const fg_device *device, cudaStream_t own) {
    return device->options.streams == 1 ? device->compute : own;
}

/* lanes.c */
fg_status fg_cuda_submit(fg_device *device, int lane_index, const fg_batch *batch, void *images,
                         fg_error *error);
fg_status fg_cuda_wait(fg_device *device, int lane_index, fg_batch_times *times, fg_error *error);

/* explain.c */
void fg_cuda_explain(const fg_device *device, int layer, fg_kernel_choice *choice);

#endif
