/* A network planned for a GPU: the kernel of each node, what is fused into it, and the formats that each
 * value's readers need. The plan follows from shapes alone. Nothing in this folder calls CUDA, so it is built
 * and tested on every machine. */
#ifndef FG_BACKEND_GPU_PLAN_H
#define FG_BACKEND_GPU_PLAN_H

#include "backend/gpu/kernel_table.h"

/* The ways in which a node's kernel also does the work of another node. fusion.c finds them. */
typedef enum {
    FG_FUSION_AFFINE, /* the epilogue stores an AFFINE node of its value, as its *fused output* */
    FG_FUSION_POOL,   /* its fused output is the largest of each 2 x 2 pixels of its value */
    FG_FUSION_GATE,   /* its fused output is the GEGLU or SwiGLU of the two halves of its channels */
    FG_FUSION_RGB,    /* it makes the sums of a 1x1 convolution to RGB, and applies the scaling before that */
    FG_FUSION_RESIZED_RESIDUAL, /* such a convolution computes the RESIZE that makes its residual */
    FG_FUSION_OUTPUT_CONV, /* it makes the products of the last 3x3 convolution; decided for each program */
    FG_FUSION_COUNT,
} fg_fusion_kind;

typedef struct {
    int nodes[FG_FUSION_COUNT]; /* FG_NO_NODE where there is no such fusion */
} fg_fusions;

/* Nodes are named by their index in the graph. Float32 programs use only `float_kernel`. */
typedef struct {
    fg_kernel_id kernel, float_kernel;
    char declined[128]; /* why faster kernels were passed over */
    fg_fusions fused;
    int fused_into; /* the node that does all or part of this one's work, or FG_NO_NODE */
    fg_kernel_layout layout;
} fg_gpu_node;

typedef struct {
    fg_shape shape; /* in which it is stored in a scheme */

    /* How its readers take it. */
    bool read_as_scheme, read_as_floats, read_in_any_format;
    bool is_residual, feeds_dense;
    bool wants_moments; /* a group norm would otherwise read it twice */
    bool refuses_paired, refuses_view;
    bool has_uniform_scale;

    /* A *view* is stored as some channels of the concatenation that reads it. Its *root* is the outermost. */
    int root, first_channel; /* the value itself and 0, unless it is a view */
    bool holds_views;

    bool may_be_half; /* no kernel needs a scheme, but one is quicker: `half` in `fast`, and for a residual
                         `split` */
    int paired_rank;  /* of a root, among those that may be `paired`: 0 where readers have most work; or -1 */
    fg_scales scales; /* its channels are 0 if it is never stored in a scheme */
} fg_gpu_value;

typedef struct {
    const fg_network *network;
    const fg_graph *graph;
    fg_gpu_abilities abilities;
    fg_gpu_node *nodes;
    fg_gpu_value *values;
    bool is_fast, uses_tensor_cores;
    int paired_value_count;
    size_t largest_map; /* values in one image's largest map, padding included */
} fg_gpu_plan;

/* Free the plan whether or not this succeeds. */
fg_status fg_gpu_plan_network(const fg_network *network, const fg_device_options *options,
                              fg_gpu_abilities abilities, fg_gpu_plan *plan, fg_error *error);
void fg_gpu_plan_free(fg_gpu_plan *plan);

/* The images of a batch of which no kernel wastes part of a tile. */
size_t fg_gpu_plan_batch_multiple(const fg_gpu_plan *plan);

static inline fg_fusions fg_no_fusions(void) {
    fg_fusions none;
    for (int kind = 0; kind < FG_FUSION_COUNT; kind++)
        none.nodes[kind] = FG_NO_NODE;
    return none;
}

static inline bool fg_fuses_any(const fg_fusions *fused) {
    fg_fusions none = fg_no_fusions();
    return memcmp(fused, &none, sizeof none) != 0;
}

static inline bool fg_fuses(const fg_fusions *fused, fg_fusion_kind kind) {
    return fused->nodes[kind] != FG_NO_NODE;
}

/* The node whose value is the fused output, or FG_NO_NODE. */
static inline int fg_fused_output(const fg_fusions *fused) {
    return fused->nodes[fg_fuses(fused, FG_FUSION_POOL)   ? FG_FUSION_POOL
                        : fg_fuses(fused, FG_FUSION_GATE) ? FG_FUSION_GATE
                                                          : FG_FUSION_AFFINE];
}

/* The AFFINE node that scales the input of a fused 1x1 convolution, or NULL. */
static inline const fg_node *fg_rgb_scaling(const fg_graph *graph, int rgb) {
    const fg_node *before = fg_value_producer(graph, graph->nodes[rgb].operands[FG_OPERAND_A].value);
    return before->op == FG_OP_AFFINE ? before : NULL;
}

static inline bool fg_gpu_writes_scheme(const fg_gpu_plan *plan, int index) {
    const fg_node *node = &plan->graph->nodes[index];
    return fg_kernel_writes_scheme(plan->nodes[index].kernel, node, plan->values[node->output].shape);
}

#endif
