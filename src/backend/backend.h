/* The one interface behind which the CPU and GPUs compute.
 *
 * A device's life is open, plan, reserve, load, then any number of submit and wait, then close. One thread at
 * a time uses a device, but it need not always be the same thread. */
#ifndef FG_BACKEND_BACKEND_H
#define FG_BACKEND_BACKEND_H

#include "graph/batch.h"
#include "shared/pixels.h"

#include <stdatomic.h>

/* Batches that one device can have in flight: one uploading, one computing, one downloading. */
enum {
    FG_LANES = 3,
};

typedef enum {
    FG_PRECISION_EXACT,
    FG_PRECISION_FAST,
    FG_PRECISION_FP32,
} fg_precision;

/* Where images are delivered. On the CPU every kind is ordinary memory. */
typedef enum {
    FG_MEMORY_PINNED,
    FG_MEMORY_PAGEABLE,
    FG_MEMORY_MANAGED,
    FG_MEMORY_MANAGED_PREFETCH,
    FG_MEMORY_DEVICE, /* the host cannot read it but through `copy` */
} fg_memory;

/* For tests. It is given every value that a device stores for the model's first network, for the image at
 * `position` of the batch, and may be called from several threads. A GPU then also checks that each kernel
 * writes all of its output and nothing else. */
typedef struct {
    void (*observe)(void *context, int value, size_t position, const float *values);
    void *context;
} fg_observer;

/* How far a device is within its batches. Any thread may read it, or cancel. */
typedef struct {
    _Atomic uint64_t invocations; /* finished so far, counted once for each image */
    _Atomic uint64_t repeated;    /* the same for images that a GPU makes again in a more exact arithmetic */
    atomic_bool cancelled;        /* `wait` may then return FG_STOPPED before its batch is whole */
} fg_device_progress;

/* All zero, but for `pixels`, gives the defaults. */
typedef struct {
    fg_precision precision;
    fg_pixel_format pixels;
    fg_memory memory;
    size_t batch;        /* that the user asked for; 0: none. Only runtime/batch_size.h reads it. */
    int threads;         /* of a CPU device; 0: all that OpenMP offers */
    int streams;         /* 1: copies and kernels share one stream */
    const char *kernels; /* the best family to use: sm90, mma or fp32; avx512, avx2 or portable; NULL: any */
    bool timed;          /* lets `wait` report times */
    bool sleeps;         /* `wait` blocks instead of spinning, which leaves its core to other threads */
    const fg_observer *observer;
    fg_device_progress *progress; /* may be NULL */
} fg_device_options;

/* On the scale of fg_clock_seconds. Both are 0 for a step that did not happen. */
typedef struct {
    double begin, end;
} fg_span;

typedef struct {
    fg_span upload, download;
    fg_span *layers; /* one for each layer of the model, from its network's first invocation; the device's own
                        memory, valid until its next `wait` */
} fg_batch_times;

typedef struct {
    char name[128];      /* "NVIDIA H100 80GB HBM3", "CPU (avx512)" */
    uint8_t uuid[16];    /* of a GPU: tells shared ones apart where ordinals cannot */
    const char *family;  /* the best kernels that it runs, as fg_device_options names them */
    int architecture;    /* of a GPU: 90 for compute capability 9.0 */
    size_t memory_bytes; /* of a GPU */
} fg_device_info;

typedef struct {
    char kernel[48];
    char reason[208]; /* why it was chosen, or why faster ones declined */
    bool fell_back;   /* the GPU's probe rejected the tensor cores' arithmetic */
} fg_kernel_choice;

/* What a device knows about the size of a batch. runtime/batch_size.h decides it. */
typedef struct {
    size_t fastest;  /* larger batches are no faster */
    size_t largest;  /* that its memory and its kernels' indices allow; at least 1 */
    size_t multiple; /* a batch of more images than this wastes nothing if it is a multiple */
    int lanes;       /* batches that are worth having in flight at once; at most FG_LANES */
} fg_batch_limits;

typedef struct fg_device fg_device; /* each backend's own; it starts with nothing that callers may read */

typedef struct {
    const char *name;

    /* The devices that can be used. With none the count is 0, the status FG_OK, and `error` says why. */
    fg_status (*count)(int *count, fg_error *error);
    fg_status (*info)(int ordinal, fg_device_info *info, fg_error *error);

    /* Starts the device. Slow on a GPU and needs no model, so it can run while files are read. */
    fg_status (*open)(int ordinal, fg_device **device, fg_error *error);

    /* Chooses kernels from the model's shapes; its constants may still be NULL. The model must outlive the
     * device. */
    fg_status (*plan)(fg_device *device, const fg_model *model, const fg_device_options *options,
                      fg_batch_limits *limits, fg_error *error);

    /* Allocates for batches of up to `batch` images, which is at most the limits' `largest`. */
    fg_status (*reserve)(fg_device *device, size_t batch, fg_error *error);

    /* Uploads and packs the model's constants. `peer` is NULL, or a device of this backend that has loaded
     * the same model with the same options; its packed weights are then copied or shared. */
    fg_status (*load)(fg_device *device, const fg_device *peer, fg_error *error);

    /* Memory for images, of the options' kind. After `reserve`; free it before `close`. */
    fg_status (*allocate)(fg_device *device, size_t bytes, void **memory, fg_error *error);
    void (*release)(fg_device *device, void *memory);
    /* Copies between any two kinds of memory, and returns when done. Any thread may call it at any time. */
    fg_status (*copy)(fg_device *device, void *to, const void *from, size_t bytes, fg_error *error);

    /* Starts a batch on an idle lane. `images` takes [count][height][width][channels]; it comes from
     * `allocate` or, unless the options ask for managed or device memory, is any host memory. Batches finish
     * in the order given. A backend may do all the work here, or all of it in `wait`. */
    fg_status (*submit)(fg_device *device, int lane, const fg_batch *batch, void *images, fg_error *error);

    /* Returns when the lane's images are whole. An image that holds NaN or infinity even in float32 is
     * FG_BAD_INPUT, named by its index. `times` may be NULL, and is filled only on a timed device. */
    fg_status (*wait)(fg_device *device, int lane, fg_batch_times *times, fg_error *error);

    /* After `load`. */
    void (*explain)(const fg_device *device, int layer, fg_kernel_choice *choice);

    /* Optional, after `load`: the bytes of a GPU's memory that the model takes, whatever the batch. */
    size_t (*weight_bytes)(const fg_device *device);

    /* Safe on NULL, at any stage, and with batches in flight. */
    void (*close)(fg_device *device);
} fg_backend;

extern const fg_backend fg_cpu_backend;
extern const fg_backend fg_cuda_backend; /* in a build without nvcc, it counts no devices */

#endif
