/* A device that finishes batches at a stated rate without computing. No list of devices can name it, so it
 * never makes a user's images. */
#ifndef FG_BENCH_SIMULATED_GPU_H
#define FG_BENCH_SIMULATED_GPU_H

#include "backend/backend.h"

/* The rate holds for every device that is opened afterwards. */
const fg_backend *fg_simulated_gpu(double images_per_second);

/* The device writes only the first byte of each batch, which is this. */
static inline uint8_t fg_simulated_mark(uint64_t first_image) {
    return (uint8_t)(1 + first_image % 251);
}

#endif
