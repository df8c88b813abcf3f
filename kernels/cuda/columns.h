/* A convolution as the GEMM that conv_patch_sm90.cu, conv_gemm_sm90.cu and conv_mma.cu compute. Plain C, so
 * that it is tested without a GPU.
 *
 * A row is one position of a phase (phases.h) in one image. A column is one output channel of one phase. A
 * *block* is the columns that are multiplied at once: some channels of one phase or, where there are few
 * channels, all channels of all phases. Each block has its own taps, a rectangle of offsets into the input.
 *
 * Packed weights are [plane][block][tap][input channel / 8][column][8]. Within each 32 columns the channels
 * are so ordered that a thread's sums are 8 neighbouring channels. */
#ifndef FG_CUDA_COLUMNS_H
#define FG_CUDA_COLUMNS_H

#include "cuda/phases.h"

enum {
    FG_PITCH_UNIT = 32,
    FG_GROUP_CHANNELS = 8, /* that one thread holds of one pixel */
    FG_MAX_PHASES = 8,     /* along one axis */
    FG_MAX_BLOCK_COLUMNS = 128,
    FG_PATCH_ROWS = 128,
    FG_PATCH_CHANNELS = 64,
    FG_MAX_PATCH_PIXELS = 256,
    FG_STRIP_HEIGHT = 4,
    FG_MAX_TILINGS = 3,
};

/* The channels of a map for the tensor cores, with their padding of zeros. */
FG_INLINE int fg_pitch(int channels) {
    int unit = channels > FG_PITCH_UNIT - FG_GROUP_CHANNELS ? FG_PITCH_UNIT : FG_GROUP_CHANNELS;
    return (channels + unit - 1) & -unit; /* a GPU is slow at dividing */
}

/* The offsets first, first + step and so on along one axis. */
typedef struct {
    int first, step, count;
    int before; /* the counts of the runs before this one */
} fg_tap_run;

typedef struct {
    int width;                  /* of a block: a multiple of 32 */
    int depth;                  /* the input channels, raised to a multiple of 32 */
    int chunk;                  /* so many input channels go through all taps before the next do */
    int pitch;                  /* columns of one phase */
    int per_phase;              /* blocks */
    bool merged;                /* one block holds all phases, and each axis has one run */
    int runs_y, runs_x, taps_x; /* `taps_x` is the sum of the counts along x */
    int block_count;
    int pitch_reciprocal, phases_reciprocal; /* 2^16 over the pitch and over the phases along x, rounded up */
    size_t plane_size;                       /* in elements */
    fg_tap_run y[FG_MAX_PHASES], x[FG_MAX_PHASES];

    /* One half of the channels may be gates for the other, as in GEGLU. The columns then take 32 values and
     * their 32 gates in turn, so that a thread holds both. */
    bool is_gated;
    int first_value, first_gate;
} fg_columns;

/* The channel of a column of a convolution that has one phase. */
FG_INLINE int fg_gated_channel(const fg_columns *columns, int column) {
    int first = column & 32 ? columns->first_gate : columns->first_value;
    return columns->is_gated ? first + (column >> 6 << 5) + (column & 31) : column;
}

typedef struct {
    int run_y, run_x;
    int part;       /* which of its phase's blocks it is */
    size_t weights; /* where its own start in a plane */
} fg_column_block;

FG_INLINE fg_column_block fg_column_block_of(const fg_columns *columns, int run_y, int run_x, int part) {
    fg_column_block block = {run_y, run_x, part, 0};
    const fg_tap_run *y = &columns->y[block.run_y], *x = &columns->x[block.run_x];
    int taps_before = (y->before * columns->taps_x + y->count * x->before) * columns->per_phase +
                      block.part * y->count * x->count;
    block.weights = (size_t)taps_before * (size_t)(columns->depth * columns->width);
    return block;
}

/* Neighbouring blocks belong to different phases. */
FG_INLINE fg_column_block fg_column_block_at(const fg_columns *columns, int index) {
    return fg_column_block_of(columns, index / columns->runs_x % columns->runs_y, index % columns->runs_x,
                              index / (columns->runs_x * columns->runs_y));
}

typedef struct {
    int phase_y, phase_x, channel; /* the channel may lie past the pitch, and the phase past the last */
} fg_column;

/* `index` counts the block's columns in the order of their channels. */
FG_INLINE fg_column fg_column_at(const fg_columns *columns, fg_column_block block, int phases_x, int index) {
    fg_column column = {block.run_y, block.run_x, block.part * columns->width + index};
    if (columns->merged) {
        /* The numbers are so small that these products round down as the divisions would. */
        int phase = index * columns->pitch_reciprocal >> 16;
        column.phase_y = phase * columns->phases_reciprocal >> 16;
        column.phase_x = phase - column.phase_y * phases_x;
        column.channel = index - phase * columns->pitch;
    }
    return column;
}

