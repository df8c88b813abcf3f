/* The CUDA kernels of a program's steps, as C sees them. Every call only launches, on the given stream;
 * pointers are device memory. One launch covers fewer than 2^31 values of any map. docs/kernels-cuda.md has
 * the design. */
#ifndef FG_CUDA_KERNELS_H
#define FG_CUDA_KERNELS_H

#include "cuda/epilogue_kind.h"
#include "cuda/sizes.h"
#include "cuda/tiles.h"
#include "shared/element_type.h"
#include "shared/pixels.h"
#include "shared/seeding.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What every launch needs. A kernel sets an image's flag where a value outgrows its arithmetic. */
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
cudaError_t fg_cuda_prepare_conv_mma(bool *usable);       /* not below sm_80 */
cudaError_t fg_cuda_prepare_output_mma(int shared_limit); /* only where conv_mma is usable */
cudaError_t fg_cuda_prepare_conv_sm90(void);              /* these two only on sm_90 */
cudaError_t fg_cuda_prepare_output_sm90(void);

/* ---- The nodes that read the batch ---- */

typedef struct {
    const float *rows;       /* NULL: the latent is seeded, and named inputs get the probe's values */
    const int32_t *labels;   /* NULL: the image's index modulo the classes */
    const uint64_t *indices; /* NULL: they follow `first` */
    uint64_t first;
    fg_seeding seeding;
    const int32_t *picks; /* the positions in the batch to take; NULL: all, in order */
    int skipped;          /* positions, or picks, before the launch's first image */
    int row_size, class_count;
    float squared_norm_limit; /* flags a latent with a larger sum of squares */

    /* Of the invocation. */
    int noise_stream;
    const float *variable; /* that a VARIABLE node reads, from the launch's first image on */
    float arguments[FG_MAX_ARGUMENTS];
} fg_cuda_source;

/* With a NULL `out`, a LATENT node only sets flags. */
cudaError_t fg_cuda_source_node(const fg_cuda_source *source, const fg_node *node, float *out,
                                fg_launch launch);

/* Copies the launch's images and their flags to the positions that `picks` names. */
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
    fg_element_type weight_type; /* of operand B; only conv_fp32 and dense_small take 16 bits */
    float *out;
} fg_float_call;

cudaError_t fg_cuda_general(const fg_float_call *call,
                            fg_launch launch); /* any node but a source, GROUP_NORM or ATTENTION */
cudaError_t fg_cuda_conv_fp32(const fg_float_call *call, fg_launch launch); /* a node with constant weights */
cudaError_t fg_cuda_attention_fp32(const fg_float_call *call, fg_launch launch);

typedef struct {
    int count;
    fg_float_call calls[FG_MAX_SMALL_CALLS];
} fg_small_calls;

cudaError_t fg_cuda_dense_small(const fg_small_calls *calls, fg_launch launch);
cudaError_t fg_cuda_general_small(const fg_small_calls *calls,
                                  fg_launch launch); /* a thread for each value */

/* ---- The epilogue of the map kernels, conv_patch_sm90 and conv_mma ---- */

/* (x * scale + bias) * image_scale + image_shift, then the gain. */
typedef struct {
    fg_floats steps[FG_OPERAND_IMAGE_SHIFT - FG_OPERAND_SCALE + 1];
    float gain;
} fg_affine;

typedef struct {
    float *table;
    int images;               /* 1 where the table is the same for all */
    int channels;             /* as the epilogue counts them */
    int map_channels;         /* of the output as a map: those of the fused output */
    const float *multipliers; /* of packed weights, or NULL */
    const float2 *statistics; /* [image][group]: mean and 1 / deviation, or NULL */
    int groups;
    fg_scales in, residual, out, fused_out;
    float high_share; /* of the input, if there are multipliers */
    bool has_out, out_is_scaled_first;
    fg_affine first_steps, fused_steps, rgb_steps;
    const float *rgb_weights; /* [channels][rgb_channels] */
    int rgb_channels;
} fg_table_call;

cudaError_t fg_cuda_epilogue_table(const fg_table_call *call, cudaStream_t stream);

