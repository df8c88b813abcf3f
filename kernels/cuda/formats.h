/* How maps, weights and tables lie in a GPU's memory. Plain C, which the planner and the kernels share. */
#ifndef FG_CUDA_FORMATS_H
#define FG_CUDA_FORMATS_H

#include "cuda/columns.h"
#include "cuda/winograd.h"
#include "shared/node.h"

/* For the tensor cores, a value is scaled by its channel's power of two and rounded to float16: the high
 * part. A scheme says what else is kept, and so which products make up a * w. */
typedef enum {
    FG_SCHEME_HALF,   /* high * high */
    FG_SCHEME_PAIRED, /* also the product of the two corrections that rounding.cuh describes */
    FG_SCHEME_SPLIT,  /* also high(a) * low(w) + low(a) * high(w), which costs two more products */
    FG_SCHEME_COUNT,

    /* The other formats of a map, which have no scales and no padding. */
    FG_FORMAT_FLOAT = FG_SCHEME_COUNT,
    FG_FORMAT_BYTE, /* of the image only */
} fg_map_format;

typedef fg_map_format fg_scheme;

FG_INLINE bool fg_is_scheme(fg_map_format format) {
    return format != FG_FORMAT_FLOAT && format != FG_FORMAT_BYTE;
}

/* The products on the tensor cores for each product of the model. */
FG_INLINE int fg_scheme_products(fg_scheme scheme) {
    return scheme == FG_SCHEME_HALF ? 1 : scheme == FG_SCHEME_PAIRED ? 2 : 3;
}

FG_INLINE int fg_scheme_planes(fg_scheme scheme) {
    return scheme == FG_SCHEME_HALF ? 1 : 2;
}

/* A scheme's products are made in passes, from number `scheme` down to 0, which is that of the high parts. */
FG_INLINE int fg_input_plane(fg_scheme scheme, int pass) {
    return pass > 0 && pass == (int)scheme;
}

FG_INLINE int fg_weight_plane(int pass) {
    return pass == 1;
}

/* An activation is its correction and this share of its high part. The scheme's sums are too large by its
 * inverse. */
FG_INLINE float fg_high_share(fg_map_format format) {
    return format == FG_SCHEME_PAIRED ? 63.f / 64 : 1;
}

enum {
    FG_OUTPUT_SHIFTS = 3,       /* input columns that reach one pair of output columns */
    FG_OUTPUT_MAX_KERNEL = 5,   /* rows and columns of the last layer's kernel */
    FG_OUTPUT_MAX_CHANNELS = 4, /* of the image */
    FG_OUTPUT_SM90_MAX_PITCH = 256,
    FG_OUTPUT_3X3_MAX_PITCH = 512,
    FG_RGB_CHANNELS = 3,
};

/* In a scheme, [plane][image][y][x][pitch] of 16 bits: plane 0 holds the high parts, and plane 1 the
 * corrections. Otherwise [image][y][x][channels]. No data means no map. */
typedef struct {
    void *data;
    size_t plane_size; /* in elements; a multiple of 64 */
    fg_map_format format;
    int pitch; /* in a scheme: fg_pitch(channels), or more where the map is some channels of a wider one */
} fg_map;

/* A map's power of two per channel. Channel k of a flattened map has scales[k % channels]. NULL stands for 1.
 */
typedef struct {
    float *scales;
    int channels;
} fg_scales;

typedef enum {
    FG_LAYOUT_TAPS,         /* [tap][output channel][pitch] */
    FG_LAYOUT_OUTPUT_TCONV, /* the same, where a tap is an input column and row 8 ky + channels * parity + k
                       is output channel k of the even or odd output column, for kernel row ky */
    FG_LAYOUT_COLUMNS,      /* as columns.h describes */
} fg_weight_layout;

/* A node's weights as 16 bits, packed for one scheme: plane 0 holds the high parts, and plane 1 the
 * corrections. Output k is sum * multipliers[k] + biases[k]; for a kernel with no table that is already
 * scaled for the next map. */
typedef struct {
    uint16_t *weights;           /* differs between a network's programs */
    float *multipliers, *biases; /* [fg_pitch(out.channels)] */
    fg_weight_layout layout;
    int taps, rows, pitch;
    fg_columns columns;
    fg_winograd_plan winograd; /* where it has as many planes as the scheme, the weights are in this form */
} fg_packed;

FG_INLINE bool fg_packs_winograd(const fg_packed *packed, fg_scheme scheme) {
    return packed->winograd.taps && packed->winograd.planes == fg_scheme_planes(scheme);
}

FG_INLINE size_t fg_packed_plane_size(const fg_packed *packed) {
    return packed->layout == FG_LAYOUT_COLUMNS
               ? packed->columns.plane_size
               : (size_t)packed->taps * (size_t)packed->rows * (size_t)packed->pitch;
}

FG_INLINE size_t fg_packed_bytes(const fg_packed *packed, fg_scheme scheme) {
    return sizeof(uint16_t) * (fg_packs_winograd(packed, scheme)
                                   ? packed->winograd.size
                                   : (size_t)fg_scheme_planes(scheme) * fg_packed_plane_size(packed));
}

/* All of an epilogue that depends on the channel is merged into a table: [image][row][fg_pitch(channels)]. */
enum {
    FG_ROW_MULTIPLY, /* linear = x * this + the next + noise + residual * the one after */
    FG_ROW_ADD,
    FG_ROW_RESIDUAL,
    FG_ROW_OUT,            /* the first output is the result times this */
    FG_ROW_FUSED_MULTIPLY, /* the fused output is slope(x * this + the next); x is the first output, or
                              without one the result */
    FG_ROW_FUSED_ADD,
    FG_ROW_RGB, /* and two more: the result's weights in a 1x1 convolution to three channels */
    FG_ROW_COUNT = FG_ROW_RGB + FG_RGB_CHANNELS,
};

/* An epilogue may make the products of a last 3x3 convolution instead of storing its input. Each warp then
 * stores the share that a block of pixels has in their outputs and in those around them, as
 * [part][image][block][pixel] of float4. */
enum {
    FG_OUTPUT_FUSED_MAX_PITCH = 256,
    FG_OUTPUT_BLOCK_HEIGHT = 4,
    FG_OUTPUT_BLOCK_WIDTH = 8,
    FG_OUTPUT_BLOCK_PIXELS = (FG_OUTPUT_BLOCK_HEIGHT + 2) * (FG_OUTPUT_BLOCK_WIDTH + 2),
};

/* The block that holds a pixel. `map` counts the parts and the images. */
FG_INLINE int fg_output_block(fg_shape shape, int map, int y, int x) {
    return (map * FG_CEIL_DIV(shape.height, FG_OUTPUT_BLOCK_HEIGHT) + y / FG_OUTPUT_BLOCK_HEIGHT) *
               FG_CEIL_DIV(shape.width, FG_OUTPUT_BLOCK_WIDTH) +
           x / FG_OUTPUT_BLOCK_WIDTH;
}

#endif
