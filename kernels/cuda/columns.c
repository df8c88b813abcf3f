#include "cuda/columns.h"

#include "cuda/sizes.h"

/* A phase that no tap reaches gets one offset, whose weights are zeros. */
static fg_tap_run run_of_phase(fg_axis axis, int phase) {
    fg_tap_run run = {0, 1, 0, 0};
    int last = 0;
    for (int tap = fg_phase_next_tap(axis, phase, 0); tap < axis.window.kernel;
         tap = fg_phase_next_tap(axis, phase, tap + 1)) {
        int offset = fg_phase_offset(axis, phase, tap);
        run.first = run.count ? FG_MIN(run.first, offset) : offset;
        last = run.count++ ? FG_MAX(last, offset) : offset;
    }
    run.step = run.count > 1 ? (last - run.first) / (run.count - 1) : 1;
    run.count = FG_MAX(run.count, 1);
    return run;
}

static int span(fg_tap_run run) {
    return (run.count - 1) * run.step;
}

/* Returns the sum of the runs' counts. */
static int lay_out_axis(fg_axis axis, bool merged, fg_tap_run *runs) {
    int total = 0, lowest = INT32_MAX, highest = INT32_MIN;
    for (int phase = 0; phase < axis.phases; phase++) {
        runs[phase] = run_of_phase(axis, phase);
        runs[phase].before = total;
        total += runs[phase].count;
        lowest = FG_MIN(lowest, runs[phase].first);
        highest = FG_MAX(highest, runs[phase].first + span(runs[phase]));
    }
    if (merged)
        runs[0] = (fg_tap_run){lowest, 1, highest - lowest + 1, 0};
    return merged ? runs[0].count : total;
}

/* A block's time is that of its columns, and that of reading its rows, which is like 32 columns more. */
static int cost_of(int columns, int width) {
    return FG_CEIL_DIV(columns, width) * (width + 32);
}

int fg_columns_cost(const fg_columns *columns) {
    return cost_of(columns->pitch, columns->width);
}

/* `widths` ends in 0. Of equally good ones, the first is taken. */
static fg_columns columns_of(const fg_conv *conv, const int *widths) {
    fg_axis y = fg_axis_y(conv), x = fg_axis_x(conv);
    fg_columns columns = {.depth = FG_ROUND_UP(conv->in.channels, 32), .pitch = fg_pitch(conv->out.channels)};
    int phases = y.phases * x.phases;
    columns.merged = phases > 1 && columns.pitch <= 32 && phases * columns.pitch <= FG_MAX_BLOCK_COLUMNS &&
                     conv->y.dilation == 1 && conv->x.dilation == 1;
    int count = columns.merged ? phases * columns.pitch : columns.pitch;
    columns.width = *widths;
    while (*++widths)
        if (cost_of(count, *widths) < cost_of(count, columns.width))
            columns.width = *widths;
    columns.chunk = columns.depth;
    columns.pitch_reciprocal = FG_CEIL_DIV(1 << 16, columns.pitch);
    columns.phases_reciprocal = FG_CEIL_DIV(1 << 16, x.phases);
    columns.per_phase = FG_CEIL_DIV(columns.pitch, columns.width);
    columns.runs_y = columns.merged ? 1 : y.phases;
    columns.runs_x = columns.merged ? 1 : x.phases;
    columns.block_count = columns.runs_y * columns.runs_x * columns.per_phase;
    columns.taps_x = lay_out_axis(x, columns.merged, columns.x);
    size_t taps = (size_t)lay_out_axis(y, columns.merged, columns.y) * (size_t)columns.taps_x;
    columns.plane_size = taps * (size_t)columns.per_phase * (size_t)columns.depth * (size_t)columns.width;
    return columns;
}

fg_columns fg_columns_of(const fg_conv *conv, bool for_patches) {
    fg_columns columns =
        columns_of(conv, for_patches ? (int[]){128, 96, 64, 32, 0} : (int[]){128, 64, 32, 0});
    columns.chunk = for_patches ? FG_PATCH_CHANNELS : columns.depth;
    return columns;
}

fg_columns fg_gemm_columns_of(const fg_conv *conv) {
    return columns_of(conv, (int[]){fg_pitch(conv->out.channels), 0});
}

int fg_gemm_half_columns(int pitch) {
    return cost_of(pitch, FG_GEMM_WIDE_COLUMNS) < cost_of(pitch, FG_GEMM_COLUMNS) ? FG_GEMM_WIDE_COLUMNS
                                                                                  : FG_GEMM_COLUMNS;
}

