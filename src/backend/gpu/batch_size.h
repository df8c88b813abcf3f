/* The batch beyond which a GPU is no faster, from its plans alone. */
#ifndef FG_BACKEND_GPU_BATCH_SIZE_H
#define FG_BACKEND_GPU_BATCH_SIZE_H

#include "backend/gpu/plan.h"

/* `plan` is that of the network with most of the model's work, and `image_bytes` the size of one result. */
size_t fg_gpu_fastest_batch(const fg_gpu_plan *plan, size_t image_bytes);

#endif
