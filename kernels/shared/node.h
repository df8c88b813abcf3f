/* One node of a graph: what a kernel computes for one image. shared/element.h spells out the
 * arithmetic of each operation.
 *
 * A node holds no pointers. It names the values that it reads by their numbers in the graph, so nodes can be
 * broadcast and passed to a GPU as they are. */
#ifndef FG_SHARED_NODE_H
#define FG_SHARED_NODE_H

#include "shared/chain.h"
#include "shared/function.h"
#include "shared/layer.h"
#include "shared/operation.h"

enum {
    FG_MAX_ACCESS_RANK = 10,
    FG_MAX_FIR_TAPS = 4,
    FG_MAX_ARGUMENTS = 12, /* of an invocation */
};

typedef enum {
    FG_OPERAND_A,
    FG_OPERAND_B,
    FG_OPERAND_C,
    /* Those of the epilogue, in the order in which they act. */
    FG_OPERAND_SCALE, /* a constant for each channel */
    FG_OPERAND_BIAS,
    FG_OPERAND_IMAGE_SCALE, /* a value for each channel, which may differ between images */
    FG_OPERAND_IMAGE_SHIFT,
    FG_OPERAND_NOISE,    /* a value for each pixel */
    FG_OPERAND_RESIDUAL, /* a map */
    FG_OPERAND_COUNT,

    FG_OPERAND_MASK = FG_OPERAND_NOISE, /* of ATTENTION, which has no epilogue; may be absent */
} fg_operand_slot;

/* Value 0 stands for none. */
typedef struct {
    int value;
    int offset; /* of the first element that is read */
} fg_operand;

/* A walk over an array. An index is split into digits of these sizes, the last digit changing fastest, and
 * its element lies at the sum of each digit times its stride. */
typedef struct {
    int rank;
    int sizes[FG_MAX_ACCESS_RANK], strides[FG_MAX_ACCESS_RANK];
} fg_access;

/* What follows an operation, with every absent operand left out:
 *
 *     linear = (x * scale + bias) * image_scale + image_shift + noise + residual
 *     result = gain * activation(linear), clamped to [low, high]
 *
 * Each output of a dense layer counts as a channel of its own. */
typedef struct {
    fg_function activation;
    float gain, low, high;
    int residual_shift; /* each pixel of the residual covers 2^residual_shift rows and columns */
} fg_epilogue;

typedef struct {
    fg_op op;
    int output;       /* the value that it makes */
    fg_shape in, out; /* how it reads A, and what it writes */
    fg_operand operands[FG_OPERAND_COUNT];
    fg_access accesses[FG_OPERAND_C + 1];
    fg_epilogue epilogue;

    fg_function function; /* of ELEMENTWISE and REDUCE */
    fg_window y, x;       /* of convolutions; RESIZE and MAX_POOL use their kernels */
    int groups;           /* of convolutions and GROUP_NORM */
    int is_wide;          /* the file computes it in float64 or in integers; only the reader heeds that */

    /* What else the operation needs. Flags are ints, so that a node has no padding. */
    union {
        struct {
            int index;   /* see the operation */
            int uniform; /* NOISE is uniform in [-1, 1], not normal */
        } source;
        struct {
            int rows; /* of the table */
        } embedding;
        struct {
            int a_run, b_run; /* values in a run of each operand */
        } concat;
        struct {
            int length;
        } run; /* of REDUCE and SOFTMAX */
        struct {
            int depth; /* the columns of A */

            /* The rest is for ATTENTION. */
            int keys;
            float scale;
            int interleaves_heads; /* the output is [query][head][column] under any shape; else it is
                                      [head][query][column], and `out` has these three sides */
            int mask_strides[3];   /* by head, query and key */
        } product;
        struct {
            float epsilon;
            int is_rms; /* of LAYER_NORM: the mean is not taken away */
        } norm;
        struct {
            int takes_pairs; /* a MAX_POOL of 2 x 2 neighbours that do not overlap */
            int is_filter;   /* a RESIZE that is also a convolution of each channel with these taps, at a
                                stride of 1 and the pads of `y` and `x` */
            float taps_y[FG_MAX_FIR_TAPS], taps_x[FG_MAX_FIR_TAPS];
        } resize;
        fg_chain chain; /* of ELEMENTWISE */
    };
} fg_node;

FG_INLINE bool fg_node_has(const fg_node *node, fg_operand_slot slot) {
    return node->operands[slot].value != 0;
}

FG_INLINE bool fg_node_has_epilogue(const fg_node *node) {
    return fg_op_has(node->op, FG_TRAIT_EPILOGUE);
}

FG_INLINE bool fg_node_is_source(const fg_node *node) {
    return fg_op_has(node->op, FG_TRAIT_SOURCE);
}

