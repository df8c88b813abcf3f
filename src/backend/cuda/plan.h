/* Which kernel each node gets on a GPU, what is fused into it, and what each value's readers need. It follows
 * from shapes alone, and calls no CUDA. */
#ifndef FG_BACKEND_CUDA_PLAN_H
#define FG_BACKEND_CUDA_PLAN_H

#include "backend/cuda/kernel_table.h"

typedef struct {
    const fg_gpu_kernel *kernel, *float_kernel; /* with the tensor cores, and without */
    char declined[128];                         /* why faster kernels were passed over */

    /* With the tensor cores. Nodes are named by their index, and 0 stands for none: node 0 is the latent. */
    int second; /* an AFFINE or MAX_POOL node whose value this node's epilogue also makes */
    int rgb;    /* a 1x1 convolution whose sums this node's epilogue makes */
    int resize; /* of such a convolution: a RESIZE node that makes its residual, and is computed with it */
    int host;   /* the node whose epilogue does all or part of this node's work */

    /* For a kernel with packed weights. The pointers are set when memory is reserved. */
    fg_packed packed;
    fg_tile_plan tiles;
    fg_patch_plan patches;
} fg_gpu_node;

typedef struct {
    fg_shape shape;    /* in which it is stored in a scheme */
    bool needs_scheme; /* a tensor kernel multiplies it */
    bool needs_floats; /* a kernel reads it that takes nothing else */
    bool read_as_map;  /* a kernel reads it that takes any format */
    bool may_be_half;  /* in `fast` it is stored in half precision although no tensor kernel reads it */
    bool is_residual;  /* if it may be half, it is split in `exact`, as an epilogue adds that most quickly */
    bool allows_paired, feeds_dense;
    int paired_rank;  /* among the values that allow `paired`: 0 for that whose readers have most work */
    fg_scales scales; /* its channels are 0 if it is never stored in a scheme */
} fg_gpu_value;

typedef struct {
    const fg_model *model;
    fg_gpu_abilities abilities;
    fg_gpu_node *nodes;
    fg_gpu_value *values;
    bool is_fast, uses_tensor_cores;
    int paired_value_count;
    size_t largest_map; /* values in one image's largest map, padding included */
} fg_gpu_plan;

/* Free the plan whether or not this succeeds. */
fg_status fg_gpu_plan_model(const fg_model *model, const fg_device_options *options,
                            fg_gpu_abilities abilities, fg_gpu_plan *plan, fg_error *error);
void fg_gpu_plan_free(fg_gpu_plan *plan);

/* Whether the node's kernel can store its value in a scheme. */
bool fg_gpu_writes_scheme(const fg_gpu_plan *plan, int index);

#endif
