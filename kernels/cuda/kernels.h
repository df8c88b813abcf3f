/* The CUDA kernels, as C sees them. Every call only launches, on the given stream; pointers are device
 * memory. One launch covers fewer than 2^31 values of any map. docs/kernels-cuda.md has the design. */
#ifndef FG_CUDA_KERNELS_H
#define FG_CUDA_KERNELS_H

#include "cuda/tiles.h"
#include "shared/layer.h"
#include "shared/pixels.h"
#include "shared/seeding.h"

#include <cuda_runtime_api.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What every launch needs. A kernel sets an image's flag where its arithmetic cannot vouch for that image. */
typedef struct {
    cudaStream_t stream;
    int count;      /* images */
    uint8_t *flags; /* one per image, with room for `count` raised to a multiple of FG_TILE_COLUMNS */
} fg_launch;

/* Each loads its kernels onto the current device, so that their first launch is as quick as any other. */
cudaError_t fg_cuda_prepare_input(void);
cudaError_t fg_cuda_prepare_conv_fp32(void);
cudaError_t fg_cuda_prepare_pointwise(void);
cudaError_t fg_cuda_prepare_planes(void);
cudaError_t fg_cuda_prepare_calibration(void);
cudaError_t fg_cuda_prepare_conv_mma(bool *usable);     /* not below sm_80 */
cudaError_t fg_cuda_prepare_head_mma(int shared_limit); /* only where conv_mma is usable */
cudaError_t fg_cuda_prepare_conv_sm90(void);            /* these two only on sm_90 */
cudaError_t fg_cuda_prepare_head_sm90(void);

/* ---- The first layer's input ---- */

typedef struct {
    const float *latents;    /* NULL: seeded */
    const int32_t *labels;   /* NULL: the image's index modulo the classes */
    const int32_t *picks;    /* the places in the batch to take; NULL: all, in order */
    const uint64_t *indices; /* NULL: they follow `first` */
    uint64_t first;
    fg_seeding seeding;
    int latent_size, class_count, label_size;
    bool label_multiplies; /* each value of the row by the latent's */
    const float *label_table;
    float energy_limit; /* flags a latent with a larger sum of squares */
} fg_cuda_source;

/* Writes each image's latent and label row, and starts its flag. */
cudaError_t fg_cuda_input(const fg_cuda_source *source, float *out, fg_launch launch);

/* ---- Float32 kernels, for every GPU and shape ---- */

/* CONV and TCONV. A dense layer is a 1x1 convolution of a 1x1 map. */
cudaError_t fg_cuda_conv_fp32(const fg_layer *layer, const float *parameters, const float *in, float *out,
                              fg_launch launch);

/* AFFINE, INSTANCE_NORM, RESIZE and GATHER. */
cudaError_t fg_cuda_pointwise(const fg_layer *layer, const float *parameters, const float *in, float *out,
                              fg_launch launch);

/* Converts the last map to pixels, and flags images that are not finite. */
cudaError_t fg_cuda_finish(const float *in, int image_size, fg_pixel_format pixels, void *images,
                           fg_launch launch);

/* ---- Maps and weights for the tensor cores ---- */

/* A value is scaled by its channel's power of two and rounded to float16: the high part. A scheme says what
 * else is kept, and so which products make up a * w. */
typedef enum {
    FG_SCHEME_HALF,  /* high * high */
    FG_SCHEME_FP8,   /* also a * low(w) + low(a) * w in FP8, which costs one more product */
    FG_SCHEME_SPLIT, /* also high(a) * low(w) + low(a) * high(w) in float16: two more */
    FG_SCHEME_COUNT,
} fg_scheme;

enum {
    FG_PITCH_UNIT = 32,       /* channels are padded with zeros to a multiple of this */
    FG_HEAD_SHIFTS = 3,       /* input columns that reach one pair of output columns */
    FG_HEAD_MAX_KERNEL = 5,   /* rows and columns of the last layer's kernel */
    FG_HEAD_MAX_CHANNELS = 4, /* of the image */
    FG_HEAD_SM90_MAX_PITCH = 256,
    FG_MEASURE_PARTS = 128,
};