FG_INLINE bool fg_node_is_convolution(const fg_node *node) {
    return node->op == FG_OP_CONV || node->op == FG_OP_TCONV;
}

FG_INLINE bool fg_node_is_chain(const fg_node *node) {
    return node->op == FG_OP_ELEMENTWISE && node->chain.length > 0;
}

/* The access through which ELEMENTWISE or GATHER reads an operand. NULL for a chain's single number. */
FG_INLINE const fg_access *fg_operand_access(const fg_node *node, int slot) {
    int owner = slot <= FG_OPERAND_C ? slot : node->chain.shared_accesses[slot - FG_CHAIN_MAIN_OPERANDS];
    return owner <= FG_OPERAND_C ? &node->accesses[owner] : NULL;
}

/* Whether B holds weights. */
FG_INLINE bool fg_node_has_weights(const fg_node *node) {
    return fg_op_has(node->op, FG_TRAIT_WEIGHTS);
}

/* The output as the epilogue counts its pixels and channels. */
FG_INLINE fg_shape fg_node_epilogue_shape(const fg_node *node) {
    return node->op == FG_OP_DENSE ? fg_shape_flat(node->out) : node->out;
}

FG_INLINE bool fg_epilogue_clamps(const fg_epilogue *epilogue) {
    return epilogue->low > -INFINITY || epilogue->high < INFINITY;
}

/* Whether the epilogue has no operand but a bias. */
FG_INLINE bool fg_node_only_has_bias(const fg_node *node) {
    for (int slot = FG_OPERAND_SCALE; slot < FG_OPERAND_COUNT; slot++)
        if (slot != FG_OPERAND_BIAS && node->operands[slot].value)
            return false;
    return true;
}

/* Whether the epilogue is no more than a bias and an activation. */
FG_INLINE bool fg_node_is_plain(const fg_node *node) {
    return fg_node_only_has_bias(node) && node->epilogue.gain == 1 && !fg_epilogue_clamps(&node->epilogue);
}

/* Whether the epilogue is at most a bias. */
FG_INLINE bool fg_has_linear_epilogue(const fg_node *node) {
    return fg_node_is_plain(node) && node->epilogue.activation.kind == FG_FUNCTION_NONE;
}

FG_INLINE bool fg_has_empty_epilogue(const fg_node *node) {
    return fg_has_linear_epilogue(node) && !fg_node_has(node, FG_OPERAND_BIAS);
}

/* Of a node with weights. A dense layer is a 1x1 convolution of a single pixel. */
FG_INLINE fg_conv fg_node_conv(const fg_node *node) {
    fg_conv conv = {node->in, node->out, node->y, node->x, node->groups, node->op == FG_OP_TCONV};
    fg_conv dense = {fg_shape_flat(node->in), fg_shape_flat(node->out), {1, 1, 1, 0}, {1, 1, 1, 0}, 1, false};
    return node->op == FG_OP_DENSE ? dense : conv;
}

FG_INLINE int fg_access_position(const fg_access *access, unsigned index) {
    int position = 0;
    for (int axis = access->rank - 1; axis > 0; axis--) {
        position += (int)(index % (unsigned)access->sizes[axis]) * access->strides[axis];
        index /= (unsigned)access->sizes[axis];
    }
    return access->rank > 0 ? position + (int)index * access->strides[0] : 0;
}

/* Where an element of one of the matrices lies. */
FG_INLINE int fg_matrix_position(const fg_access *access, int matrix, int row, int column) {
    return matrix * access->strides[0] + row * access->strides[1] + column * access->strides[2];
}

/* The results of MATMUL or ATTENTION as matrices (or heads), rows (or queries) and columns. */
FG_INLINE fg_shape fg_product_shape(const fg_node *node) {
    const fg_access *a = &node->accesses[FG_OPERAND_A];
    fg_shape heads = {a->sizes[0], a->sizes[1], node->accesses[FG_OPERAND_C].sizes[2]};
    return node->op == FG_OP_ATTENTION ? heads : node->out;
}

/* Where a row of the results of MATMUL or ATTENTION starts in the output. */
FG_INLINE int fg_product_position(const fg_node *node, int matrix, int row) {
    fg_shape shape = fg_product_shape(node);
    return (node->product.interleaves_heads ? row * shape.height + matrix : matrix * shape.width + row) *
           shape.channels;
}

FG_INLINE int fg_mask_position(const fg_node *node, int head, int query, int key) {
    const int *strides = node->product.mask_strides;
    return head * strides[0] + query * strides[1] + key * strides[2];
}

/* The pixel of the residual that is added to this one. */
FG_INLINE int fg_residual_pixel(int shift, int width, int y, int x) {
    return (y >> shift) * (width >> shift) + (x >> shift);
}

#endif
