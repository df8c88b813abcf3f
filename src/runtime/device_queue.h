/* A device as the pipeline sees it, on this rank or another: a ring of slots, each of which carries one chunk
 * of the job at a time. A chunk is a run of consecutive images that one device makes as one batch. */
#ifndef FG_RUNTIME_DEVICE_QUEUE_H
#define FG_RUNTIME_DEVICE_QUEUE_H

#include "backend/backend.h"

#include <stdatomic.h>

enum {
    FG_MAX_SLOTS = 128,
    FG_PAGE_BYTES = 1 << 16, /* a multiple of the page size, also on Arm */
};

/* A thread advances a slot's state only after it has written all that the new state promises. */
typedef enum {
    FG_SLOT_SUBMITTED,
    FG_SLOT_COMPUTED, /* `outcome` is set; the images are still on another rank */
    FG_SLOT_ARRIVED,  /* `outcome` is set and, if it is FG_OK, `images` are whole */
} fg_slot_state;

/* For how long a device worked on one chunk, or on all. */
typedef struct {
    double busy;     /* in all */
    double download; /* known only on a device that is timed or encodes */
    double encode;
} fg_device_seconds;

typedef struct {
    fg_status status;
    bool encoded; /* the slot's `images` is an fg_encoded_batch, and not bare pixels */
    size_t bytes; /* of the slot's `images` that are in use */
    fg_device_seconds seconds;
} fg_outcome;

/* What a device is told about each image of a chunk. */
typedef struct {
    float *latents; /* [count][row_size] */
    int32_t *labels;
    uint64_t *indices;
} fg_rows;

/* Takes the features of each finished batch, as [count][their size], on the thread of the device that made
 * them. Batches come in any order, and several threads may call it at once. */
typedef struct {
    void *context;
    fg_status (*take)(void *context, const fg_batch *batch, const float *features, fg_error *error);
} fg_feature_sink;

typedef struct fg_device_queue fg_device_queue;

typedef struct {
    fg_device_queue *queue;
    uint64_t position; /* of its first image among the job's */
    fg_batch batch;
    fg_rows rows; /* room for a full batch, to which `batch` may point */
    void *images;
    fg_outcome outcome;
    _Atomic fg_slot_state state;
} fg_slot;

typedef struct {
    size_t batch;      /* the most images in a chunk */
    int lanes;         /* chunks that the device works on at once */
    int slot_count;    /* in the ring */
    size_t slot_bytes; /* that the images of a full chunk need, in whole pages */
} fg_capacity;

struct fg_device_queue {
    fg_capacity capacity;
    fg_slot *slots;
    void (*submit)(fg_slot *slot);
    void *owner;
    const fg_error *error;       /* explains a chunk that failed */
    fg_device_progress progress; /* of a device on another rank: as last reported */

    /* Only the pipeline's thread touches the rest. */
    uint64_t submitted, computed, released; /* chunks so far */
    fg_status status;                       /* of the first chunk that failed, or of its rank */
    double images_per_second;               /* 0: not yet known */
    uint64_t image_count;
    fg_device_seconds seconds;
};

/* Allocates the ring, but no room for images. */
fg_status fg_queue_create(fg_device_queue *queue, fg_capacity capacity, int row_size, fg_error *error);
void fg_queue_free(fg_device_queue *queue);

/* The bytes of images that the whole ring holds. */
static inline size_t fg_capacity_bytes(fg_capacity capacity) {
    return (size_t)capacity.slot_count * capacity.slot_bytes;
}

/* Divides that many bytes among the slots. */
void fg_queue_set_buffers(fg_device_queue *queue, void *memory);

/* The slot of the queue's chunk with this number. */
static inline fg_slot *fg_queue_slot(const fg_device_queue *queue, uint64_t chunk) {
    return &queue->slots[chunk % (uint64_t)queue->capacity.slot_count];
}

/* Submits the next slot, which the caller has filled. */
void fg_queue_submit(fg_device_queue *queue);

/* Counts the chunks computed since the last call, and learns the device's speed and status from them. */
void fg_queue_update(fg_device_queue *queue);

#endif