FG_INLINE int fg_pitch(int channels) {
    return FG_ROUND_UP(channels, FG_PITCH_UNIT);
}

/* [plane][image][y][x][pitch] of 16 bits. Plane 0 holds the high parts, plane 1 the scheme's corrections. */
typedef struct {
    uint16_t *data;
    size_t plane_size; /* in elements; a multiple of 64 */
    fg_scheme scheme;
} fg_planes;

/* A map's power of two per channel. Channel k of a flattened map has scales[k % channels]. */
typedef struct {
    float *scales;
    fg_shape shape;
} fg_scaled_map;

/* A layer's weights as [plane][tap][row][pitch] of 16 bits, where plane 0 holds the high parts and plane s
 * the corrections of scheme s. Output k is sum * multipliers[k] + biases[k], already scaled for the next map.
 *
 * A row is an output channel, and a tap a kernel position. For the head, a tap is an input column and row
 * 8 ky + channels * parity + k is output channel k of the even or odd output column, for kernel row ky. */
typedef struct {
    uint16_t *weights;
    float *multipliers, *biases; /* [fg_pitch(out.channels)] */
    int taps, rows, pitch;
    bool head;
} fg_packed;

FG_INLINE size_t fg_packed_plane_size(fg_packed packed) {
    return (size_t)packed.taps * (size_t)packed.rows * (size_t)packed.pitch;
}

cudaError_t fg_cuda_split(const float *in, fg_scaled_map map, fg_planes out, fg_launch launch);
cudaError_t fg_cuda_join(fg_planes in, fg_scaled_map map, fg_activation activation, float *out,
                         fg_launch launch);

/* Sets the map's scales from the largest values in `values`, then applies `activation` to them in place.
 * `sparse` says that a channel may have been cut to zero by chance. `scratch` takes FG_MEASURE_PARTS floats
 * per channel. */
cudaError_t fg_cuda_measure(float *values, fg_scaled_map map, fg_activation activation, bool sparse,
                            float *scratch, fg_launch launch);

/* `out.scales` is NULL for the head. `scratch` takes FG_MEASURE_PARTS floats per output channel. */
cudaError_t fg_cuda_pack(const fg_layer *layer, const float *parameters, fg_scaled_map in, fg_scaled_map out,
                         fg_packed packed, float *scratch, cudaStream_t stream);

/* Each image's largest absolute difference; infinity where either side is not finite. */
cudaError_t fg_cuda_compare(const float *a, const float *b, int image_size, float *differences,
                            fg_launch launch);

/* ---- Tensor-core kernels ---- */

typedef struct {
    fg_layer layer; /* CONV or TCONV of one group */
    fg_packed packed;
    fg_planes in;

    float slope; /* the activation is max(x, slope x); only the heads also know tanh and the sigmoid */

    fg_planes out;      /* conv_mma and conv_sm90 */
    fg_tile_plan tiles; /* conv_sm90; its tables in device memory */

    void *images; /* the heads; aligned to 16 bytes */
    fg_pixel_format pixels;
    int multiprocessors;
} fg_tensor_call;

cudaError_t fg_cuda_conv_mma(const fg_tensor_call *call, fg_launch launch);
cudaError_t fg_cuda_conv_sm90(const fg_tensor_call *call, fg_launch launch);
cudaError_t fg_cuda_head_sm90(const fg_tensor_call *call, fg_launch launch);
cudaError_t fg_cuda_head_mma(const fg_tensor_call *call, fg_launch launch);

/* The most shared memory that head_mma needs for an input of this pitch. */
int fg_cuda_head_mma_shared_bytes(int pitch);

#ifdef __cplusplus
}
#endif

#endif
