/* What the planner knows of a GPU. */
#ifndef FG_BACKEND_GPU_ABILITIES_H
#define FG_BACKEND_GPU_ABILITIES_H

#include "backend/backend.h"

/* The levels of kernels. A GPU that runs one also runs those before it. */
typedef enum {
    FG_FAMILY_FP32,
    FG_FAMILY_MMA,
    FG_FAMILY_CUBLAS,     /* the same, with large plain products through cuBLASLt */
    FG_FAMILY_SM90_SPLIT, /* Hopper's kernels without the scheme `paired` */
    FG_FAMILY_SM90,
    FG_FAMILY_COUNT,
} fg_family;

extern const char *const fg_family_names[FG_FAMILY_COUNT];

typedef struct {
    fg_family family;
    int multiprocessors;
    int shared_bytes; /* for one block, on every GPU of the generation */

    /* The tensor cores round a sum towards zero as they add to it. A product shrinks on average by this share
     * for each 16 that are added after it. */
    float truncation_loss;
} fg_gpu_abilities;

/* `architecture` is 90 for compute capability 9.0. Only `multiprocessors` differs within a generation, and it
 * never decides a kernel, so a generation's GPUs give the same bytes. */
fg_gpu_abilities fg_gpu_abilities_of(int architecture, int multiprocessors);

/* Lowers the family to what the options allow. */
fg_status fg_gpu_limit_family(const fg_device_options *options, fg_gpu_abilities *abilities, fg_error *error);

#endif
