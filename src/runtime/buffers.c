#include "runtime/buffers.h"

#include <string.h>

static bool pin_shared(fg_worker *worker, size_t bytes) {
    const fg_host_calls *host = worker->id.host;
    fg_error ignored;
    memset(worker->shared_buffers, 0,
           bytes); /* a page lies on the NUMA node of the first thread to write it */
    worker->shared_is_pinned =
        host && host->pin(worker->id.ordinal, worker->shared_buffers, bytes, &ignored) == FG_OK;
    return !host || worker->shared_is_pinned;
}

fg_status fg_buffers_allocate(fg_worker *worker, fg_error *error) {
    size_t bytes = fg_capacity_bytes(worker->queue.capacity);
    if (worker->shared_buffers && !pin_shared(worker, bytes))
        worker->shared_buffers = NULL;
    if (!worker->shared_buffers && worker->encoder)
        FG_TRY(worker->encoder_backend->allocate(worker->encoder, bytes, &worker->own_buffers, error));
    else if (!worker->shared_buffers)
        FG_TRY(worker->id.backend->allocate(worker->device, bytes, &worker->own_buffers, error));
    fg_queue_set_buffers(&worker->queue,
                         worker->shared_buffers ? worker->shared_buffers : worker->own_buffers);
    for (int lane = 0; worker->encoder && lane < worker->lanes; lane++)
        FG_TRY(worker->id.backend->allocate(worker->device,
                                            worker->queue.capacity.batch * worker->image_bytes,
                                            &worker->lane_pixels[lane], error));
    return FG_OK;
}

void fg_buffers_release(fg_worker *worker) {
    const fg_backend *backend = worker->id.backend;
    for (int lane = 0; lane < FG_LANES && worker->lane_pixels[lane]; lane++)
        backend->release(worker->device, worker->lane_pixels[lane]);
    if (worker->shared_is_pinned)
        worker->id.host->unpin(worker->id.ordinal, worker->shared_buffers);
    if (worker->own_buffers && worker->encoder)
        worker->encoder_backend->release(worker->encoder, worker->own_buffers);
    else if (worker->own_buffers)
        backend->release(worker->device, worker->own_buffers);
}
