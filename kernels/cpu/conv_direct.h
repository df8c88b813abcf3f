/* Any convolution as matrix products. A row is an output pixel, and holds for each tap a pointer to the input
 * pixel under it, so the input is never copied. A transposed convolution takes its outputs phase by phase:
 * those whose row and column leave the same remainders by the strides use the same taps. */
#ifndef FG_CPU_CONV_DIRECT_H
#define FG_CPU_CONV_DIRECT_H

#include "cpu/simd.h"

typedef struct {
    int top, bottom, left, right; /* the first row and column, and those after the last */
} fg_rectangle;

/* In floats. */
size_t fg_direct_packed_size(const fg_simd *simd, const fg_conv *conv);
size_t fg_direct_scratch_size(const fg_conv *conv);

void fg_direct_pack(const fg_simd *simd, const fg_conv *conv, const float *weights, float *packed);

/* Makes these pixels of the output. */
void fg_direct_run(const fg_cpu_call *call, const float *packed, fg_rectangle pixels);

#endif
