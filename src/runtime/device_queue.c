#include "runtime/device_queue.h"

#include "base/allocate.h"

fg_status fg_queue_create(fg_device_queue *queue, fg_capacity capacity, int row_size, fg_error *error) {
    queue->capacity = capacity;
    FG_TRY(FG_ALLOCATE(queue->slots, capacity.slot_count, "a device's queue", error));
    for (fg_slot *slot = queue->slots; slot < queue->slots + capacity.slot_count; slot++) {
        slot->queue = queue;
        /* These pages are never touched, and so cost nothing, if the device makes its own latents. */
        FG_TRY(
            FG_ALLOCATE(slot->rows.latents, capacity.batch * (size_t)row_size, "a batch's latents", error));
        FG_TRY(FG_ALLOCATE(slot->rows.labels, capacity.batch, "a batch's labels", error));
        FG_TRY(FG_ALLOCATE(slot->rows.indices, capacity.batch, "a batch's indices", error));
    }
    return FG_OK;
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
        if (queue->status == FG_OK)
            queue->status = slot->outcome.status;
        if (slot->outcome.status != FG_OK)
            continue;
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
