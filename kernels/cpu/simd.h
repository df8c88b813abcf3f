/* The CPU's inner loops, built once for each instruction set from simd_body.h and chosen at run time.
 *
 * All families round alike and add in the same order, so every CPU with fused multiply-add gives the same
 * bytes. They work in whole vectors: every map and scratch array needs FG_LINE spare floats after its end. */
#ifndef FG_CPU_SIMD_H
#define FG_CPU_SIMD_H

#include "cpu/call.h"

#include <stdbool.h>

enum {
    FG_LINE = 16,           /* floats in a cache line */
    FG_PANEL_LINES = 8,     /* lines of sums that one pixel keeps in registers */
    FG_BLOCK_CHANNELS = 64, /* one mask's worth; with a whole panel, 32 KiB of weights, which stay in L1 */
    FG_PREFETCH_LINES = 4,
    FG_GEMM_ROWS = 6, /* of a product, whose sums are in registers together */

    /* Winograd's F(4 x 4, 3 x 3): a tile of 6 x 6 inputs gives 4 x 4 outputs from 36 products. */
    FG_WINOGRAD_INPUTS = 6,
    FG_WINOGRAD_OUTPUTS = 4,
    FG_WINOGRAD_POINTS = FG_WINOGRAD_INPUTS * FG_WINOGRAD_INPUTS,

    FG_STRASSEN_PRODUCTS = 7, /* for matrices of 2 x 2 blocks */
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

/* The transforms evaluate polynomials at 0, at plus and minus these two, and at infinity. They are exact in
 * float32, and lose less accuracy than the usual 1 and 2. */
#define FG_WINOGRAD_A 0.625f
#define FG_WINOGRAD_B 1.5f

/* Runs of FG_PREFETCH_LINES lines that the caller needs soon. A product prefetches `step` of them with each
 * group of rows in each panel, and so uses up the list. */
typedef struct {
    const float *const *runs;
    size_t count, step;
} fg_prefetch_list;

/* out[r][c] = the sum over taps t and k < depth of rows[t][r][offset + k] * weights[tap_rows[t] + k][c],
 * added in that order. The weights are a matrix of `weight_rows` rows, packed by fg_gemm_pack. */
typedef struct {
    const float *const *rows; /* [taps][row_count] */
    size_t row_count, offset, depth;
    const size_t *tap_rows;
    size_t taps;
    const float *weights;
    size_t weight_rows, columns;
    float *out; /* each row is written in whole vectors */
    size_t out_stride;
    fg_prefetch_list *prefetch; /* may be NULL */
} fg_gemm;

/* A matrix of 2 x 2 blocks. Value k of block (i, j), with c = j * quarter + k, is
 * pixels[i][c] * channel_scales[c] * factors[i]. */
typedef struct {
    const float *pixels[2], *channel_scales;
    float factors[2];
} fg_strassen_term;

/* Four blocks, a stride apart, to which sign * others are added. */
typedef struct {
    float *values; /* NULL: none */
    size_t stride;
    float sign;
    bool is_empty; /* nothing was added yet, and the values are not read */
} fg_strassen_sum;

/* The values before the epilogue of some channels of some pixels of a row. Pixel i is at column x + i * step,
 * and its values start at values[i * stride]. */
typedef struct {
    size_t image;
    int y, x, step, pixels;
    int first_channel, channels;
    const float *values;
    size_t stride;
} fg_pixel_run;

/* For each output o and i < count: out[o * count + i] combines in[position * count + i] for the `taps` pairs
 * (position, weight) of that output. */
typedef struct {
    const float *in, *pairs;
    size_t outputs, taps, count;
    bool takes_max; /* instead of the weighted sum */
    float *out;
} fg_resampling;

typedef struct fg_simd {
    const char *name;
    size_t lanes, gemm_columns; /* floats in a vector, and in a panel of packed weights */
    bool (*supported)(void);
    /* masks[block][pixel], from in[pixel][channels] */
    void (*find_nonzeros)(const float *in, size_t pixels, size_t channels, uint64_t *masks);
    void (*multiply)(const fg_block *block);
    void (*gemm)(const fg_gemm *product);
    /* out[point * stride + c], from the tile's pixels in[point][c]. */
    void (*winograd_input)(const float *const *in, size_t channels, float *out, size_t stride);
    /* out[pixel * stride + c], from the products in[point][offset + c]. */
    void (*winograd_output)(const float *const *in, size_t offset, size_t channels, float *out,
                            size_t stride);
    /* The sum of the squares of values[i] * factors[i], in whole lines. */
    float (*sum_of_squares)(const float *values, const float *factors, size_t count);
    /* out[i] = values[i] * factors[i] * factor, in whole vectors. */
    void (*scale)(const float *values, const float *factors, float factor, size_t count, float *out);
    /* out[product * stride + k], the left-hand factors of Strassen's products for the sum of two terms. */
    void (*strassen_input)(const fg_strassen_term terms[2], size_t quarter, size_t count, float *out,
                           size_t stride);
    /* Adds the 2 x 2 blocks that the products in[product * stride + k] give to both sums. */
    void (*strassen_output)(const float *in, size_t stride, size_t count, const fg_strassen_sum sums[2]);
    void (*resample)(const fg_resampling *resampling);
    /* Replaces `count` values x by the softmax of factor * x. */
    void (*softmax)(float *values, size_t count, float factor);
    /* values[i] *= activation(gates[i]), in whole vectors. */
    void (*gate)(fg_function activation, float *values, const float *gates, size_t count);
    /* Applies the node's epilogue, and writes these values of the call's output and no others. */
    void (*finish)(const fg_cpu_call *call, const fg_pixel_run *run);
} fg_simd;

extern const fg_simd fg_simd_avx512, fg_simd_avx2, fg_simd_portable;

/* Finishes row `y` of an image's output from the values before the epilogue. */
static inline void fg_finish_row(const fg_cpu_call *call, size_t image, int y, const float *values) {
    fg_shape shape = fg_node_epilogue_shape(call->node);
    call->simd->finish(call, &(fg_pixel_run){image, y, 0, 1, shape.width, 0, shape.channels, values,
                                             (size_t)shape.channels});
}

/* The best family that this CPU runs, from the one named downward. NULL, or any other name, means all. */
const fg_simd *fg_simd_choose(const char *best);

#endif
