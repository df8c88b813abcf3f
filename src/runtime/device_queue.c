/* Decides which station gets the next chunk, and how large it is. */
#include "runtime/device_queue.h"

#include <stdlib.h>

fg_status fg_station_create(fg_station *station, fg_capacity capacity, int row_size, fg_error *error) {
    station->capacity = capacity;
    station->slots = calloc((size_t)capacity.slot_count, sizeof *station->slots);
    bool complete = station->slots != NULL;
    for (int i = 0; complete && i < capacity.slot_count; i++) {
        fg_slot *slot = &station->slots[i];
        slot->station = station;
        /* Never touched, and so free of cost, when the device makes its own latents. */
        slot->rows.latents = malloc(capacity.batch * (size_t)row_size * sizeof *slot->rows.latents);
        slot->rows.labels = malloc(capacity.batch * sizeof *slot->rows.labels);
        slot->rows.indices = malloc(capacity.batch * sizeof *slot->rows.indices);
        complete = slot->rows.latents && slot->rows.labels && slot->rows.indices;
    }
    return complete ? FG_OK
                    : FG_FAIL(error, FG_FAILURE, "out of memory for batches of %zu latents", capacity.batch);
}

void fg_station_free(fg_station *station) {
    for (int i = 0; station->slots && i < station->capacity.slot_count; i++) {
        free(station->slots[i].rows.latents);
        free(station->slots[i].rows.labels);
        free(station->slots[i].rows.indices);
    }
    free(station->slots);
    station->slots = NULL;
}

void fg_station_give(fg_station *station) {
    fg_slot *slot = fg_station_slot(station, station->given++);
    slot->state = FG_SLOT_GIVEN;
    station->submit(slot);
}

void fg_station_update(fg_station *station) {
    for (; station->computed < station->given; station->computed++) {
        const fg_slot *slot = fg_station_slot(station, station->computed);
        if (slot->state == FG_SLOT_GIVEN)
            return;
        station->image_count += slot->batch.count;
        station->busy_seconds += slot->outcome.seconds;
        station->download_seconds += slot->outcome.download_seconds;
        /* Averaging times and not rates keeps one chunk that seemed to take no time from counting much. */
        double latest = FG_MAX(slot->outcome.seconds, 1e-6) / (double)slot->batch.count;
        double known = station->images_per_second > 0 ? 1 / station->images_per_second : latest;
        station->images_per_second = 1 / (0.75 * known + 0.25 * latest);
    }
}

/* Twice the fastest station's time for a full chunk, so that stations of about one speed all get
 * full ones. */
static size_t chunk_size(const fg_station *station, const fg_station *fastest) {
    double full = (double)station->capacity.batch;
    if (station->images_per_second == 0)
        return station->capacity.batch;
    double fitting =
        2 * (double)fastest->capacity.batch * station->images_per_second / fastest->images_per_second;
    return (size_t)FG_MAX(1, FG_MIN(full, fitting));
}

static uint64_t waiting(const fg_station *station) {
    return station->given - station->computed;
}

static bool has_room(const fg_station *station) {
    return waiting(station) < (uint64_t)station->capacity.depth &&
           station->given - station->released < (uint64_t)station->capacity.slot_count;
}

fg_station *fg_stations_pick(fg_station *const *stations, int count, size_t *images) {
    fg_station *picked = NULL;
    const fg_station *fastest = stations[0];
    for (int i = 0; i < count; i++) {
        fg_station *station = stations[i];
        if (station->images_per_second > fastest->images_per_second)
            fastest = station;
        if (has_room(station) && (!picked || waiting(station) < waiting(picked) ||
                                  (waiting(station) == waiting(picked) && station->given < picked->given)))
            picked = station;
    }
    *images = picked ? chunk_size(picked, fastest) : 0;
    return picked;
}
