/* The CUDA kernels, as C sees them. Every call only launches, on the given stream; pointers are device
 * memory. One launch covers fewer than 2^31 values of any map. docs/kernels-cuda.md has the design. */
#ifndef FG_CUDA_KERNELS_H
#define FG_CUDA_KERNELS_H

#include "cuda/columns.h"
#include "cuda/tiles.h"
#include "cuda/winograd.h"
#include "shared/node.h"
#include "shared/pixels.h"
#include "shared/seeding.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What every launch needs. A kernel sets an image's flag where its arithmetic cannot vouch for that image. */
typedef struct {
    cudaStream_t stream;
    int count;      /* images */
    uint8_t *flags; /* one per image, with room for `count` raised to a multiple of FG_TILE_COLUMNS */
    int multiprocessors;
} fg_launch;

/* Each loads its kernels onto the current device, so that their first launch is as quick as any other. */
cudaError_t fg_cuda_prepare_sources(void);
cudaError_t fg_cuda_prepare_general(void);
cudaError_t fg_cuda_prepare_conv_fp32(void);
cudaError_t fg_cuda_prepare_maps(void);
cudaError_t fg_cuda_prepare_epilogue_table(void);
cudaError_t fg_cuda_prepare_calibration(void);
cudaError_t fg_cuda_prepare_conv_mma(bool *usable);     /* not below sm_80 */
cudaError_t fg_cuda_prepare_head_mma(int shared_limit); /* only where conv_mma is usable */
cudaError_t fg_cuda_prepare_conv_sm90(void);            /* these two only on sm_90 */
cudaError_t fg_cuda_prepare_head_sm90(void);

/* ---- The nodes that read the batch ---- */

typedef struct {
    const float *rows;       /* NULL: the latent is seeded, and further inputs get the probe's values */
    const int32_t *labels;   /* NULL: the image's index modulo the classes */
    const uint64_t *indices; /* NULL: they follow `first` */
    uint64_t first;
    fg_seeding seeding;
    const int32_t *picks; /* the places in the batch to take; NULL: all, in order */
    int skipped;          /* places, or picks, before the launch's first image */
    int row_size, class_count;
    float energy_limit; /* flags a latent with a larger sum of squares */
} fg_cuda_source;

/* The latent also starts each image's flag. With a NULL `out` it does only that. */
cudaError_t fg_cuda_source_node(const fg_cuda_source *source, const fg_node *node, float *out,
                                fg_launch launch);

/* Copies the launch's images and their flags to the places that `picks` names. */
cudaError_t fg_cuda_scatter(const void *images, size_t image_bytes, const int32_t *picks, void *to,
                            uint8_t *to_flags, fg_launch launch);

/* ---- Float32 kernels, for every GPU and shape ---- */

/* An array for each image. A constant has a stride of 0, and an absent operand no data. */
typedef struct {
    const float *data;
    size_t stride;
} fg_floats;

typedef struct {
    fg_node node;
    fg_floats operands[FG_OPERAND_COUNT];
    float *out;
} fg_float_call;

cudaError_t fg_cuda_general(const fg_float_call *call, fg_launch launch);   /* any node but GROUP_NORM */
cudaError_t fg_cuda_conv_fp32(const fg_float_call *call, fg_launch launch); /* a node with constant weights */

/* Nodes that do not depend on each other. Each is so little work that a launch of its own would take longer.
 */
enum {
    FG_MAX_SMALL_CALLS = 6,
};

typedef struct {
    int count;
    fg_float_call calls[FG_MAX_SMALL_CALLS];
} fg_small_calls;

cudaError_t fg_cuda_dense_small(const fg_small_calls *calls, fg_launch launch);
cudaError_t fg_cuda_general_small(const fg_small_calls *calls,
                                  fg_launch launch); /* a thread for each value */

/* ---- Maps and weights for the tensor cores ---- */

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

/* An activation is its correction and this share of its high part. The scheme's sums are too large by its
 * inverse. */
