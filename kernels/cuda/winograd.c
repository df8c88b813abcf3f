#include "cuda/winograd.h"

enum {
    /* With fewer, it was measured to be no faster. */
    MIN_COLUMNS = 96,
    MIN_DEPTH = 2 * FG_PATCH_CHANNELS, /* of all planes */

    /* Sums this long err more in Winograd's form, and later layers magnify that. On a map this small, the
     * direct form costs less than the other layers would in a more exact scheme. */
    LONG_SUM_CHANNELS = 1024,
    SMALL_MAP_PIXELS = 16,
};

/* A product takes so much longer than one of the direct kernel, which shares its weights between two. */
static const double product_cost = 1.15;

static bool has_equal_runs(const fg_tap_run *runs, int count) {
    for (int i = 1; i < count; i++)
        if (runs[i].count != runs[0].count || runs[i].step != runs[0].step)
            return false;
    return true;
}

static bool suits(const fg_columns *columns, int depth) {
    fg_tap_run y = columns->y[0], x = columns->x[0];
    return !columns->merged && columns->width >= MIN_COLUMNS && depth >= MIN_DEPTH &&
           depth % FG_PATCH_CHANNELS == 0 && has_equal_runs(columns->y, columns->runs_y) &&
           has_equal_runs(columns->x, columns->runs_x) && y.step == 1 && x.step == 1 &&
           (y.count == 3 || (y.count == 2 && x.count == 2 && columns->width == FG_MAX_BLOCK_COLUMNS));
}

static double tiles_of_an_image(const fg_patch_tiling *tiling) {
    return (double)tiling->tiles_y * tiling->tiles_x / tiling->images;
}

fg_winograd_plan fg_winograd_plan_of(const fg_conv *conv, const fg_columns *columns,
                                     const fg_patch_plan *direct, int planes) {
    static const fg_patch_tiling shapes[] = {{.images = 1, .height = 16, .width = 8, .pixel_stride = 1},
                                             {.images = 1, .height = 8, .width = 16, .pixel_stride = 1},
                                             {.images = 2, .height = 8, .width = 8, .pixel_stride = 1},
                                             {.images = 8, .height = 4, .width = 4, .pixel_stride = 8}};
    fg_winograd_plan plan = {.planes = planes};
    int depth = planes * columns->depth;
    bool errs_too_much = planes == 2 && conv->in.channels >= LONG_SUM_CHANNELS &&
                         fg_shape_pixels(conv->in) <= SMALL_MAP_PIXELS;
    if (!suits(columns, depth) || errs_too_much)
        return plan;
    int taps = columns->y[0].count, taps_x = columns->x[0].count;
    double fewest = 0;
    for (int i = 0; i < direct->count; i++)
        fewest += tiles_of_an_image(&direct->tilings[i]) * 2 * taps / (taps + 1) / product_cost;
    for (size_t i = 0; i < FG_LENGTH(shapes); i++) {
        fg_patch_tiling tiling = shapes[i];
        tiling.in_strips = true;
        tiling.patch_height = tiling.height + taps - 1;
        tiling.patch_width = tiling.width + taps_x - 1;
        tiling.tiles_y = FG_CEIL_DIV(fg_phase_size(fg_axis_y(conv), 0), tiling.height);
        tiling.tiles_x = FG_CEIL_DIV(fg_phase_size(fg_axis_x(conv), 0), tiling.width);
        if (tiling.images * tiling.patch_height * tiling.patch_width > FG_MAX_PATCH_PIXELS ||
            tiles_of_an_image(&tiling) >= fewest)
            continue;
        fewest = tiles_of_an_image(&tiling);
        plan.taps = taps;
        plan.tiling = tiling;
    }
    plan.block_products = plan.taps ? (taps + 1) * taps_x * depth / FG_WINOGRAD_STEP : 0;
    plan.size = (size_t)columns->block_count * (size_t)plan.block_products * FG_WINOGRAD_STEP *
                (size_t)columns->width;
    return plan;
}
