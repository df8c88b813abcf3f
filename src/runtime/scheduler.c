#include "runtime/scheduler.h"

/* A chunk may take twice as long as a full one on the fastest device, so that devices of about one speed all
 * get full ones. */
static size_t chunk_size(const fg_device_queue *queue, const fg_device_queue *fastest) {
    double full = (double)queue->capacity.batch;
    if (queue->images_per_second == 0)
        return queue->capacity.batch;
    double fitting =
        2 * (double)fastest->capacity.batch * queue->images_per_second / fastest->images_per_second;
    return (size_t)FG_MAX(1, FG_MIN(full, fitting));
}

static uint64_t waiting(const fg_device_queue *queue) {
    return queue->submitted - queue->computed;
}

/* One more chunk than the device has lanes hides the time that it takes to send the next. Behind a long chunk
 * that time is nothing, and the waiting chunk may be work that another device lacks. */
static uint64_t depth(const fg_device_queue *queue) {
    const double long_chunk_seconds = 1;
    bool is_quick = (double)queue->capacity.batch < long_chunk_seconds * queue->images_per_second;
    return (uint64_t)queue->capacity.lanes + is_quick;
}

static bool has_room(const fg_device_queue *queue) {
    return waiting(queue) < depth(queue) &&
           queue->submitted - queue->released < (uint64_t)queue->capacity.slot_count;
}

fg_device_queue *fg_schedule_chunk(fg_device_queue *const *queues, int count, size_t *images) {
    fg_device_queue *picked = NULL;
    const fg_device_queue *fastest = queues[0];
    for (int i = 0; i < count; i++) {
        fg_device_queue *queue = queues[i];
        if (queue->images_per_second > fastest->images_per_second)
            fastest = queue;
        if (has_room(queue) && (!picked || waiting(queue) < waiting(picked) ||
                                (waiting(queue) == waiting(picked) && queue->submitted < picked->submitted)))
            picked = queue;
    }
    *images = picked ? chunk_size(picked, fastest) : 0;
    return picked;
}
