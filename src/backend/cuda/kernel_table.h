/* The table of a GPU's kernels. A node gets the first that does not decline it. */
#ifndef FG_BACKEND_CUDA_KERNEL_TABLE_H
#define FG_BACKEND_CUDA_KERNEL_TABLE_H

#include "backend/backend.h"
#include "cuda/kernels.h"

/* From the least to the most that a GPU can do; each includes those before it. */
typedef enum {
    FG_FAMILY_FP32,
    FG_FAMILY_MMA,
    FG_FAMILY_SM90_SPLIT, /* Hopper's kernels without the scheme `paired` */
    FG_FAMILY_SM90,
} fg_family;

typedef struct {
    fg_family family;
    int multiprocessors, shared_bytes;
} fg_gpu_abilities;

/* What a kernel may ask about a node. */
typedef struct {
    const fg_graph *graph;
    const fg_node *node;
    fg_gpu_abilities abilities;
    double share;               /* of the model's work */
    bool input_has_other_shape; /* an earlier tensor kernel reads its input in another shape */
    bool only_multiplied;       /* its one reader is a convolution that tensor kernels take */
} fg_candidate;

/* How a kernel is called, which also says which formats it takes. */
typedef enum {
    FG_CALL_SOURCE,    /* writes floats */
    FG_CALL_FLOATS,    /* reads and writes floats */
    FG_CALL_ATTENTION, /* reads floats, has a scheme for its products, and writes any format but bytes */
    FG_CALL_MAP,       /* reads and writes any format, with the full epilogue */
    FG_CALL_TENSOR,    /* reads a scheme and packed weights; their layout says what it writes */
} fg_call_kind;

typedef struct {
    const char *name;
    fg_family family; /* the least that has it */
    /* Why it cannot run the node: NULL if it can, "" if it is not meant for such a node. */
    const char *(*declines)(const fg_candidate *candidate);
    fg_call_kind call;
    fg_weight_layout
        layout; /* by columns: it writes any format; otherwise a scheme or, as a head, the image */
    bool takes_paired;
    bool floats_only;                             /* although its kind of call allows any format */
    size_t (*scratch_bytes)(const fg_node *node); /* for each image; may be NULL */
    cudaError_t (*run_floats)(const fg_float_call *call, fg_launch launch);
    cudaError_t (*run_small)(const fg_small_calls *calls, fg_launch launch); /* instead of run_floats */
    cudaError_t (*run_attention)(const fg_attention_call *call, fg_launch launch);
    cudaError_t (*run_map)(const fg_map_call *call, fg_launch launch);
    cudaError_t (*run_tensor)(const fg_tensor_call *call, fg_launch launch);
} fg_gpu_kernel;

/* The epilogue alone, which also converts between formats. */
extern const fg_gpu_kernel *const fg_gpu_affine_kernel;

/* It stands in for conv_patch_sm90 where the input has the scheme that its weights were packed for. */
extern const fg_gpu_kernel fg_gpu_winograd_kernel;

/* What is left of a 1x1 convolution to RGB whose sums another node's epilogue makes. */
extern const fg_gpu_kernel fg_gpu_rgb_kernel;

/* What is left of head_3x3 where the epilogue before it makes the products. */
extern const fg_gpu_kernel fg_gpu_head_sums_kernel;

/* Appends to `declined` why faster kernels were passed over. */
const fg_gpu_kernel *fg_gpu_choose_kernel(const fg_candidate *candidate, char *declined, size_t size);

static inline bool fg_gpu_kernel_has_epilogue(const fg_gpu_kernel *kernel) {
    return kernel->call == FG_CALL_MAP ||
           (kernel->call == FG_CALL_TENSOR && kernel->layout == FG_LAYOUT_COLUMNS);
}

#endif
