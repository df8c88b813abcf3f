/* MATMUL and ATTENTION. The right-hand matrices are packed for each image, and then a block of rows goes
 * through the product, or through both products and the softmax. So attention keeps the scores of one block
 * only. */
#ifndef FG_CPU_MATMUL_H
#define FG_CPU_MATMUL_H

#include "cpu/simd.h"

/* In floats. */
size_t fg_matmul_scratch_size(const fg_node *node);

void fg_matmul_run(const fg_cpu_call *call);

#endif