FG_INLINE float fg_high_share(fg_map_format format) {
    return format == FG_SCHEME_PAIRED ? 63.f / 64 : 1;
}

enum {
    FG_HEAD_SHIFTS = 3,       /* input columns that reach one pair of output columns */
    FG_HEAD_MAX_KERNEL = 5,   /* rows and columns of the last layer's kernel */
    FG_HEAD_MAX_CHANNELS = 4, /* of the image */
    FG_HEAD_SM90_MAX_PITCH = 256,
    FG_HEAD_3X3_MAX_PITCH = 512,
    FG_ATTENTION_SM90_MAX_DEPTH = 64,
    FG_RGB_CHANNELS = 3,
};

/* In a scheme, [plane][image][y][x][pitch] of 16 bits: plane 0 holds the high parts, and plane 1 the
 * corrections. Otherwise [image][y][x][channels]. No data means no map. */
typedef struct {
    void *data;
    size_t plane_size; /* in elements; a multiple of 64 */
    fg_map_format format;
} fg_map;

/* A map's power of two per channel. Channel k of a flattened map has scales[k % channels]. NULL stands for 1.
 */
typedef struct {
    float *scales;
    int channels;
} fg_scales;

typedef enum {
    FG_LAYOUT_TAPS, /* [tap][output channel][pitch] */
    FG_LAYOUT_HEAD, /* the same, where a tap is an input column and row 8 ky + channels * parity + k is output
                       channel k of the even or odd output column, for kernel row ky */
    FG_LAYOUT_COLUMNS, /* as columns.h describes */
} fg_weight_layout;

/* A node's weights as 16 bits in planes: plane 0 holds the high parts, and plane s the corrections of scheme
 * s. Output k is sum * multipliers[k] + biases[k]; in the layout of taps that is already scaled for the next
 * map. */
typedef struct {
    uint16_t *weights;
    float *multipliers, *biases; /* [fg_pitch(out.channels)] */
    fg_weight_layout layout;
    int taps, rows, pitch;
    fg_columns columns;
    fg_winograd_plan winograd; /* of one plane for an input in `half`, or of two for one in `paired` */
    uint16_t *winograd_weights;
} fg_packed;

FG_INLINE size_t fg_packed_plane_size(const fg_packed *packed) {
    return packed->layout == FG_LAYOUT_COLUMNS
               ? packed->columns.plane_size
               : (size_t)packed->taps * (size_t)packed->rows * (size_t)packed->pitch;
}

/* Raises each of `peaks` to the largest magnitude of its channel, then applies `activation` to the values in
 * place. */
cudaError_t fg_cuda_measure(float *values, size_t image_size, fg_scales peaks, fg_function activation,
                            fg_launch launch);

/* Turns peaks into scales. `sparse` says that a channel may have been cut to zero by chance. */
cudaError_t fg_cuda_choose_scales(fg_scales peaks, bool sparse, cudaStream_t stream);

/* An output is the sum of `terms` products on average. `bias` may be NULL. `scratch` takes a float for each
 * output channel. */
cudaError_t fg_cuda_pack(const fg_conv *conv, float terms, const float *weights, const float *bias,
                         fg_scales in, fg_scales out, const fg_packed *packed, float *scratch,
                         cudaStream_t stream);

/* Keeps `sample_size` values of each image as its reference, or compares the image with those. */
typedef struct {
    float *reference;
    int image_size, sample_size;
    float *differences; /* NULL: keep. Each image's largest absolute difference; infinity where a value is not
                           finite */
    bool averages;      /* the mean difference instead */
} fg_sampling;

cudaError_t fg_cuda_sample(const float *images, fg_sampling sampling, fg_launch launch);

/* Adds a checksum of the bytes, a multiple of 8, to `*sum`. */
cudaError_t fg_cuda_checksum(const void *data, size_t bytes, unsigned long long *sum, cudaStream_t stream);

/* ---- The epilogue of the map kernels, conv_patch_sm90 and conv_mma ---- */

