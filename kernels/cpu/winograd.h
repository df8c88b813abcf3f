/* Convolutions by Winograd's F(4 x 4, 3 x 3). Tiles of 6 x 6 inputs are transformed to 36 points. For each
 * point, a matrix product takes the tiles from input to output channels, and a second transform gives 4 x 4
 * outputs. That is a quarter of the products of the definition.
 *
 * A transposed convolution of stride 2 is four such convolutions of the same transformed tiles, one for each
 * phase: the parity of the output's row and column. Where a phase lacks the first or the last of three taps,
 * the weights of a point are zero, and the point is skipped. */
#ifndef FG_CPU_WINOGRAD_H
#define FG_CPU_WINOGRAD_H

#include "cpu/simd.h"

/* NULL if this kernel takes the convolution, else why not. */
const char *fg_winograd_declines(const fg_conv *conv);

/* In floats. */
size_t fg_winograd_packed_size(const fg_simd *simd, const fg_conv *conv);
size_t fg_winograd_scratch_size(const fg_conv *conv);

/* How many images one call should take, so that the weights serve enough tiles. */
size_t fg_winograd_best_count(const fg_conv *conv);

void fg_winograd_pack(const fg_simd *simd, const fg_conv *conv, const float *weights, float *packed,
                      int threads);
void fg_winograd_run(const fg_cpu_call *call, const float *packed);

#endif
