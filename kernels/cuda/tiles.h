/* The work of conv_sm90.cu as tables, built on the host. Plain C, so that it is tested without a GPU.
 *
 * A *unit* is 64 output channels by 256 columns: `pixels` neighbours of one phase of one output row, in each
 * of 256 / pixels images. A *pair* is two units, one per consumer warpgroup. A *slab* is a run of one input
 * row in those images, `halo` pixels longer than a unit; shifted by whole pixels it serves each tap of that
 * row. A *tile* is a pair at some first image. */
#ifndef FG_CUDA_TILES_H
#define FG_CUDA_TILES_H

#include "shared/layer.h"

#include <stdbool.h>

enum {
    FG_TILE_CHANNELS = 64,
    FG_TILE_COLUMNS = 256,
    FG_TILE_UNITS = 2,
    FG_TILE_MAX_SHIFTS = 5,
    FG_TILE_MAX_PHASES = 2,
    FG_TILE_MAX_SLAB_BYTES = 48 << 10,
};

typedef struct {
    int32_t y, x;                                    /* of its first input pixel; x may be outside the map */
    uint8_t shifts[FG_TILE_UNITS];                   /* bit s: the unit multiplies the slab from pixel s on */
    uint8_t taps[FG_TILE_UNITS][FG_TILE_MAX_SHIFTS]; /* by this tap's weights */
} fg_slab;

typedef struct {
    int32_t y, phase, x; /* x counts within the phase */
    int32_t channel;     /* the first */
} fg_unit;

typedef struct {
    fg_unit units[FG_TILE_UNITS];
    int32_t first_slab, slab_count;
} fg_unit_pair;

typedef struct {
    int32_t pair, image;
} fg_tile;

typedef struct {
    int pixels, halo;
    int block_count;
    const int32_t *starts; /* block b runs tiles starts[b] to starts[b + 1] - 1 */
    const fg_tile *tiles;
    const fg_unit_pair *pairs;
    const fg_slab *slabs;
    size_t bytes; /* the four tables are one allocation, from `starts` on */
} fg_tile_plan;

FG_INLINE int fg_slab_bytes(int pixels, int halo) {
    return FG_TILE_COLUMNS / pixels * (pixels + halo) * FG_TILE_CHANNELS * 2;
}

/* Why the kernel cannot run this convolution, or NULL if it can. */
const char *fg_tiles_decline(const fg_conv *conv);

/* The best width of a unit. It follows from the layer alone, as it sets the order of summation. */
int fg_tiles_choose_pixels(const fg_conv *conv);

/* Deals the tiles of up to `batch` images to blocks. False if memory ran out. Free with fg_tiles_free. */
bool fg_tiles_plan(const fg_conv *conv, int pixels, int batch, int block_count, fg_tile_plan *plan);
void fg_tiles_free(fg_tile_plan *plan);

/* The same plan, for a copy of its tables at `copy`. */
fg_tile_plan fg_tiles_moved(fg_tile_plan plan, const void *copy);

#endif
