/* The operations of a graph, each with its traits. shared/node.h says which fields each one uses. */
#ifndef FG_SHARED_OPERATION_H
#define FG_SHARED_OPERATION_H

#include "shared/portable.h"

#include <stdbool.h>

typedef enum {
    FG_TRAIT_SOURCE = 1 << 0,    /* reads the batch or the invocation, and has no operands */
    FG_TRAIT_EPILOGUE = 1 << 1,  /* ends in an epilogue */
    FG_TRAIT_WEIGHTS = 1 << 2,   /* operand B holds weights */
    FG_TRAIT_COPIES = 1 << 3,    /* each output is one of the inputs */
    FG_TRAIT_ANY_SHAPE = 1 << 4, /* computes the same values under any shape of the same size */
} fg_trait;

/* A, B and C are the node's operands. */
/* clang-format off */
#define FG_OPERATIONS(ROW) \
    /* The first values of the image's row of inputs, or seeded ones. */ \
    ROW(LATENT, "latent", FG_TRAIT_SOURCE | FG_TRAIT_ANY_SHAPE) \
    /* The row's values from `source.index` on. */ \
    ROW(INPUT, "input", FG_TRAIT_SOURCE | FG_TRAIT_ANY_SHAPE) \
    /* The image's class, as a number. */ \
    ROW(LABEL, "label", FG_TRAIT_SOURCE | FG_TRAIT_ANY_SHAPE) \
    /* Random values of stream `source.index`, counted from the invocation's first stream. */ \
    ROW(NOISE, "noise", FG_TRAIT_SOURCE | FG_TRAIT_ANY_SHAPE) \
    /* The variable that is the invocation's input number `source.index`. */ \
    ROW(VARIABLE, "variable", FG_TRAIT_SOURCE | FG_TRAIT_ANY_SHAPE) \
    /* The invocation's arguments from number `source.index` on. */ \
    ROW(ARGUMENT, "argument", FG_TRAIT_SOURCE | FG_TRAIT_ANY_SHAPE) \
    /* For each number in B, that row of A. */ \
    ROW(EMBEDDING, "embedding", FG_TRAIT_COPIES) \
    /* A run of A and a run of B, in turn. */ \
    ROW(CONCAT, "concat", FG_TRAIT_COPIES | FG_TRAIT_ANY_SHAPE) \
    /* A copy of A through its access: transposes, slices, repeats. */ \
    ROW(GATHER, "gather", FG_TRAIT_COPIES | FG_TRAIT_ANY_SHAPE) \
    /* `function` of A, B and C, each through its access; or a `chain` of functions. */ \
    ROW(ELEMENTWISE, "elementwise", FG_TRAIT_ANY_SHAPE) \
    /* Each run of A's access, combined by `function`. */ \
    ROW(REDUCE, "reduce", 0) \
    /* The softmax of each run of A. */ \
    ROW(SOFTMAX, "softmax", 0) \
    /* A B. Matrices are read through accesses of three axes: matrix, row, column. `out` has the same three. */ \
    ROW(MATMUL, "matmul", 0) \
    /* softmax(scale A B + mask) C, with a matrix for each head, read as a MATMUL reads them. */ \
    ROW(ATTENTION, "attention", 0) \
    /* The largest of the inputs that the tables of a RESIZE would add. */ \
    ROW(MAX_POOL, "max_pool", FG_TRAIT_COPIES) \
    /* A times the weights B, which are [inputs][outputs]. */ \
    ROW(DENSE, "dense", FG_TRAIT_EPILOGUE | FG_TRAIT_WEIGHTS | FG_TRAIT_ANY_SHAPE) \
    /* The convolution of A with the weights B, and the transposed one; see fg_conv. */ \
    ROW(CONV, "conv", FG_TRAIT_EPILOGUE | FG_TRAIT_WEIGHTS) \
    ROW(TCONV, "tconv", FG_TRAIT_EPILOGUE | FG_TRAIT_WEIGHTS) \
    /* A as it is: the epilogue alone. */ \
    ROW(AFFINE, "affine", FG_TRAIT_EPILOGUE) \
    /* Each of `groups` runs of channels, over all pixels, to mean 0 and variance 1. */ \
    ROW(GROUP_NORM, "group_norm", FG_TRAIT_EPILOGUE) \
    /* The channels of each pixel to mean 0 and variance 1, or with `norm.is_rms` to a mean square of 1. */ \
    ROW(LAYER_NORM, "layer_norm", FG_TRAIT_EPILOGUE) \
    /* Weighted sums along the height and the width: resizing, padding, pooling, blurring. B holds y.kernel \
     * pairs (input row, weight) for each output row, and then x.kernel pairs for each output column. A row of \
     * -1 is left out. An axis whose kernel is 0 has no pairs and stays as it is. */ \
    ROW(RESIZE, "resize", FG_TRAIT_EPILOGUE)
/* clang-format on */

#define FG_OP_ENUMERATOR(name, text, traits) FG_OP_##name,
typedef enum {
    FG_OPERATIONS(FG_OP_ENUMERATOR)
} fg_op;

#define FG_OP_BIT_IF_TRAIT(name, text, traits) | (unsigned)(((traits)&trait) != 0) << FG_OP_##name

FG_INLINE bool fg_op_has(fg_op op, fg_trait trait) {
    return (0 FG_OPERATIONS(FG_OP_BIT_IF_TRAIT)) >> op & 1;
}

#endif
