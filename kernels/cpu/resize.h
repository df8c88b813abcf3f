/* RESIZE and MAX_POOL, a row of the output at a time: along the height, then along the width, then the
 * epilogue. */
#ifndef FG_CPU_RESIZE_H
#define FG_CPU_RESIZE_H

#include "cpu/simd.h"

/* In floats. */
size_t fg_resize_scratch_size(const fg_node *node);

void fg_resize_run(const fg_cpu_call *call);

#endif
