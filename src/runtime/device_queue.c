#include "runtime/device_queue.h"

#include <stdlib.h>

fg_status fg_queue_create(fg_device_queue *queue, fg_capacity capacity, int row_size, fg_error *error) {
    queue->capacity = capacity;
    queue->slots = calloc((size_t)capacity.slot_count, sizeof *queue->slots);
    bool complete = queue->slots != NULL;
    for (int i = 0; complete && i < capacity.slot_count; i++) {
        fg_slot *slot = &queue->slots[i];
        slot->queue = queue;
        /* These pages are never touched, and so cost nothing, if the device makes its own latents. */
        slot->rows.latents = malloc(capacity.batch * (size_t)row_size * sizeof *slot->rows.latents);
        slot->rows.labels = malloc(capacity.batch * sizeof *slot->rows.labels);
        slot->rows.indices = malloc(capacity.batch * sizeof *slot->rows.indices);
        complete = slot->rows.latents && slot->rows.labels && slot->rows.indices;
    }
    return complete ? FG_OK
                    : FG_FAIL(error, FG_FAILURE, "out of memory for batches of %zu latents", capacity.batch);
}

void fg_queue_free(fg_device_queue *queue) {
    for (int i = 0; queue->slots && i < queue->capacity.slot_count; i++) {
        free(queue->slots[i].rows.latents);
        free(queue->slots[i].rows.labels);
        free(queue->slots[i].rows.indices);
    }
    free(queue->slots);
    queue->slots = NULL;
}

void fg_queue_set_buffers(fg_device_queue *queue, void *memory) {
    for (int i = 0; i < queue->capacity.slot_count; i++)
        queue->slots[i].images = (char *)memory + (size_t)i * queue->capacity.slot_bytes;
}

void fg_queue_submit(fg_device_queue *queue) {
    fg_slot *slot = fg_queue_slot(queue, queue->submitted++);
    slot->state = FG_SLOT_SUBMITTED;
    queue->submit(slot);
}

void fg_queue_update(fg_device_queue *queue) {
    for (; queue->computed < queue->submitted; queue->computed++) {
        const fg_slot *slot = fg_queue_slot(queue, queue->computed);
        if (slot->state == FG_SLOT_SUBMITTED)
            return;
        queue->image_count += slot->batch.count;
        queue->seconds.busy += slot->outcome.seconds.busy;
        queue->seconds.download += slot->outcome.seconds.download;
        queue->seconds.encode += slot->outcome.seconds.encode;
        /* Times are averaged, not rates: a chunk that seemed to take no time would have a huge rate. */
        double latest = FG_MAX(slot->outcome.seconds.busy, 1e-6) / (double)slot->batch.count;
        double known = queue->images_per_second > 0 ? 1 / queue->images_per_second : latest;
        queue->images_per_second = 1 / (0.75 * known + 0.25 * latest);
    }
}