/* The index of the column that the tensor cores see in this position. */
FG_INLINE int fg_column_in_slot(int slot) {
    return slot / 32 * 32 + slot % 8 / 2 * 8 + slot % 32 / 8 * 2 + slot % 2;
}

/* The tap of the kernel that joins this offset to the phase, or -1. */
FG_INLINE int fg_phase_tap(fg_axis axis, int phase, int offset) {
    int reach = axis.transposed ? phase + axis.window.pad - offset * axis.phases : offset + axis.window.pad;
    bool exists = phase < axis.phases && reach >= 0 && reach % axis.window.dilation == 0 &&
                  reach / axis.window.dilation < axis.window.kernel;
    return exists ? reach / axis.window.dilation : -1;
}

/* How conv_patch_sm90.cu cuts a rectangle of positions into tiles. A tile is `images` x `height` x `width`
 * positions. Its *patch* is the input under them: as many images of `patch_height` x `patch_width` pixels.
 * Row r of the tile's product reads the patch from pixel r / 64 * half_stride + r % 64 / 8 * group_stride + r
 * % 8 on; rows that land on no position of the tile are thrown away.
 *
 * Winograd's tiles are `in_strips` instead: 32 strips of four positions, one above the other. Row r is
 * position r / 64 + r % 16 / 8 * 2 of strip r % 64 / 16 * 8 + r % 8. */
typedef struct {
    int images, height, width;
    int patch_height, patch_width;
    int pixel_stride; /* 1 in a patch of [image][y][x], and `images` in one of [y][x][image] */
    int half_stride, group_stride;
    bool in_strips;
    int first_y, first_x, tiles_y, tiles_x;
} fg_patch_tiling;

/* All positions at once, or else the last row and the last column apart from the others. */
typedef struct {
    int count;
    fg_patch_tiling tilings[FG_MAX_TILINGS];
} fg_patch_plan;

typedef struct {
    int image, y, x;
} fg_position;

/* Whether rows r, r + 64, r + 8 and r + 72 are a strip, as they also are where the halves take the rows in
 * turn. */
FG_INLINE bool fg_tiling_has_strips(const fg_patch_tiling *tiling) {
    return tiling->in_strips || (tiling->images == 1 && tiling->height * 8 == FG_PATCH_ROWS &&
                                 tiling->width == 8 && tiling->half_stride == tiling->patch_width);
}

/* Where the input at a position of the tile lies in its patch. */
FG_INLINE int fg_patch_pixel(const fg_patch_tiling *tiling, fg_position at) {
    int line = at.image / tiling->pixel_stride * tiling->patch_height + at.y;
    return (line * tiling->patch_width + at.x) * tiling->pixel_stride + at.image % tiling->pixel_stride;
}

FG_INLINE fg_position fg_strip_row(const fg_patch_tiling *tiling, int row) {
    int strip = row % 64 / 16 * 8 + row % 8, slot = strip / tiling->pixel_stride;
    int line = slot / tiling->width * FG_STRIP_HEIGHT + row / 64 + row % 16 / 8 * 2;
    fg_position at = {line / tiling->height * tiling->pixel_stride + strip % tiling->pixel_stride,
                      line % tiling->height, slot % tiling->width};
    return at;
}

/* Within the tile. The image is negative for a row that is thrown away. */
FG_INLINE fg_position fg_patch_row(const fg_patch_tiling *tiling, int row) {
    if (tiling->in_strips)
        return fg_strip_row(tiling, row);
    int pixel = row / 64 * tiling->half_stride + row % 64 / 8 * tiling->group_stride + row % 8;
    int slot = pixel / tiling->pixel_stride;
    fg_position at = {slot / (tiling->patch_width * tiling->patch_height) * tiling->pixel_stride +
                          pixel % tiling->pixel_stride,
                      slot / tiling->patch_width % tiling->patch_height, slot % tiling->patch_width};
    if (at.image >= tiling->images || at.y >= tiling->height || at.x >= tiling->width)
        at.image = -1;
    return at;
}

#ifdef __cplusplus
extern "C" {
#endif

/* For a convolution of one group, with at most FG_MAX_PHASES phases along each axis. Blocks are 32, 64 or 128
 * columns wide, or 96 for conv_patch_sm90.cu. */
fg_columns fg_columns_of(const fg_conv *conv, bool for_patches);

/* The same for conv_gemm_sm90.cu, which has one block of all columns, and cuts its own tiles from that. */
fg_columns fg_gemm_columns_of(const fg_conv *conv);

/* The columns of such a tile, where its values can be queued as float16. */
int fg_gemm_half_columns(int pitch);

/* The time that a row's products take, in columns. */
int fg_columns_cost(const fg_columns *columns);

/* The plan with the fewest tiles for each image. Its count is 0 if no patch fits. */
fg_patch_plan fg_patch_plan_of(const fg_conv *conv, const fg_columns *columns);

#ifdef __cplusplus
}
#endif

#endif
