/* Float32 loops for any node, for one image. They are what the faster kernels fall back to. */
#ifndef FG_CPU_PLAIN_H
#define FG_CPU_PLAIN_H

#include "cpu/simd.h"

/* Each operand starts at its offset. */
typedef const float *fg_cpu_operands[FG_OPERAND_COUNT];

/* Floats of scratch memory that fg_plain_node needs. */
size_t fg_plain_scratch(const fg_node *node);

/* Any node but those that read the batch, with its epilogue. */
void fg_plain_node(const fg_node *node, const fg_simd *simd, const fg_cpu_operands operands, float *scratch,
                   float *out);

/* The node's epilogue from `first` on, over a whole map. `out` may be `in`. */
void fg_plain_epilogue(const fg_node *node, fg_operand_slot first, const fg_simd *simd,
                       const fg_cpu_operands operands, const float *in, float *out);

#endif
