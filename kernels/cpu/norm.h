/* GROUP_NORM, in two passes over the map. Threads share the groups of channels. */
#ifndef FG_CPU_NORM_H
#define FG_CPU_NORM_H

#include "cpu/simd.h"

/* In floats. */
size_t fg_norm_scratch_size(const fg_node *node);

void fg_norm_run(const fg_cpu_call *call);

size_t fg_layer_norm_scratch_size(const fg_node *node);
void fg_layer_norm_run(const fg_cpu_call *call);

#endif