typedef struct {
    fg_shape shape;
    fg_floats table, noise;
    fg_map residual;
    int residual_pixels;   /* from one image's to the next; 0 for a constant */
    fg_epilogue steps;     /* without a clamp, its gain is in the table */
    fg_map out, fused_out; /* either may be absent */
    float fused_slope;
    bool pools;      /* there is only the fused output, with the largest of each 2 x 2 pixels */
    float4 *rgb;     /* [part][image][pixel]: each part's share of the 1x1 convolution; or NULL */
    float2 *moments; /* of `out`, as sizes.h describes; or NULL */
    const uint16_t *output_weights[2]; /* high and low parts; not NULL: its one output holds those blocks */
    bool out_is_scaled_first; /* the first rows of the table hold its scale, and FG_ROW_OUT is not read */
    bool out_is_image;        /* it is then checked for NaN and infinity */
    fg_quantizer quantizer;   /* for bytes */
} fg_epilogue_call;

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

/* Leaves an GROUP_NORM's statistics at the start of `scratch`. */
cudaError_t fg_cuda_norm_statistics(const fg_node *node, fg_map in, fg_scales scales, void *scratch,
                                    fg_launch launch);

/* A norm whose epilogue has only a table and an activation. Its input's channels are a multiple of 8. */
typedef struct {
    fg_node node;
    fg_map in, out;         /* not of bytes */
    const float *in_scales; /* NULL for floats */
    fg_floats table;        /* for normalised values, with the output's scale in FG_ROW_OUT */
    void *scratch;
    const float2 *moments; /* for a group norm, if its input came with them */
} fg_norm_call;

cudaError_t fg_cuda_group_norm(const fg_norm_call *call, fg_launch launch);
cudaError_t fg_cuda_layer_norm(const fg_norm_call *call, fg_launch launch);

/* ELEMENTWISE or GATHER, eight values at a time. Maps in a scheme have no padding. */
typedef struct {
    fg_map map;
    fg_scales scales;
    int offset, image_size; /* the second is 0 for a constant */
} fg_vector_operand;

typedef struct {
    fg_node node;
    fg_vector_operand in[FG_OPERAND_COUNT], out;
} fg_elementwise_call;

cudaError_t fg_cuda_elementwise(const fg_elementwise_call *call, fg_launch launch);

/* The same for float operands with any strides. Its output may have padding. */
cudaError_t fg_cuda_strided(const fg_elementwise_call *call, fg_launch launch);

/* ---- Tensor-core kernels ---- */

typedef struct {
    fg_conv conv; /* of one group */
    fg_packed packed;
    fg_map in;
    fg_epilogue_call
        epilogue;       /* conv_sm90 and the output convolutions take only its steps and its first output */
    fg_tile_plan tiles; /* conv_sm90; its tables in device memory */
    fg_patch_plan patches;                           /* conv_patch_sm90 */
    fg_epilogue_kind epilogue_kinds[FG_MAX_TILINGS]; /* for each of those tilings, or for Winograd's one */
    int output_parts;                                /* output_sums */
} fg_tensor_call;

cudaError_t fg_cuda_conv_mma(const fg_tensor_call *call, fg_launch launch);
cudaError_t fg_cuda_conv_sm90(const fg_tensor_call *call, fg_launch launch);
cudaError_t fg_cuda_conv_gemm_sm90(const fg_tensor_call *call, fg_launch launch);
cudaError_t fg_cuda_conv_patch_sm90(const fg_tensor_call *call, fg_launch launch);
cudaError_t fg_cuda_conv_winograd_sm90(const fg_tensor_call *call, fg_launch launch);
cudaError_t fg_cuda_output_sm90(const fg_tensor_call *call,
                                fg_launch launch); /* images aligned to 16 bytes */
cudaError_t fg_cuda_output_3x3(const fg_tensor_call *call, fg_launch launch);
cudaError_t fg_cuda_output_sums(const fg_tensor_call *call, fg_launch launch); /* of an epilogue's blocks */
cudaError_t fg_cuda_output_mma(const fg_tensor_call *call, fg_launch launch);

/* ATTENTION. The mask is float32. */
typedef struct {
    fg_float_call floats; /* without its output; attention_mma reads all its operands */
    fg_scheme scheme;     /* of the products: `half` or `split` */
    fg_map out;           /* not of bytes */
    fg_scales out_scales;
    void *scratch; /* attention_mma */

    /* attention_sm90: Q, K and V in schemes, each with one scale for all its channels. */
    struct {
        fg_map map;
        fg_shape shape;
        const float *scale;
    } planes[FG_OPERAND_C + 1];
} fg_attention_call;

cudaError_t fg_cuda_attention_mma(const fg_attention_call *call, fg_launch launch);
cudaError_t fg_cuda_attention_sm90(const fg_attention_call *call, fg_launch launch);

#ifdef __cplusplus
}
#endif

#endif
