/* One GPU, as the files of the CUDA backend share it. */
#ifndef FG_BACKEND_CUDA_DEVICE_H
#define FG_BACKEND_CUDA_DEVICE_H

#include "backend/cuda/program.h"

enum {
    FG_STAGE_BYTES = 2 << 20,
};

/* The events of one batch. Those that only measure are recorded only on a timed device. */
enum {
    FG_EVENT_UPLOADED,
    FG_EVENT_COMPUTED,
    FG_EVENT_DONE,
    FG_EVENT_UPLOADING,
    FG_EVENT_DOWNLOADING,
    FG_EVENT_LAYER, /* FG_EVENT_LAYER + i: layer i begins */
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
    uint8_t *places; /* for each image, the place among the programs of the one that made it last */

    cudaEvent_t *events;
    fg_batch batch;
    void *destination;
} fg_lane;

/* Fixed latents of the model's own distribution, spread over its classes, and how the tiers fare on them
 * against float32. */
typedef struct {
    int count, sample_size;
    float *reference; /* a sample of each image */
    float *images;    /* room for as many as a program makes at once */
    uint8_t *flags;
    int32_t *labels;    /* pinned */
    float *differences; /* pinned */

    bool tried[FG_MAX_TIERS];
    float errors[FG_MAX_TIERS];
    float energy_limit; /* `paired` is trusted up to this sum of squares of a latent */
} fg_probe;

struct fg_device {
    int ordinal;
    fg_gpu_abilities abilities;
    cudaStream_t compute, upload, download, spare; /* `spare` never waits for a batch */
    cudaEvent_t anchor;                            /* ties event times to the host's clock */

    const fg_model *model;
    fg_device_options options;
    fg_gpu_plan plan;
    fg_gpu_program programs[FG_MAX_TIERS]; /* the last is float32 */
    int program_count;
    int first_place; /* of the program that makes images first */
    size_t batch, image_bytes;
    fg_probe probe;

    /* All that `load` computes lies in one block, which a peer copies. */
    void *weights_block;
    size_t weights_bytes;
    float *parameters;

    void *work_block, *pinned_block;
    char *arena; /* of whichever program runs */
    size_t arena_bytes;
    float *scratch;
    void *picked_images; /* of some of a batch's images, on their way to their places */
    uint8_t *picked_flags;
    char *stages[2];               /* pinned: the parameters pass through them */
    unsigned long long *checksums; /* pinned: a peer's, and this device's */
    fg_lane lanes[FG_LANES];
    int event_count; /* of each lane */
    fg_span *spans;  /* one for each layer */
};

fg_status fg_cuda_failure(const fg_device *device, cudaError_t result, const char *call, fg_error *error);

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

static inline float *fg_cuda_constant(const fg_device *device, fg_operand operand) {
    return operand.value
               ? device->parameters + device->model->graph.values[operand.value].offset + operand.offset
               : NULL;
}

/* memory.c */
fg_status fg_cuda_plan(fg_device *device, const fg_model *model, const fg_device_options *options,
                       fg_batch_limits *limits, fg_error *error);
fg_status fg_cuda_reserve(fg_device *device, size_t batch, fg_error *error);
fg_status fg_cuda_allocate(fg_device *device, size_t bytes, void **memory, fg_error *error);
void fg_cuda_release(fg_device *device, void *memory);
fg_status fg_cuda_copy(fg_device *device, void *to, const void *from, size_t bytes, fg_error *error);

/* launch.c: runs a program on the compute stream, as many images at a time as it can. */
typedef struct {
    fg_gpu_program *program;
    fg_cuda_source source; /* only the batch's part; the model's is filled in */
    int count;
    fg_pixel_format pixels;
    void *images;
    uint8_t *flags;
    const cudaEvent_t *marks;    /* NULL, or one to record before each layer */
    bool calibrates;             /* on the float32 tier: also finds the peak of each channel */
    const fg_observer *observer; /* may be NULL */
} fg_gpu_run;

fg_status fg_cuda_run(fg_device *device, const fg_gpu_run *run, fg_error *error);

/* The run's source as the kernels take it. */
fg_cuda_source fg_cuda_source_of(const fg_device *device, const fg_gpu_run *run);

/* Where a buffer of the run's program lies. */
fg_map fg_cuda_map(const fg_device *device, const fg_gpu_run *run, int buffer);

/* Whether a value is measured before its activation. That shows the size of a channel that is rarely
 * positive. */
bool fg_cuda_measures_linear(const fg_gpu_plan *plan, int index);

/* observe.c: launches one step between checks of all that it wrote, and shows its values to the run's
 * observer. */
typedef fg_status fg_step_launcher(fg_device *device, const fg_gpu_run *run, const fg_gpu_step *step,
                                   fg_error *error);
fg_status fg_cuda_observe_step(fg_device *device, const fg_gpu_run *run, const fg_gpu_step *step,
                               fg_step_launcher *launch, fg_error *error);

/* probe.c: sets the scales, packs the weights, and finds the first tier. */
void fg_cuda_size_probe(fg_device *device);
fg_status fg_cuda_calibrate(fg_device *device, fg_error *error);
void fg_cuda_explain(const fg_device *device, int layer, fg_kernel_choice *choice);

/* Moves `*place` on to the first program from there that the probe accepts. Float32, the last, always is. */
fg_status fg_cuda_find_tier(fg_device *device, int *place, fg_error *error);

/* load.c */
fg_status fg_cuda_load(fg_device *device, const fg_device *peer, fg_error *error);

/* Compares the weights that were copied from a peer with the peer's, and sends them through the host if they
 * differ. */
fg_status fg_cuda_verify_copy(fg_device *device, const fg_device *peer, fg_error *error);

/* lanes.c */
fg_status fg_cuda_submit(fg_device *device, int lane_index, const fg_batch *batch, void *images,
                         fg_error *error);
fg_status fg_cuda_wait(fg_device *device, int lane_index, fg_batch_times *times, fg_error *error);

#endif
