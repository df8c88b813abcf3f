/* A station is a device as the pipeline sees it, on this rank or another: a ring of slots, each of which
 * carries one chunk of the job at a time.
 * Chunks shrink on slow stations until they take about as long as on the fastest. Since images leave in
 * order, a slow station with full chunks would keep all the others waiting. */
#ifndef FG_RUNTIME_DEVICE_QUEUE_H
#define FG_RUNTIME_DEVICE_QUEUE_H

#include "backend/backend.h"

#include <stdatomic.h>

enum {
    FG_MAX_SLOTS = 128,
};

/* Whoever advances a slot's state has finished writing what the new state promises. */
typedef enum {
    FG_SLOT_GIVEN,
    FG_SLOT_COMPUTED, /* `outcome` is set; the images are still on another rank */
    FG_SLOT_ARRIVED,  /* `outcome` is set and, if it is FG_OK, `images` are whole */
} fg_slot_state;

typedef struct {
    fg_status status;
    double seconds;          /* that the chunk added to its device's work */
    double download_seconds; /* known on timed devices only */
} fg_outcome;

/* What a device is told about each image of a chunk. */
typedef struct {
    float *latents; /* [count][row_size] */
    int32_t *labels;
    uint64_t *indices;
} fg_rows;

typedef struct fg_station fg_station;

typedef struct {
    fg_station *station;
    uint64_t position; /* of its first image among the job's */
    fg_batch batch;
    fg_rows rows; /* room for a full batch, to which `batch` may point */
    void *images;
    fg_outcome outcome;
    _Atomic fg_slot_state state;
} fg_slot;

typedef struct {
    size_t batch;   /* the most images in a chunk */
    int depth;      /* chunks that may wait to be computed */
    int slot_count; /* in the ring */
} fg_capacity;

struct fg_station {
    fg_capacity capacity;
    fg_slot *slots;
    void (*submit)(fg_slot *slot);
    void *owner;
    const fg_error *error; /* explains a chunk that failed */

    /* Only the pipeline's thread touches the rest. */
    uint64_t given, computed, released; /* chunks so far */
    double images_per_second;           /* 0: not yet known */
    uint64_t image_count;
    double busy_seconds, download_seconds;
};

/* Allocates the ring, but no room for images. */
fg_status fg_station_create(fg_station *station, fg_capacity capacity, int row_size, fg_error *error);
void fg_station_free(fg_station *station);

static inline fg_slot *fg_station_slot(const fg_station *station, uint64_t turn) {
    return &station->slots[turn % (uint64_t)station->capacity.slot_count];
}

/* Submits the next slot, which the caller has filled. */
void fg_station_give(fg_station *station);

/* Counts the chunks computed since the last call, and learns the station's speed from them. */
void fg_station_update(fg_station *station);

/* The station with room that has least waiting, and the size of its next chunk; NULL if all are full. */
fg_station *fg_stations_pick(fg_station *const *stations, int count, size_t *images);

#endif
