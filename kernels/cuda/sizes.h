/* The sizes that the planner and a kernel must agree on: limits, tiles and scratch memory. Plain C. */
#ifndef FG_CUDA_SIZES_H
#define FG_CUDA_SIZES_H

#include "cuda/formats.h"

/* Nodes that do not depend on each other. Each is so little work that a launch of its own would take longer.
 */
enum {
    FG_MAX_SMALL_CALLS = 6,
};

/* The columns whose sums one warp of conv_mma holds, and so one part of `rgb`. */
enum {
    FG_MMA_WARP_COLUMNS = 64,
};

/* The shared memory that output_mma needs at most for an input of this pitch. */
enum {
    FG_OUTPUT_MMA_STAGE_BYTES =
        4 * 4 * (32 + FG_OUTPUT_SHIFTS - 1) * 2 * FG_PITCH_UNIT, /* of one plane, for all warps */
};

FG_INLINE int fg_output_mma_shared_bytes(int planes, int kernel_rows, int pitch) {
    return planes *
           (FG_OUTPUT_MMA_STAGE_BYTES + FG_OUTPUT_SHIFTS * kernel_rows * 8 * FG_MIN(pitch, 1 << 16) * 2);
}

/* ---- conv_gemm_sm90.cu ---- */

enum {
    FG_GEMM_ITEM_ROWS = 256,    /* that a cluster of two multiprocessors multiplies at once */
    FG_GEMM_COLUMNS = 192,      /* of a tile whose epilogue queues its values as float32 */
    FG_GEMM_WIDE_COLUMNS = 256, /* and as float16 */
    FG_GEMM_MIN_COLUMNS = 128,
};

/* How far past the input's last pixel the first tap of the last output lies. */
FG_INLINE int fg_gemm_box_end(fg_axis axis) {
    return (axis.out - 1) * axis.window.stride - axis.window.pad - (axis.in - 1);
}

/* The limits of TMA's im2col mode. */
FG_INLINE bool fg_gemm_takes_axis(fg_axis axis) {
    const int most = 127;
    int end = fg_gemm_box_end(axis);
    return !axis.transposed && axis.window.stride <= 8 && axis.window.pad >= 0 && axis.window.pad <= most &&
           end >= -most && end <= most && axis.window.kernel * axis.window.dilation <= most;
}

/* ---- norm.cu ---- */

FG_INLINE int fg_norm_parts(const fg_node *node) {
    return (int)FG_CEIL_DIV(fg_shape_pixels(node->in), 64);
}

FG_INLINE size_t fg_norm_scratch_bytes(const fg_node *node) {
    return ((size_t)node->groups + (size_t)fg_norm_parts(node) * (size_t)fg_pitch(node->in.channels)) * 2 *
           sizeof(float);
}

/* ---- group_norm.cu and layer_norm.cu ---- */

enum {
    FG_GROUP_NORM_MAX_SLAB = 256,
    FG_GROUP_NORM_MAX_CHUNKS = 32,
    FG_LAYER_NORM_MAX_CHANNELS = 3072,
};

/* A block takes a *slab* of whole groups of channels, in a *chunk* of one image's pixels. */
typedef struct {
    int slab, chunks; /* a slab of 0: none fits */
} fg_group_norm_blocks;

FG_INLINE fg_group_norm_blocks fg_group_norm_blocks_of(const fg_node *node) {
    const int chunk_pixels = 1024;
    int channels = node->in.channels, width = channels / node->groups;
    size_t pixels = fg_shape_pixels(node->in);
    fg_group_norm_blocks blocks = {
        0, (int)FG_MIN(FG_CEIL_DIV(pixels, (size_t)chunk_pixels), (size_t)FG_GROUP_NORM_MAX_CHUNKS)};
    /* A block can hold 32 channels of a whole chunk in its registers, or more of fewer pixels. */
    int wanted = blocks.chunks > 1 ? 64 : 32 * chunk_pixels / (int)pixels;
    for (int slab = width; slab <= FG_GROUP_NORM_MAX_SLAB && blocks.slab < wanted; slab += width)
        if (slab % (2 * FG_GROUP_CHANNELS) == 0 && channels % slab == 0)
            blocks.slab = slab;
    return blocks;
}