enum {
    MIN_SIDE_WITH_EDGES = 17, /* on a smaller map, a launch takes longer than it could save */
};

/* Images that differ in their scales need the slower epilogue if they share a tile. */
static const double several_images_cost = 1.1;

/* Two more launches must save this much. */
static const double edges_cost = 1.03;

typedef struct {
    int first_y, first_x, height, width, halo_y, halo_x;
    double cost;
    fg_patch_tiling best;
} search;

/* How a tile's rows lie in its patch. */
typedef enum {
    IN_SEQUENCE,   /* they are its first 128 pixels */
    IN_EIGHTS,     /* each eight are eight pixels of one of its rows */
    ACROSS_IMAGES, /* each half is one of its rows, in all images */
} row_order;

static void try_tiling(search *s, int images, int height, int width, row_order order) {
    fg_patch_tiling tiling = {.images = images,
                              .height = height,
                              .width = width,
                              .patch_height = height + s->halo_y,
                              .patch_width = width + s->halo_x,
                              .pixel_stride = 1,
                              .half_stride = 64,
                              .group_stride = 8,
                              .first_y = s->first_y,
                              .first_x = s->first_x,
                              .tiles_y = FG_CEIL_DIV(s->height, height),
                              .tiles_x = FG_CEIL_DIV(s->width, width)};
    int pixels = images * tiling.patch_height * tiling.patch_width;
    if (order == IN_EIGHTS) {
        bool interleaved = height > 8; /* the halves are the even rows and the odd rows */
        tiling.group_stride = (interleaved ? 2 : 1) * tiling.patch_width;
        tiling.half_stride = width > 8 ? 8 : (interleaved ? 1 : tiling.patch_height) * tiling.patch_width;
    } else if (order == ACROSS_IMAGES) {
        tiling.pixel_stride = images;
        tiling.half_stride = images * tiling.patch_width;
    }
    double cost = (double)tiling.tiles_y * tiling.tiles_x * (8 * FG_PATCH_ROWS + pixels) / images *
                  (images > 1 ? several_images_cost : 1);
    if (pixels <= FG_MAX_PATCH_PIXELS && cost < s->cost) {
        s->cost = cost;
        s->best = tiling;
    }
}

static int widest_span(const fg_tap_run *runs, int count) {
    int widest = 0;
    for (int i = 0; i < count; i++)
        widest = FG_MAX(widest, span(runs[i]));
    return FG_MIN(widest, FG_MAX_PATCH_PIXELS);
}

static search best_tiling(const fg_columns *columns, int first_y, int first_x, int rows, int length) {
    search s = {first_y,
                first_x,
                rows,
                length,
                widest_span(columns->y, columns->runs_y),
                widest_span(columns->x, columns->runs_x),
                .cost = INFINITY};
    try_tiling(&s, 1, 16, 8, IN_EIGHTS);
    try_tiling(&s, 1, 8, 16, IN_EIGHTS);
    if (isinf(s.cost)) /* so large a halo would leave few rows of any tile */
        return s;
    try_tiling(&s, 2, 8, 8, IN_EIGHTS);
    for (int width = FG_MIN(s.width, FG_PATCH_ROWS); width > 0; width--)
        for (int height = 1, row = width + s.halo_x;
             height <= s.height && (height - 1) * row + width <= FG_PATCH_ROWS; height++) {
            int images = (FG_PATCH_ROWS - (height - 1) * row - width) / ((height + s.halo_y) * row) + 1;
            try_tiling(&s, images, height, width, IN_SEQUENCE);
        }
    try_tiling(&s, 16, 2, 4, ACROSS_IMAGES);
    return s;
}

/* The edges are for StyleGAN2, whose transposed convolutions make one row and column more than a power of
 * two. */
fg_patch_plan fg_patch_plan_of(const fg_conv *conv, const fg_columns *columns) {
    int height = fg_phase_size(fg_axis_y(conv), 0), width = fg_phase_size(fg_axis_x(conv), 0);
    search whole = best_tiling(columns, 0, 0, height, width);
    if (FG_MIN(height, width) > MIN_SIDE_WITH_EDGES) {
        search inner = best_tiling(columns, 0, 0, height - 1, width - 1),
               row = best_tiling(columns, height - 1, 0, 1, width),
               column = best_tiling(columns, 0, width - 1, height - 1, 1);
        if ((inner.cost + row.cost + column.cost) * edges_cost < whole.cost)
            return (fg_patch_plan){3, {inner.best, row.best, column.best}};
    }
    return (fg_patch_plan){!isinf(whole.cost), {whole.best}};
}
