#include "runtime/batch_size.h"

enum {
    MAX_BUFFER_BYTES = 1200 << 20, /* leaves room for rank 0's other buffers within 2 GiB for each GPU */
    MAX_MESSAGE_BYTES = 256 << 20, /* MPI counts are int */
    /* Pinning memory takes as long as filling it some 25 times. With this batch a job starts sooner, and one
     * of some 10,000 images already takes all the memory that a longer one would. */
    MAX_PINNED_BATCH = 2048,
    MAX_PINNED_BYTES = 128 << 20,
    MIN_SHORT_JOB_BATCH = 256,
};

static size_t default_size(const fg_batch_limits *limits, const fg_batch_demand *demand) {
    size_t slots = (size_t)FG_MAX(1, demand->slot_count);
    size_t batch = limits->fastest;
    if (demand->buffer_bytes > 0)
        batch = FG_MIN(batch, MAX_BUFFER_BYTES / slots / demand->buffer_bytes);
    if (demand->device_images > 0 && demand->pinned)
        batch = FG_MIN(batch, MAX_PINNED_BYTES / FG_MAX(demand->buffer_bytes, 1));
    /* A sampler's GPU takes so long over a batch that neither pinning it nor writing it counts. */
    bool is_sampler = demand->pinned && limits->lanes == 1;
    if (demand->device_images > 0 && demand->pinned && !is_sampler)
        batch = FG_MIN(batch, MAX_PINNED_BATCH);
    /* A short job is cut into a batch for every slot, so that its stages still overlap. */
    if (demand->device_images > 0 && !is_sampler)
        batch = FG_MIN(batch, FG_ROUND_UP(FG_CEIL_DIV(demand->device_images, slots), MIN_SHORT_JOB_BATCH));
    /* Where batches run one at a time, equal ones let the devices finish together: four devices make 100
     * images in two rounds of 13, and not in five batches of 20. */
    if (demand->device_images > 0 && (is_sampler || (demand->has_peers && limits->lanes == 1)))
        batch = FG_CEIL_DIV(demand->device_images, FG_CEIL_DIV(demand->device_images, FG_MAX(batch, 1)));
    return batch > limits->multiple ? batch - batch % FG_MAX(1, limits->multiple) : batch;
}

size_t fg_batch_size(const fg_batch_limits *limits, const fg_batch_demand *demand) {
    size_t batch = demand->requested > 0 ? demand->requested : default_size(limits, demand);
    if (demand->message_bytes > 0)
        batch = FG_MIN(batch, MAX_MESSAGE_BYTES / demand->message_bytes);
    if (demand->device_images > 0)
        batch = FG_MIN(batch, demand->device_images);
    return FG_MAX(1, FG_MIN(batch, limits->largest));
}