/* Each chunk's sums, and with several chunks a factor and a term for each channel. */
FG_INLINE size_t fg_group_norm_scratch_bytes(const fg_node *node) {
    size_t chunks = (size_t)fg_group_norm_blocks_of(node).chunks;
    return 2 * (chunks * (size_t)node->groups * sizeof(double) +
                (chunks > 1 ? (size_t)node->in.channels * sizeof(float) : 0));
}

/* The convolution before a group norm may leave its *moments*: the sum and the sum of squares of each four
 * channels, in each warp's pixels of a tile, as [image][warp][channel / 4] of float2. */
enum {
    FG_MOMENT_CHANNELS = 4,
    FG_MOMENT_PIXELS = FG_PATCH_ROWS / 4,
};

FG_INLINE size_t fg_moments_bytes(fg_shape shape) {
    return fg_shape_size(shape) / ((size_t)FG_MOMENT_CHANNELS * FG_MOMENT_PIXELS) * 2 * sizeof(float);
}

/* ---- attention_mma.cu ---- */

/* In tiles of 16 x 16. The queries are [query][depth], the keys [key][depth] and the values [key][column]. */
typedef struct {
    int queries, keys, depth, columns, warp_columns;
} fg_attention_tiles;

FG_INLINE fg_attention_tiles fg_attention_tiles_of(const fg_node *node) {
    const int most_warp_columns = 6;
    fg_shape shape = fg_product_shape(node);
    int needed = FG_CEIL_DIV(shape.channels, 16);
    int warp_columns = FG_ROUND_UP(FG_CEIL_DIV(needed, FG_CEIL_DIV(needed, most_warp_columns)), 2);
    fg_attention_tiles tiles = {FG_CEIL_DIV(shape.width, 32) * 2, FG_CEIL_DIV(node->product.keys, 32) * 2,
                                FG_CEIL_DIV(node->product.depth, 16), FG_ROUND_UP(needed, warp_columns),
                                warp_columns};
    return tiles;
}

FG_INLINE size_t fg_attention_head_tiles(fg_attention_tiles tiles) {
    return (size_t)(tiles.queries + tiles.keys) * (size_t)tiles.depth +
           (size_t)tiles.keys * (size_t)tiles.columns;
}

/* Two planes of float16. */
FG_INLINE size_t fg_attention_mma_scratch_bytes(const fg_node *node) {
    return (size_t)fg_product_shape(node).height * fg_attention_head_tiles(fg_attention_tiles_of(node)) * 2 *
           16 * 16 * 2;
}

/* ---- attention_sm90.cu ---- */

enum {
    FG_ATTENTION_SM90_MAX_DEPTH = 512,
};

/* Where the queries, keys or values lie in one image of a map in a scheme, in elements. */
typedef struct {
    int first, token_stride, head_stride;
    bool exists; /* false: TMA cannot read them so */
} fg_attention_strides;

/* `channels` are those of the map as it is stored. */
FG_INLINE fg_attention_strides fg_attention_strides_of(const fg_node *node, fg_operand_slot slot,
                                                       int channels) {
    const fg_access *access = &node->accesses[slot];
    int token_axis = slot == FG_OPERAND_B ? 2 : 1, pitch = fg_pitch(channels),
        offset = node->operands[slot].offset;
    int heads = access->sizes[0], tokens = access->sizes[token_axis];
    int head = heads > 1 ? access->strides[0] : channels,
        token = tokens > 1 ? access->strides[token_axis] : channels;
    fg_attention_strides strides = {offset / channels * pitch + offset % channels,
                                    token / channels * pitch + token % channels,
                                    head / channels * pitch + head % channels, false};
    /* Strides cannot step over the padding of a pixel. */
    int64_t reach = (int64_t)(offset % channels) + (int64_t)(head % channels) * (heads - 1) +
                    (int64_t)(token % channels) * (tokens - 1) + access->sizes[3 - token_axis];
    strides.exists = access->strides[3 - token_axis] == 1 && head > 0 && token > 0 &&
                     (pitch == channels || reach <= channels) &&
                     (strides.first | strides.token_stride | strides.head_stride) % FG_GROUP_CHANNELS == 0;
    return strides;
}

#endif
