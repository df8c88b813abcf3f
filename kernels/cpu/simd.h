/* The CPU's inner loops, built once for each instruction set from simd_body.h and chosen at run time.
 *
 * All families round alike and add in the same order, so every CPU with fused multiply-add gives the same
 * bytes. They work in whole vectors: every array needs FG_LINE spare floats after its end. */
#ifndef FG_CPU_SIMD_H
#define FG_CPU_SIMD_H

#include "shared/node.h"

#include <stdbool.h>

enum {
    FG_LINE = 16,           /* floats in a cache line */
    FG_PANEL_LINES = 8,     /* lines of sums that one pixel keeps in registers */
    FG_BLOCK_CHANNELS = 64, /* one mask's worth; with a whole panel, 32 KiB of weights, which stay in L1 */
};

/* An input pixel, and where in the sums its first tap lands. */
typedef struct {
    uint32_t pixel, target;
} fg_site;

/* For each site and line l: sums[target + offsets[l]] += the sum over c of in[pixel][c] * weights[c][l]. */
typedef struct {
    const fg_site *sites;
    size_t site_count;
    const float *in; /* at the block's first channel */
    size_t pixel_stride;
    const uint64_t *masks; /* [pixel]: the block's nonzero channels; NULL: multiply them all */
    const float *weights;  /* [channels][lines][FG_LINE] */
    int channels, lines;
    const uint32_t *offsets;
    float *sums;
} fg_block;

typedef struct {
    const char *name;
    bool (*supported)(void);
    /* masks[block][pixel], from in[pixel][channels] */
    void (*find_nonzeros)(const float *in, size_t pixels, size_t channels, uint64_t *masks);
    void (*multiply)(const fg_block *block);
    /* out = activation(in + bias). `bias` may be NULL, and `out` may be `in`. */
    void (*activate)(fg_function activation, const float *in, const float *bias, size_t count, float *out);
} fg_simd;

extern const fg_simd fg_simd_avx512, fg_simd_avx2, fg_simd_portable;

/* The best family that this CPU runs, from the one named downward. NULL, or any other name, means all. */
const fg_simd *fg_simd_choose(const char *best);

#endif
