/* The tables of the Hopper kernel, without a GPU: every output gets each of its taps once, from the right
 * input, and every tile is dealt once. */
#include "cuda/phases.h"
#include "cuda/tiles.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    BATCH = 600,
    BLOCKS = 7,
};

static size_t tap_count(const fg_conv *conv) {
    return (size_t)conv->y.kernel * (size_t)conv->x.kernel;
}

static size_t channel_blocks(const fg_conv *conv) {
    return (size_t)FG_CEIL_DIV(conv->out.channels, FG_TILE_CHANNELS);
}

static int *tally_of(const fg_conv *conv, int *tally, int y, int x, int block, int tap) {
    size_t pixel = (size_t)y * (size_t)conv->out.width + (size_t)x;
    return tally + (pixel * channel_blocks(conv) + (size_t)block) * tap_count(conv) + tap;
}

/* Whether the definition joins this output to this input through the tap. */
static bool joins(const fg_conv *conv, int y, int x, int tap, int in_y, int in_x) {
    return fg_window_source(conv->transposed, conv->y, conv->in.height, y, tap / conv->x.kernel) == in_y &&
           fg_window_source(conv->transposed, conv->x, conv->in.width, x, tap % conv->x.kernel) == in_x;
}

static bool tally_slab(const fg_conv *conv, const fg_tile_plan *plan, fg_unit unit, const fg_slab *slab,
                       int side, int *tally) {
    for (int shift = 0; shift < FG_TILE_MAX_SHIFTS; shift++)
        for (int pixel = 0; (slab->shifts[side] >> shift & 1) && pixel < plan->pixels; pixel++) {
            int x = (unit.x + pixel) * fg_axis_x(conv).phases + unit.phase;
            int in_x = slab->x + shift + pixel;
            int tap = slab->taps[side][shift];
            if (shift > plan->halo)
                return false;
            if (x >= conv->out.width || in_x < 0 || in_x >= conv->in.width)
                continue;
            if (!joins(conv, unit.y, x, tap, slab->y, in_x))
                return false;
            ++*tally_of(conv, tally, unit.y, x, unit.channel / FG_TILE_CHANNELS, tap);
        }
    return true;
}

/* Over all images, each tap that meets the input must have been counted once per group of images. */
static bool tally_is_whole(const fg_conv *conv, int *tally, int groups) {
    for (int pixel = 0; pixel < conv->out.height * conv->out.width; pixel++)
        for (int i = 0; i < (int)(channel_blocks(conv) * tap_count(conv)); i++) {
            int y = pixel / conv->out.width;
            int x = pixel % conv->out.width;
            int tap = i % (int)tap_count(conv);
            bool meets =
                fg_window_source(conv->transposed, conv->y, conv->in.height, y, tap / conv->x.kernel) >= 0 &&
                fg_window_source(conv->transposed, conv->x, conv->in.width, x, tap % conv->x.kernel) >= 0;
            if (*tally_of(conv, tally, y, x, i / (int)tap_count(conv), tap) != (meets ? groups : 0))
                return false;
        }
    return true;
}

static bool plan_is_right(const fg_conv *conv, int pixels) {
    fg_tile_plan plan;
    int *tally = calloc(fg_shape_size(conv->out) * tap_count(conv), sizeof *tally);
    bool right = fg_tiles_plan(conv, pixels, BATCH, BLOCKS, &plan) && tally && plan.starts[0] == 0;
    int images = FG_TILE_COLUMNS / pixels;
    int groups = FG_CEIL_DIV(BATCH, images);
    int64_t group_sum = 0;
    for (int i = 0; right && i < plan.starts[BLOCKS]; i++) {
        const fg_unit_pair *pair = &plan.pairs[plan.tiles[i].pair];
        right = plan.tiles[i].image % images == 0 && plan.tiles[i].image < BATCH;
        group_sum += plan.tiles[i].image / images;
        for (int j = 0; right && j < FG_TILE_UNITS * pair->slab_count; j++)
            right = tally_slab(conv, &plan, pair->units[j % FG_TILE_UNITS],
                               &plan.slabs[pair->first_slab + j / FG_TILE_UNITS], j % FG_TILE_UNITS, tally);
    }
    right = right && 2 * group_sum == (int64_t)plan.starts[BLOCKS] * (groups - 1) &&
            tally_is_whole(conv, tally, groups);
    fg_tiles_free(&plan);
    free(tally);
    return right;
}

static int failures_of(bool transposed, fg_window window, int width, int channels, int *tried) {
    int spread = transposed ? window.stride : 1;
    int extra = width % 2; /* an odd output leaves the second phase shorter */
    fg_conv conv = {
        .transposed = transposed,
        .in = {3, width, 32},
        .out = {3 * spread, width * spread - (width > 1 ? extra : 0), channels},
        .y = window,
        .x = window,
        .groups = 1,
    };
    if (fg_tiles_decline(&conv))
        return 0;
    int failures = 0;
    int widths[] = {1, 8, fg_tiles_choose_pixels(&conv)};
    for (size_t i = 0; i < FG_LENGTH(widths); i++, ++*tried)
        if (!plan_is_right(&conv, widths[i])) {
            printf("FAIL transposed %d, kernel %d, stride %d, pad %d, width %d, %d channels, units of %d "
                   "pixels\n",
                   transposed, window.kernel, window.stride, window.pad, width, channels, widths[i]);
            failures++;
        }
    return failures;
}

int main(void) {
    static const int shapes[][2] = {{1, 64}, {4, 256}, {7, 96}, {16, 32}, {33, 192}};
    int failures = 0;
    int tried = 0;
    for (int kernel = 1; kernel <= 6; kernel++)
        for (int pad = 0; pad < kernel; pad++)
            for (size_t i = 0; i < FG_LENGTH(shapes); i++) {
                fg_window doubling = {kernel, 2, 1, pad};
                fg_window keeping = {kernel, 1, 1, pad};
                failures += failures_of(true, doubling, shapes[i][0], shapes[i][1], &tried);
                failures += failures_of(true, keeping, shapes[i][0], shapes[i][1], &tried);
                failures += failures_of(false, keeping, shapes[i][0], shapes[i][1], &tried);
            }
    printf("%d of %d plans failed\n", failures, tried);
    return failures > 0 || tried < 500;
}
