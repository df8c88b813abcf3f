/* One node of a generator's graph: what a kernel computes for one image. shared/element.h spells out the
 * arithmetic of each operation.
 *
 * A node holds no pointers. It names the values that it reads by their numbers in the graph, so nodes can be
 * broadcast and passed to a GPU as they are. */
#ifndef FG_SHARED_NODE_H
#define FG_SHARED_NODE_H

#include "shared/function.h"
#include "shared/layer.h"

enum {
    FG_MAX_ACCESS_RANK = 10,
    FG_MAX_FIR_TAPS = 4,
};

/* A, B and C are the node's operands. */
typedef enum {
    FG_OP_LATENT, /* the first values of the image's row of inputs, or seeded ones */
    FG_OP_INPUT,  /* the row's values from `start` on */
    FG_OP_LABEL,  /* the image's class, as a number */
    FG_OP_NOISE,  /* random values of stream number `start`: normal, or `uniform` in [-1, 1] */

    FG_OP_EMBEDDING,   /* for each number in B, that row of A, which has `length` rows */
    FG_OP_CONCAT,      /* runs of `length` values of A and of `depth` values of B, in turn */
    FG_OP_GATHER,      /* a copy of A through its access: transposes, slices, repeats */
    FG_OP_ELEMENTWISE, /* `function` of A, B and C, each through its access */
    FG_OP_REDUCE,      /* each run of `length` values of A's access, combined by `function` */
    FG_OP_SOFTMAX,     /* of each run of `length` values of A */

    /* These read matrices through accesses of three axes: matrix, row, column. `out` has the same three. */
    FG_OP_MATMUL,    /* A B, where A has `depth` columns */
    FG_OP_ATTENTION, /* softmax(`factor` A B) C, where A has `depth` columns and B has `length` */

    FG_OP_MAX_POOL, /* the largest of the inputs that the tables of a RESIZE would add */

    /* The rest end in an epilogue. */
    FG_OP_DENSE,         /* A times the weights B, which are [inputs][outputs] */
    FG_OP_CONV,          /* of A with the weights B; see fg_conv */
    FG_OP_TCONV,         /* the same, transposed */
    FG_OP_AFFINE,        /* A as it is */
    FG_OP_INSTANCE_NORM, /* each of `groups` runs of channels to mean 0 and variance 1, with `factor` as
                            epsilon */
    /* Weighted sums along the height and the width: resizing, padding, pooling, blurring. B holds y.kernel
     * pairs (input row, weight) for each output row, and then x.kernel pairs for each output column. A row of
     * -1 is left out. An axis whose kernel is 0 has no pairs and stays as it is. */
    FG_OP_RESIZE,
    FG_OP_COUNT,
} fg_op;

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

    fg_function function;
    fg_window y, x;
    int groups, start, length, depth, uniform;
    float factor;
    /* A RESIZE whose strides are 1 is also a convolution of each channel with these taps. A MAX_POOL whose
     * strides are 2 takes pairs of neighbours. */
    float taps_y[FG_MAX_FIR_TAPS], taps_x[FG_MAX_FIR_TAPS];
} fg_node;

FG_INLINE bool fg_node_has(const fg_node *node, fg_operand_slot slot) {
    return node->operands[slot].value != 0;
}

FG_INLINE bool fg_node_has_epilogue(const fg_node *node) {
    return node->op >= FG_OP_DENSE;
}

FG_INLINE bool fg_node_is_convolution(const fg_node *node) {
    return node->op == FG_OP_CONV || node->op == FG_OP_TCONV;
}

/* Whether B holds weights. */
FG_INLINE bool fg_node_has_weights(const fg_node *node) {
    return node->op == FG_OP_DENSE || fg_node_is_convolution(node);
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

/* The pixel of the residual that is added to this one. */
FG_INLINE int fg_residual_pixel(int shift, int width, int y, int x) {
    return (y >> shift) * (width >> shift) + (x >> shift);
}

#endif
