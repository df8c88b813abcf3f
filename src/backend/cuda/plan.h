/* Which kernel each layer gets on a GPU, and in which arithmetic. Follows from shapes alone; calls
 * no CUDA. */
#ifndef FG_BACKEND_CUDA_PLAN_H
#define FG_BACKEND_CUDA_PLAN_H

#include "backend/backend.h"
#include "cuda/kernels.h"

/* From the least to the most that a GPU can do; each includes those before it. */
typedef enum {
    FG_FAMILY_FP32,
    FG_FAMILY_MMA,
    FG_FAMILY_SM90_SPLIT, /* Hopper's kernels without FP8 corrections */
    FG_FAMILY_SM90,
} fg_family;

typedef struct {
    fg_family family;
    int multiprocessors, shared_bytes;
} fg_gpu_abilities;

/* The arithmetic of a whole chain: an fg_scheme, or float32. A model has a ladder of tiers. Images are made
 * on the first that its probe accepts, and an image that a tier flags is made again on the next. */
typedef int fg_tier;
enum {
    FG_TIER_FLOAT32 = FG_SCHEME_COUNT,
    FG_MAX_TIERS = 3,
};

typedef struct {
    const char *name;
    cudaError_t (*launch)(const fg_tensor_call *call, fg_launch launch);
    bool head, tiled;
} fg_tensor_kernel;

typedef struct {
    fg_layer layer; /* a dense layer as a 1x1 convolution */
    bool dense;
    const fg_tensor_kernel *kernel; /* NULL: float32 on every tier */
    char declined[128];             /* why faster kernels were passed over */

    /* With a tensor kernel. The pointers are set when memory is reserved. */
    bool linked;    /* it reads the planes that the step before wrote */
    bool activates; /* it applies the layer's activation itself */
    bool takes_fp8;
    fg_scaled_map in, out;
    fg_packed packed;
    fg_tile_plan tiles;
} fg_step;

typedef struct {
    int step_count, tier_count;
    fg_step steps[FG_MAX_LAYERS];
    fg_tier tiers[FG_MAX_TIERS];
    size_t largest_map; /* values in one image's largest map, padding included */
} fg_gpu_plan;

fg_status fg_gpu_plan_model(const fg_model *model, const fg_device_options *options,
                            fg_gpu_abilities abilities, fg_gpu_plan *plan, fg_error *error);

static inline bool fg_step_multiplies(const fg_step *step) {
    return step->layer.kind == FG_LAYER_CONV || step->layer.kind == FG_LAYER_TCONV;
}

/* The scheme in which a step with a tensor kernel reads its input, on a tier other than float32. */
fg_scheme fg_step_scheme(const fg_step *step, fg_tier tier);

const char *fg_tier_name(fg_tier tier);

#endif
