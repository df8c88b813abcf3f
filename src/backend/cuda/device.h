/* One GPU, as the files of the CUDA backend share it. */
#ifndef FG_BACKEND_CUDA_DEVICE_H
#define FG_BACKEND_CUDA_DEVICE_H

#include "backend/cuda/plan.h"

enum {
    FG_PROBE_IMAGES = 32,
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
    FG_EVENT_COUNT = FG_EVENT_LAYER + FG_MAX_LAYERS,
};

typedef struct {
    /* In device memory. */
    float *latents;
    int32_t *labels;
    uint64_t *indices;
    uint8_t *flags;
    void *images;

    /* Pinned. */
    float *host_latents;
    int32_t *host_labels, *picks;
    uint64_t *host_indices;
    uint8_t *host_flags;

    cudaEvent_t events[FG_EVENT_COUNT];
    fg_batch batch;
    void *destination;
} fg_lane;

/* How the tiers fare on fixed latents of the model's own distribution, against float32. */
typedef struct {
    bool tried[FG_MAX_TIERS];
    float errors[FG_MAX_TIERS];
    float energy_limit; /* FP8 corrections are trusted up to this sum of squares of a latent */
} fg_probe;

struct fg_device {
    int ordinal;
    fg_gpu_abilities abilities;
    cudaStream_t compute, upload, download, spare; /* `spare` never waits for a batch */
    cudaEvent_t anchor;                            /* ties event times to the host's clock */

    const fg_model *model;
    fg_device_options options;
    fg_gpu_plan plan;
    size_t batch, image_bytes;

    /* All that `load` computes lies in one block, which a twin copies. */
    void *weights_block;
    size_t weights_bytes;
    float *parameters;
    float *probe_reference;
    fg_probe probe;
    int first_tier; /* a place in plan.tiers */

    void *work_block, *pinned_block;
    void *maps[2]; /* layers read one and write the other */
    size_t plane_size;
    int probe_count;
    float *probe_images, *scratch;
    float *probe_differences; /* pinned */
    char *stages[2];          /* pinned: the parameters pass through them */
    uint8_t *probe_flags;
    fg_lane lanes[FG_LANES];
    fg_span spans[FG_MAX_LAYERS];
};

fg_status fg_cuda_failure(const fg_device *device, cudaError_t result, const char *call, fg_error *error);

/* Returns the failure of a CUDA call from a function that has `device` and `error`. */
#define FG_CUDA_TRY(call)                                                                                    \
    do {                                                                                                     \
        cudaError_t try_result = (call);                                                                     \
        if (try_result != cudaSuccess)                                                                       \
            return fg_cuda_failure(device, try_result, #call, error);                                        \
    } while (0)

/* memory.c */
fg_status fg_cuda_plan(fg_device *device, const fg_model *model, const fg_device_options *options,
                       fg_batch_limits *limits, fg_error *error);
fg_status fg_cuda_reserve(fg_device *device, size_t batch, fg_error *error);
fg_status fg_cuda_allocate(fg_device *device, size_t bytes, void **memory, fg_error *error);
void fg_cuda_release(fg_device *device, void *memory);
fg_status fg_cuda_copy(fg_device *device, void *to, const void *from, size_t bytes, fg_error *error);

/* chain.c: launches all layers for some images, on the compute stream. */
typedef struct {
    fg_tier tier;
    fg_cuda_source source; /* only the batch's part; the model's is filled in */
    int count;
    fg_pixel_format pixels;
    void *images;
    uint8_t *flags;
    const cudaEvent_t *marks; /* NULL, or one to record before each layer */
    bool calibrate;           /* on the float32 tier: also find the scales and pack the weights */
} fg_chain;

fg_status fg_cuda_run_chain(fg_device *device, const fg_chain *chain, fg_error *error);

/* probe.c */
fg_status fg_cuda_load(fg_device *device, const fg_device *twin, fg_error *error);
void fg_cuda_explain(const fg_device *device, int layer, fg_kernel_choice *choice);

/* Moves `*place` on to the first tier from there that the probe accepts. Float32, the last, always is. */
fg_status fg_cuda_find_tier(fg_device *device, int *place, fg_error *error);

/* lanes.c */
fg_status fg_cuda_submit(fg_device *device, int lane_index, const fg_batch *batch, void *images,
                         fg_error *error);
fg_status fg_cuda_wait(fg_device *device, int lane_index, fg_batch_times *times, fg_error *error);

#endif