/* All of an epilogue that depends on the channel is merged into a table: [image][row][fg_pitch(channels)]. */
enum {
    FG_ROW_MULTIPLY, /* linear = x * this + the next + noise + residual * the one after */
    FG_ROW_ADD,
    FG_ROW_RESIDUAL,
    FG_ROW_OUT,             /* the first output is the result times this */
    FG_ROW_SECOND_MULTIPLY, /* the second is slope(x * this + the next); x is the first output, or without one
                               the result */
    FG_ROW_SECOND_ADD,
    FG_ROW_RGB, /* and two more: the result's weights in a 1x1 convolution to three channels */
    FG_ROW_COUNT = FG_ROW_RGB + FG_RGB_CHANNELS,
};

/* (x * scale + bias) * image_scale + image_shift, then the gain. */
typedef struct {
    fg_floats steps[FG_OPERAND_IMAGE_SHIFT - FG_OPERAND_SCALE + 1];
    float gain;
} fg_affine;

typedef struct {
    float *table;
    int images;               /* 1 where the table is the same for all */
    int channels;             /* as the epilogue counts them */
    int map_channels;         /* of the output as a map: those of the second output */
    const float *multipliers; /* of packed weights, or NULL */
    const float2 *statistics; /* [image][group]: mean and 1 / deviation, or NULL */
    int groups;
    fg_scales in, residual, out, second;
    float high_share; /* of the input, if there are multipliers */
    bool has_out, out_is_scaled_first;
    fg_affine first_steps, second_steps, rgb_steps;
    const float *rgb_weights; /* [channels][rgb_channels] */
    int rgb_channels;
} fg_table_call;

cudaError_t fg_cuda_epilogue_table(const fg_table_call *call, cudaStream_t stream);

/* An epilogue may make the products of a last 3x3 convolution instead of storing its input. Each warp then
 * stores the share that a block of pixels has in their outputs and in those around them, as
 * [part][image][block][pixel] of float4. */
enum {
    FG_HEAD_FUSED_MAX_PITCH = 256,
    FG_HEAD_BLOCK_HEIGHT = 4,
    FG_HEAD_BLOCK_WIDTH = 8,
    FG_HEAD_BLOCK_PIXELS = (FG_HEAD_BLOCK_HEIGHT + 2) * (FG_HEAD_BLOCK_WIDTH + 2),
};

/* The block that holds a pixel. `map` counts the parts and the images. */
FG_INLINE int fg_head_block(fg_shape shape, int map, int y, int x) {
    return (map * FG_CEIL_DIV(shape.height, FG_HEAD_BLOCK_HEIGHT) + y / FG_HEAD_BLOCK_HEIGHT) *
               FG_CEIL_DIV(shape.width, FG_HEAD_BLOCK_WIDTH) +
           x / FG_HEAD_BLOCK_WIDTH;
}

typedef struct {
    fg_shape shape;
    fg_floats table, noise;
    fg_map residual;
    int residual_pixels; /* from one image's to the next; 0 for a constant */
    fg_epilogue steps;   /* without a clamp, its gain is in the table */
    fg_map out, second;  /* either may be absent */
    float second_slope;
    bool pools;  /* there is only the second output, with the largest of each 2 x 2 pixels */
    float4 *rgb; /* [part][image][pixel]: each part's share of the 1x1 convolution; or NULL */
    const uint16_t *head_weights[2]; /* high and low parts; not NULL: its one output holds those blocks */
    bool out_is_scaled_first; /* the first rows of the table hold its scale, and FG_ROW_OUT is not read */
    bool out_is_image;        /* it is then checked for NaN and infinity */
    fg_quantizer quantizer;   /* for bytes */
} fg_epilogue_call;

/* max(x, slope x) is no activation, ReLU, or a leaky ReLU that enlarges no value. */
FG_INLINE bool fg_is_slope(fg_function activation) {
    return activation.kind == FG_FUNCTION_NONE || activation.kind == FG_FUNCTION_RELU ||
           (activation.kind == FG_FUNCTION_LEAKY_RELU && fabsf(activation.a) <= 1);
}

