/* Dense layers, transposed convolutions and stride-1 convolutions, all as one operation: each input pixel
 * multiplies its channels into the weights of every tap, and adds the results to a map of sums.
 *
 * In height, width, channel order the taps of one kernel row land side by side, whatever the stride, so a
 * row of taps is one run of floats. Runs are cut into lines, and lines are grouped into panels. A last layer
 * of 3 channels and 5 taps thus fills 15 of a line's 16 lanes. The sums have a margin that takes the taps
 * outside the image; a panel skips the pixels for which it would only reach the margin.
 *
 * A large output, or one that threads share, is made in slices of rows, each with sums of its own. */
#ifndef FG_CPU_SCATTER_H
#define FG_CPU_SCATTER_H

#include "cpu/simd.h"

typedef struct {
    int first, end;
} fg_interval;

typedef struct {
    fg_interval tap_rows; /* of the kernel */
    fg_interval columns;  /* of the input, that reach the output through this panel */
    int lines;
    uint32_t offsets[FG_PANEL_LINES];
} fg_panel;

typedef struct {
    fg_conv conv; /* restated as a TCONV */
    bool flipped; /* a CONV: its taps are in reverse order */
    bool sparse;  /* look for zeros in the input and skip them */
    int run_taps, run_lines;
    size_t sums_row; /* floats in a row of the sums */
    int slice_rows;  /* the most output rows in a slice */
    size_t panel_count;
    fg_panel *panels;
    float *weights; /* [panel][input channel][line][FG_LINE] */
    float *bias;    /* one row of the output */
} fg_scatter;

/* NULL if these kernels take the layer, else why not. */
const char *fg_scatter_declines(const fg_conv *conv);

/* Lays out and allocates; false if memory is short. Free it either way. */
bool fg_scatter_create(fg_scatter *scatter, const fg_conv *conv, bool sparse);
void fg_scatter_free(fg_scatter *scatter);

/* `bias` may be NULL. */
void fg_scatter_pack(const fg_scatter *scatter, const float *weights, const float *bias, int threads);

/* In floats, for a call with `count` images. */
size_t fg_scatter_scratch_size(const fg_scatter *scatter, size_t count);

/* How many images one call should take, so that each block of weights serves enough pixels. */
size_t fg_scatter_best_count(const fg_scatter *scatter);

/* The images' inputs must lie one after another. */
void fg_scatter_run(const fg_scatter *scatter, const fg_cpu_call *call);

/* Aligned floats with the spare line that simd.h asks for, zeroed; NULL if memory is short. Use free. */
float *fg_allocate_lines(size_t count);

#endif
