/* Large 1 x 1 convolutions, such as a transformer's linear layers, by two levels of Strassen's algorithm: 49
 * products where the definition has 64. A tile is four consecutive pixels of one image, and the channels in
 * and out are cut into quarters, so a tile and the weights are both matrices of 4 x 4 blocks.
 *
 * The algorithm adds the blocks to each other, so a large pixel or channel would pass its rounding errors to
 * small ones. Each pixel, and each row and column of the weights, is therefore scaled to the same size first.
 * Weights that no such scaling makes even are left to the direct kernel. */
#ifndef FG_CPU_STRASSEN_H
#define FG_CPU_STRASSEN_H

#include "cpu/simd.h"

bool fg_strassen_takes(const fg_conv *conv);

/* In floats. `count` is the most images of a call. */
size_t fg_strassen_packed_size(const fg_conv *conv);
size_t fg_strassen_scratch_size(const fg_conv *conv, size_t count);

void fg_strassen_pack(const fg_simd *simd, const fg_conv *conv, const float *weights, float *packed,
                      int threads);
void fg_strassen_run(const fg_cpu_call *call, const float *packed);

/* False if the weights were packed for the direct kernel, which fg_strassen_run then calls. */
static inline bool fg_strassen_is_used(const float *packed) {
    return packed[0] != 0;
}

#endif
