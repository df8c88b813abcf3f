/* Float32 loops for any node but GROUP_NORM, ATTENTION and those that read the batch. They are what the
 * faster kernels fall back to. */
#ifndef FG_CPU_PLAIN_H
#define FG_CPU_PLAIN_H

#include "cpu/simd.h"

/* In floats. */
size_t fg_plain_scratch_size(const fg_node *node);

void fg_plain_run(const fg_cpu_call *call);

#endif