FG_INLINE float fg_slope_of(fg_function activation) {
    return activation.kind == FG_FUNCTION_NONE         ? 1
           : activation.kind == FG_FUNCTION_LEAKY_RELU ? activation.a
                                                       : 0;
}

/* ---- Kernels that pass over a map in any format ---- */

typedef struct {
    fg_node node;
    fg_map in;
    const float *resize_tables;
    int rgb_parts; /* for fg_cuda_rgb */
    fg_epilogue_call epilogue;
} fg_map_call;

cudaError_t fg_cuda_affine(const fg_map_call *call, fg_launch launch); /* the epilogue alone */
cudaError_t fg_cuda_resize(const fg_map_call *call, fg_launch launch);
cudaError_t fg_cuda_fir(const fg_map_call *call, fg_launch launch); /* a filter; channels in multiples of 8 */

/* Adds up the parts of another epilogue's `rgb`, which are its input. Its other maps are floats or the image.
 * If the call's node is a RESIZE, the residual passes through that. */
cudaError_t fg_cuda_rgb(const fg_map_call *call, fg_launch launch);

/* Leaves an GROUP_NORM's statistics at the start of `scratch`, which has so many bytes for each image. */
cudaError_t fg_cuda_norm_statistics(const fg_node *node, fg_map in, fg_scales scales, void *scratch,
                                    fg_launch launch);
size_t fg_cuda_norm_scratch_bytes(const fg_node *node);

/* ---- Tensor-core kernels ---- */

typedef struct {
    fg_conv conv; /* of one group */
    fg_packed packed;
    fg_map in;
    fg_epilogue_call epilogue; /* conv_sm90 and the heads take only its steps and its first output */
    fg_tile_plan tiles;        /* conv_sm90; its tables in device memory */
    fg_patch_plan patches;     /* conv_patch_sm90 */
    int head_parts;            /* head_sums */
} fg_tensor_call;

cudaError_t fg_cuda_conv_mma(const fg_tensor_call *call, fg_launch launch);
cudaError_t fg_cuda_conv_sm90(const fg_tensor_call *call, fg_launch launch);
cudaError_t fg_cuda_conv_patch_sm90(const fg_tensor_call *call, fg_launch launch);
cudaError_t fg_cuda_conv_winograd_sm90(const fg_tensor_call *call, fg_launch launch);
cudaError_t fg_cuda_head_sm90(const fg_tensor_call *call, fg_launch launch); /* images aligned to 16 bytes */
cudaError_t fg_cuda_head_3x3(const fg_tensor_call *call, fg_launch launch);
cudaError_t fg_cuda_head_sums(const fg_tensor_call *call, fg_launch launch); /* of an epilogue's blocks */
cudaError_t fg_cuda_head_mma(const fg_tensor_call *call, fg_launch launch);

/* The columns whose sums one warp of conv_mma holds, and so one part of `rgb`. */
enum {
    FG_MMA_WARP_COLUMNS = 64,
};

/* The most shared memory that head_mma needs for an input of this pitch. */
int fg_cuda_head_mma_shared_bytes(int pitch);

/* ATTENTION of float32 values. */
typedef struct {
    fg_float_call floats; /* without its output */
    fg_scheme scheme;     /* of the products: `half` or `split` */
    fg_map out;           /* not of bytes */
    fg_scales out_scales;
    void *scratch; /* so many bytes for each image as the kernel asks for */
} fg_attention_call;

cudaError_t fg_cuda_attention_mma(const fg_attention_call *call, fg_launch launch);
size_t fg_cuda_attention_mma_scratch_bytes(const fg_node *node);
cudaError_t fg_cuda_attention_sm90(const fg_attention_call *call, fg_launch launch);
size_t fg_cuda_attention_sm90_scratch_bytes(const fg_node *node);

#ifdef __cplusplus
}
#endif

#endif
