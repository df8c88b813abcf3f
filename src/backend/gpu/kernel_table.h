/* The table of a GPU's kernels: what each takes, reads and writes. A node gets the first that does not
 * decline it. backend/cuda/launch.c starts each by its id. */
#ifndef FG_BACKEND_GPU_KERNEL_TABLE_H
#define FG_BACKEND_GPU_KERNEL_TABLE_H

#include "backend/gpu/abilities.h"
#include "cuda/epilogue_kind.h"
#include "cuda/sizes.h"
#include "cuda/tiles.h"

/* In the order in which they are tried. */
typedef enum {
    FG_KERNEL_AFFINE, /* the epilogue alone, which also converts between formats */
    FG_KERNEL_GROUP_NORM,
    FG_KERNEL_NORM,
    FG_KERNEL_LAYER_NORM,
    FG_KERNEL_FIR,
    FG_KERNEL_RESIZE,
    FG_KERNEL_DENSE_SMALL,
    FG_KERNEL_OUTPUT_SM90,
    FG_KERNEL_OUTPUT_MMA,
    FG_KERNEL_OUTPUT_3X3,
    FG_KERNEL_CONV_SM90,
    FG_KERNEL_CONV_PATCH_SM90,
    FG_KERNEL_CONV_MMA,
    FG_KERNEL_CONV_FP32,
    FG_KERNEL_ATTENTION_SM90,
    FG_KERNEL_ATTENTION_MMA,
    FG_KERNEL_ATTENTION_FP32,
    FG_KERNEL_SOURCE,
    FG_KERNEL_GENERAL_SMALL,
    FG_KERNEL_ELEMENTWISE,
    FG_KERNEL_STRIDED,
    FG_KERNEL_GENERAL, /* takes every node that is left */

    /* These are never tried. A program or a fusion puts them in another's place. */
    FG_KERNEL_CONV_WINOGRAD_SM90, /* for conv_patch_sm90, where the input has its plan's planes */
    FG_KERNEL_CONV_GEMM_SM90,     /* for a wide convolution that it computes sooner; see gemm.c */
    FG_KERNEL_CUBLAS,             /* for a large 1x1 convolution: its sums as floats, and then `affine` */
    FG_KERNEL_RGB,                /* what is left of a 1x1 convolution whose sums another epilogue makes */
    FG_KERNEL_OUTPUT_SUMS, /* what is left of output_3x3 where the epilogue before it makes the products */
    FG_KERNEL_CONCAT,      /* no launch: its operands are written side by side */
    FG_KERNEL_COUNT,
} fg_kernel_id;

typedef enum {
    FG_PACKS_WEIGHTS = 1 << 0,    /* it multiplies operand A, in a scheme, by packed weights */
    FG_READS_PLANES = 1 << 1,     /* A, B and C are in schemes, each with one scale for all channels */
    FG_READS_MAP = 1 << 2,        /* A is in any format */
    FG_READS_VECTORS = 1 << 3,    /* A, B and C are in any format that has no padding */
    FG_HAS_TABLE = 1 << 4,        /* its epilogue reads the table of formats.h */
    FG_FULL_EPILOGUE = 1 << 5,    /* it has epilogue.cuh: a residual in any format, and fused nodes */
    FG_WRITES_SCHEMES = 1 << 6,   /* besides floats, unless it packs weights and has no table */
    FG_WRITES_IMAGE = 1 << 7,     /* the network's output: floats that it checks, or bytes */
    FG_TAKES_PAIRED = 1 << 8,     /* of the schemes that it multiplies */
    FG_TAKES_VIEWS = 1 << 9,      /* its maps may be some channels of wider ones */
    FG_SHARES_LAUNCH = 1 << 10,   /* up to FG_MAX_SMALL_CALLS independent nodes run at once */
    FG_NORMALIZES = 1 << 11,      /* its table acts on normalised values */
    FG_MULTIPLIES_MAPS = 1 << 12, /* attention on the tensor cores */
} fg_kernel_trait;

/* How a kernel reads one operand. */
typedef enum {
    FG_READ_FLOATS,
    FG_READ_ANY,
    FG_READ_SCHEME,
} fg_reading;

/* What a kernel may ask about a node. */
typedef struct {
    const fg_graph *graph;
    const fg_node *node;
    fg_gpu_abilities abilities;
    double share;                          /* of the network's work */
    int stored_channels[FG_OPERAND_C + 1]; /* with which a later kernel reads the operand in a scheme; or 0 */
    bool only_multiplied;                  /* its one reader is a convolution that tensor kernels take */
} fg_candidate;

/* What a kernel with packed weights works out for its node. The pointers are set when memory is reserved. */
typedef struct {
    fg_packed packed;
    fg_tile_plan tiles;    /* conv_sm90 */
    fg_patch_plan patches; /* conv_patch_sm90 */
} fg_kernel_layout;

typedef struct {
    const char *name;
    fg_family family; /* the least that has it */
    /* Why it cannot run the node: NULL if it can, "" if it is not meant for such a node. */
    const char *(*declines)(const fg_candidate *candidate);
    unsigned traits;

    /* The rest is optional. `winograd_planes` is 0 where Winograd's form is not wanted. */
    fg_weight_layout layout;
    void (*plan)(const fg_conv *conv, int winograd_planes, fg_kernel_layout *layout);
    size_t (*scratch_bytes)(const fg_node *node); /* for each image */
    int batch_multiple;                           /* the images of one of its tiles, whose tables it needs */
} fg_gpu_kernel;

extern const fg_gpu_kernel fg_gpu_kernels[FG_KERNEL_COUNT];

static inline bool fg_kernel_has(fg_kernel_id kernel, unsigned any_of_traits) {
    return (fg_gpu_kernels[kernel].traits & any_of_traits) != 0;
}

/* A dense layer takes a whole image for one pixel, so its maps can have no gaps. */
static inline bool fg_kernel_takes_views(fg_kernel_id kernel, const fg_node *node) {
    return fg_kernel_has(kernel, FG_TAKES_VIEWS) && node->op != FG_OP_DENSE;
}

/* Appends to `declined` why faster kernels were passed over. */
fg_kernel_id fg_gpu_choose_kernel(const fg_candidate *candidate, char *declined, size_t size);

/* `stored` is the shape in which the operand's value is kept in a scheme. */
fg_reading fg_kernel_reading(fg_kernel_id kernel, const fg_node *node, int slot, fg_shape stored);

/* Whether the kernel can write its node's value in a scheme, in the shape `stored`. */
bool fg_kernel_writes_scheme(fg_kernel_id kernel, const fg_node *node, fg_shape stored);

/* The shape in which a kernel wants an operand that it reads in a scheme, unless a later reader has chosen.
 */
fg_shape fg_scheme_shape(const fg_graph *graph, const fg_node *node, int slot);

#endif
