/* The one place that decides how many images a device makes at once. */
#ifndef FG_RUNTIME_BATCH_SIZE_H
#define FG_RUNTIME_BATCH_SIZE_H

#include "backend/backend.h"

/* What the batches are for. A field that is 0 sets no limit. */
typedef struct {
    size_t requested;       /* by the user */
    uint64_t device_images; /* the device's even share of the job */
    int slot_count;         /* batches that the host holds at once */
    size_t buffer_bytes;    /* that one image takes in those slots */
    bool pinned;            /* the slots are pinned memory */
    size_t message_bytes;   /* that one image takes in the largest message between ranks */
    bool has_peers;         /* other devices take part in the job */
} fg_batch_demand;

/* At least 1, and at most the limits' `largest`. */
size_t fg_batch_size(const fg_batch_limits *limits, const fg_batch_demand *demand);

#endif
