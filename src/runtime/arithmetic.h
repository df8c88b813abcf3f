/* Chooses one arithmetic for a job, so that an image's bytes do not depend on the device that makes it. This
 * file needs neither MPI nor CUDA. */
#ifndef FG_RUNTIME_ARITHMETIC_H
#define FG_RUNTIME_ARITHMETIC_H

#include "runtime/devices.h"

/* One device of the job. Plain data. */
typedef struct {
    bool is_gpu;
    int level;                 /* of the best family of kernels that it may use */
    int generation;            /* of a GPU: the major number of its compute capability */
    bool accepts_unlike_bytes; /* the user has named the family whose bytes depend on the generation */
} fg_device_arithmetic;

/* `kernels` is the best family that the user allows, or NULL. */
fg_device_arithmetic fg_arithmetic_of(const fg_device_info *info, bool is_gpu, fg_precision precision,
                                      const char *kernels);

/* The same for each device of a list. */
fg_status fg_arithmetic_describe(const fg_device_list *devices, fg_precision precision, const char *kernels,
                                 fg_device_arithmetic *described, fg_error *error);

/* Plain data. */
typedef struct {
    char name[48]; /* "cpu fma", "gpu sm90", "gpu mma sm_8x": equal names, equal bytes */
    char cpu_family[12],
        gpu_family[12];       /* to which the devices must be held; empty: they agree as they are */
    bool unlike_tensor_cores; /* the GPUs are of several generations, and could use tensor cores */
} fg_arithmetic;

fg_arithmetic fg_arithmetic_choose(const fg_device_arithmetic *devices, int count);

/* The `kernels` of fg_device_options for a process with or without GPUs. `allowed` is the user's, or NULL. */
const char *fg_arithmetic_kernels(const fg_arithmetic *arithmetic, bool has_gpus, const char *allowed);

#endif
