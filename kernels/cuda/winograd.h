/* Winograd's minimal filtering along the height, as conv_winograd_sm90.cu computes it. Plain C, so that it is
 * tested without a GPU.
 *
 * Two outputs y0 and y1, one above the other, read the inputs d0, d1 and so on with the taps g0, g1 and so
 * on. They share the *inner* products, and each has one *outer* product of its own:
 *
 *     three taps   a = (g0 + g1 + g2) / 2 (d1 + d2)    y0 = a + b / 2 + g0 (d0 - d2)
 *                  b = (g1 - g0 - g2) (d1 - d2)        y1 = a - b / 2 - g2 (d1 - d3)
 *     two taps     a = (g0 + g1) d1                    y0 = a + g0 (d0 - d1)
 *                                                      y1 = a - g1 (d1 - d2)
 *
 * That is four products for six, or three for four. The taps along the width stay as they are.
 *
 * With two planes, each product is the two of `paired` or the three of `split`. What rounding takes from a
 * sum of high parts then joins the sum of their corrections.
 *
 * A block's weights lie in the order in which they are multiplied: [chunk of input channels][inner or outer]
 * [tap along x][16 input channels][plane][product of two][input channel / 8][column][8]. A chunk is
 * FG_PATCH_CHANNELS / planes channels. Even chunks begin with the
 * inner products and odd chunks with the outer. With two taps, the two inner products are those of the two
 * taps along x. */
#ifndef FG_CUDA_WINOGRAD_H
#define FG_CUDA_WINOGRAD_H

#include "cuda/columns.h"

enum {
    FG_WINOGRAD_STEP = 16, /* input channels of one product */
    FG_WINOGRAD_MAX_TAPS = 3,
};

typedef struct {
    int taps; /* along y; 0 if the convolution does not suit */
    int planes;
    int block_products;     /* of all input channels */
    size_t size;            /* of the weights, in elements */
    fg_patch_tiling tiling; /* in strips */
} fg_winograd_plan;

/* Which weights a product takes. */
typedef struct {
    int tap_x, first_channel, plane;
    float shares[FG_WINOGRAD_MAX_TAPS]; /* of the taps along y */
} fg_winograd_product;

/* `index` counts a block's products. */
FG_INLINE fg_winograd_product fg_winograd_product_at(const fg_columns *columns, int planes, int index) {
    const int taps = columns->y[0].count, taps_x = columns->x[0].count;
    const int steps = FG_PATCH_CHANNELS / FG_WINOGRAD_STEP;
    const int inner_count = (taps - 1) * taps_x * steps, outer_count = 2 * taps_x * steps;
    const int whole = inner_count + outer_count, chunk = index / whole;
    const int leading = chunk % 2 ? outer_count : inner_count;
    const bool trails = index % whole >= leading, outer = trails != (chunk % 2 == 1);
    const int slot = index % whole - (trails ? leading : 0), is_odd = slot % 2;
    const int step = chunk * steps + slot / 2 % steps;
    fg_winograd_product product = {
        slot / 2 / steps, step / planes * FG_WINOGRAD_STEP, step % planes, {0, 0, 0}};
    if (outer) {
        product.shares[is_odd ? taps - 1 : 0] = is_odd ? -1.f : 1.f;
    } else if (taps == 2) {
        product.shares[0] = product.shares[1] = 1;
        product.tap_x = is_odd;
    } else {
        product.shares[0] = product.shares[2] = is_odd ? -1.f : 0.5f;
        product.shares[1] = is_odd ? 1.f : 0.5f;
    }
    return product;
}

#ifdef __cplusplus
extern "C" {
#endif

/* `direct` is the plan that it must beat. */
fg_winograd_plan fg_winograd_plan_of(const fg_conv *conv, const fg_columns *columns,
                                     const fg_patch_plan *direct, int planes);

#ifdef __cplusplus
}
#endif

#endif
