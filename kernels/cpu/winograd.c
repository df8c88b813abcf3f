#include "cpu/winograd.h"

#include "cpu/conv_direct.h"
#include "cpu/gemm.h"

#include <limits.h>
#include <string.h>

enum {
    SIDE = FG_WINOGRAD_INPUTS,
    TILE = FG_WINOGRAD_OUTPUTS,
    TAPS = 3,
    MAX_PHASES = 2,
    MIN_TILES = 4,
    MIN_CHANNELS = 16,
    BLOCK_TILES = 8 * FG_GEMM_ROWS, /* on Zen 3, half or twice as many were no faster */
    BLOCK_CHANNELS = FG_GEMM_BLOCK_COLUMNS,
    PRODUCTS_STRIDE =
        BLOCK_TILES * BLOCK_CHANNELS + FG_LINE, /* the extra line spreads points over cache sets */
};

/* Output phases * j + p is the sum over i < 3 of input j + origin + i times kernel tap taps[p][i], if that is
 * not -1. The tiles make the first `covered` outputs. */
typedef struct {
    bool fits;
    int phases, origin, tiles, covered;
    int taps[MAX_PHASES][TAPS];
} axis;

/* Where the tap's input lies, counted from j; INT_MAX if the phase does not use the tap. */
static int tap_offset(bool transposed, fg_window window, int phase, int tap) {
    int spread = phase + window.pad - tap * window.dilation;
    return !transposed ? -spread : spread % window.stride ? INT_MAX : spread / window.stride;
}

/* One output after the last whole tile, as StyleGAN2 has, is not worth a further row of tiles. */
static axis lay_out_axis(bool transposed, fg_window window, int out_size) {
    axis result = {.phases = window.stride, .origin = INT_MAX, .taps = {{-1, -1, -1}, {-1, -1, -1}}};
    if (window.stride > (transposed ? MAX_PHASES : 1))
        return result;
    for (int phase = 0; phase < result.phases; phase++)
        for (int tap = 0; tap < window.kernel; tap++)
            result.origin = FG_MIN(result.origin, tap_offset(transposed, window, phase, tap));
    for (int phase = 0; phase < result.phases; phase++)
        for (int tap = 0; tap < window.kernel; tap++) {
            int offset = tap_offset(transposed, window, phase, tap);
            if (offset == INT_MAX)
                continue;
            if (offset - result.origin >= TAPS)
                return result;
            result.taps[phase][offset - result.origin] = tap;
        }
    result.fits = true;
    result.tiles = FG_CEIL_DIV(out_size - 1, TILE * result.phases);
    result.covered = FG_MIN(out_size, result.tiles * TILE * result.phases);
    return result;
}

static bool uses_point(const axis *along, int phase, int point) {
    return (point > 0 || along->taps[phase][0] >= 0) &&
           (point < SIDE - 1 || along->taps[phase][TAPS - 1] >= 0);
}

typedef struct {
    fg_conv conv;
    axis y, x;
    int phases, matrices;             /* the points of all phases that have weights */
    size_t tiles;                     /* of one image */
    size_t tile_stride, point_stride; /* in the transformed inputs */
} layout;

static bool has_weights(const layout *plan, int phase, int point) {
    return uses_point(&plan->y, phase / plan->x.phases, point / SIDE) &&
           uses_point(&plan->x, phase % plan->x.phases, point % SIDE);
}

static layout lay_out(const fg_conv *conv) {
    layout plan = {.conv = *conv,
                   .y = lay_out_axis(conv->transposed, conv->y, conv->out.height),
                   .x = lay_out_axis(conv->transposed, conv->x, conv->out.width),
                   .tile_stride = FG_ROUND_UP((size_t)conv->in.channels, FG_LINE) + FG_LINE};
    plan.phases = plan.y.fits && plan.x.fits ? plan.y.phases * plan.x.phases : 0;
    plan.tiles = (size_t)plan.y.tiles * (size_t)plan.x.tiles;
    plan.point_stride = BLOCK_TILES * plan.tile_stride + FG_LINE;
    for (int i = 0; i < plan.phases * FG_WINOGRAD_POINTS; i++)
        plan.matrices += has_weights(&plan, i / FG_WINOGRAD_POINTS, i % FG_WINOGRAD_POINTS);
    return plan;
}

static bool has_border(const layout *plan) {
    return plan->y.covered < plan->conv.out.height || plan->x.covered < plan->conv.out.width;
}

const char *fg_winograd_declines(const fg_conv *conv) {
    layout plan = lay_out(conv);
    if (conv->groups != 1 || plan.phases == 0)
        return "Winograd's tiles take one group, stride 1 or a transposed stride of 2, and 3 x 3 inputs an "
               "output";
    if (plan.tiles < MIN_TILES || FG_MIN(conv->in.channels, conv->out.channels) < MIN_CHANNELS)
        return "Winograd's transforms do not pay on so small a map or so few channels";
    double direct = (double)fg_shape_pixels(conv->out) * conv->y.kernel * conv->x.kernel / plan.phases;
    return 1.5 * (double)plan.tiles * plan.matrices > direct ? "Winograd's tiles would save too few products"
                                                             : NULL;
}

/* The weights lie in the order of use: [block of output channels][phase][point], each a packed matrix. The
 * direct kernel's follow, if it makes a border. */
static size_t block_offset(const fg_simd *simd, const layout *plan, size_t first_channel) {
    return (size_t)plan->matrices * fg_gemm_packed_size(simd, (size_t)plan->conv.in.channels, first_channel);
}

size_t fg_winograd_packed_size(const fg_simd *simd, const fg_conv *conv) {
    layout plan = lay_out(conv);
    return block_offset(simd, &plan, (size_t)conv->out.channels) +
           (has_border(&plan) ? fg_direct_packed_size(simd, conv) : 0);
}

/* The scratch memory holds zeros, the transformed inputs, and the products. */
static size_t zeros_size(const layout *plan) {
    return FG_MAX(plan->tile_stride, PRODUCTS_STRIDE);
}

size_t fg_winograd_scratch_size(const fg_conv *conv) {
    layout plan = lay_out(conv);
    size_t size = zeros_size(&plan) + FG_WINOGRAD_POINTS * (plan.point_stride + PRODUCTS_STRIDE);
    return FG_MAX(size, fg_direct_scratch_size(conv));
}

size_t fg_winograd_best_count(const fg_conv *conv) {
    return FG_CEIL_DIV(BLOCK_TILES, lay_out(conv).tiles);
}

/* The kernel's polynomial at the point, divided by the product of the point's distances from the others. */
static double weight_factor(int point, int tap) {
    const double points[] = {0, FG_WINOGRAD_A, -FG_WINOGRAD_A, FG_WINOGRAD_B, -FG_WINOGRAD_B};
    if (point == SIDE - 1)
        return tap == TAPS - 1;
    double factor = pow(points[point], tap);
    for (int other = 0; other < SIDE - 1; other++)
        factor /= other == point ? 1 : points[point] - points[other];
    return factor;
}

/* `weights` starts at the panel's first column. Columns past the last stay zero. */
static void pack_panel(const layout *plan, const float *weights, int phase, int point, size_t columns,
                       size_t width, float *packed) {
    const fg_conv *conv = &plan->conv;
    const float *sources[TAPS * TAPS];
    double factors[TAPS * TAPS];
    int count = 0;
    for (int i = 0; i < TAPS * TAPS; i++) {
        int y = plan->y.taps[phase / plan->x.phases][i / TAPS],
            x = plan->x.taps[phase % plan->x.phases][i % TAPS];
        factors[count] = weight_factor(point / SIDE, i / TAPS) * weight_factor(point % SIDE, i % TAPS);
        if (y >= 0 && x >= 0 && factors[count] != 0)
            sources[count++] = weights + (size_t)(y * conv->x.kernel + x) * fg_conv_tap_size(conv);
    }
    for (size_t row = 0; row < (size_t)conv->in.channels; row++) {
        double sums[BLOCK_CHANNELS];
        memset(sums, 0, width * sizeof *sums);
        for (int i = 0; i < count; i++)
            for (size_t c = 0; c < columns; c++)
                sums[c] += factors[i] * sources[i][row * (size_t)conv->out.channels + c];
        for (size_t c = 0; c < width; c++)
            *packed++ = (float)sums[c];
    }
}

void fg_winograd_pack(const fg_simd *simd, const fg_conv *conv, const float *weights, float *packed,
                      int threads) {
    layout plan = lay_out(conv);
    size_t inputs = (size_t)conv->in.channels, outputs = (size_t)conv->out.channels;
#pragma omp parallel for num_threads(threads)
    for (size_t first = 0; first < outputs; first += simd->gemm_columns) {
        size_t block = first - first % BLOCK_CHANNELS, columns = FG_MIN(outputs - first, simd->gemm_columns);
        float *panel = packed + block_offset(simd, &plan, block) + (first - block) * inputs;
        for (int phase = 0; phase < plan.phases; phase++)
            for (int point = 0; point < FG_WINOGRAD_POINTS; point++)
                if (has_weights(&plan, phase, point)) {
                    pack_panel(&plan, weights + first, phase, point, columns,
                               FG_ROUND_UP(columns, simd->lanes), panel);
                    panel += fg_gemm_packed_size(simd, inputs, FG_MIN(outputs - block, BLOCK_CHANNELS));
                }
    }
    if (has_border(&plan))
        fg_direct_pack(simd, conv, weights, packed + block_offset(simd, &plan, outputs));
}

typedef struct {
    size_t image;
    int y, x; /* its first j along each axis */
} tile_place;

typedef struct {
    const fg_cpu_call *call;
    layout plan;
    const float *zeros;
    float *inputs, *products;
    size_t count;
    tile_place tiles[BLOCK_TILES];
    const float *rows[BLOCK_TILES]; /* each tile's first point in `inputs` */
} tile_block;

static void transform_tile(const tile_block *block, tile_place tile, float *out) {
    const layout *plan = &block->plan;
    fg_shape in = plan->conv.in;
    const float *map = fg_call_operand(block->call, FG_OPERAND_A, tile.image), *pixels[SIDE][SIDE];
    for (int i = 0, y = tile.y + plan->y.origin; i < SIDE; i++, y++)
        for (int j = 0, x = tile.x + plan->x.origin; j < SIDE; j++, x++)
            pixels[i][j] = y >= 0 && y < in.height && x >= 0 && x < in.width
                               ? map + ((ptrdiff_t)y * in.width + x) * in.channels
                               : block->zeros;
    block->call->simd->winograd_input((const float *const *)pixels, (size_t)in.channels, out,
                                      plan->point_stride);
}

static void transform_block(tile_block *block, fg_index_range tiles) {
    const layout *plan = &block->plan;
    block->count = tiles.end - tiles.first;
    for (size_t i = 0; i < block->count; i++) {
        int tile = (int)((tiles.first + i) % plan->tiles);
        float *points = block->inputs + i * plan->tile_stride;
        block->tiles[i] = (tile_place){(tiles.first + i) / plan->tiles, tile / plan->x.tiles * TILE,
                                       tile % plan->x.tiles * TILE};
        block->rows[i] = points;
        transform_tile(block, block->tiles[i], points);
    }
}

static void finish_tiles(const tile_block *block, const float *const *products, int phase,
                         size_t first_channel, size_t channels) {
    const axis *y = &block->plan.y, *x = &block->plan.x;
    const fg_simd *simd = block->call->simd;
    _Alignas(FG_LINE * sizeof(float)) float outputs[TILE][TILE * BLOCK_CHANNELS];
    for (size_t i = 0; i < block->count; i++) {
        tile_place tile = block->tiles[i];
        fg_pixel_run run = {.image = tile.image,
                            .y = tile.y * y->phases + phase / x->phases,
                            .x = tile.x * x->phases + phase % x->phases,
                            .step = x->phases,
                            .first_channel = (int)first_channel,
                            .channels = (int)channels,
                            .stride = BLOCK_CHANNELS};
        run.pixels = FG_MIN(FG_CEIL_DIV(x->covered - run.x, x->phases), TILE);
        simd->winograd_output(products, i * BLOCK_CHANNELS, channels, (float *)outputs, BLOCK_CHANNELS);
        for (int row = 0; row < TILE && run.y < y->covered; row++, run.y += y->phases) {
            run.values = outputs[row];
            simd->finish(block->call, &run);
        }
    }
}

static void make_channels(const tile_block *block, const float *packed, size_t first_channel) {
    const layout *plan = &block->plan;
    const fg_simd *simd = block->call->simd;
    fg_gemm product = {.rows = block->rows,
                       .row_count = block->count,
                       .depth = (size_t)plan->conv.in.channels,
                       .tap_rows = &(size_t){0},
                       .taps = 1,
                       .weights = packed + block_offset(simd, plan, first_channel),
                       .weight_rows = (size_t)plan->conv.in.channels,
                       .columns = FG_MIN((size_t)plan->conv.out.channels - first_channel, BLOCK_CHANNELS),
                       .out_stride = BLOCK_CHANNELS};
    for (int phase = 0; phase < plan->phases; phase++) {
        const float *products[FG_WINOGRAD_POINTS];
        for (int point = 0; point < FG_WINOGRAD_POINTS; point++) {
            products[point] = block->zeros;
            if (!has_weights(plan, phase, point))
                continue;
            product.offset = (size_t)point * plan->point_stride;
            products[point] = product.out = block->products + (size_t)point * PRODUCTS_STRIDE;
            simd->gemm(&product);
            product.weights += fg_gemm_packed_size(simd, product.depth, product.columns);
        }
        finish_tiles(block, products, phase, first_channel, product.columns);
    }
}

/* Threads share the pairs of a block of tiles and a block of output channels. */
void fg_winograd_run(const fg_cpu_call *call, const float *packed) {
    fg_conv conv = fg_node_conv(call->node);
    tile_block block = {.call = call, .plan = lay_out(&conv), .zeros = call->scratch};
    const layout *plan = &block.plan;
    block.inputs = call->scratch + zeros_size(plan);
    block.products = block.inputs + FG_WINOGRAD_POINTS * plan->point_stride;
    memset(call->scratch, 0, zeros_size(plan) * sizeof(float));

    size_t tiles = call->count * plan->tiles, tile_blocks = FG_CEIL_DIV(tiles, BLOCK_TILES);
    size_t channel_blocks = FG_CEIL_DIV((size_t)conv.out.channels, BLOCK_CHANNELS);
    size_t row_groups = FG_CEIL_DIV(tiles, FG_GEMM_ROWS);
    while (tile_blocks * channel_blocks % call->threads && tile_blocks < row_groups)
        tile_blocks++;
    fg_index_range pairs = fg_call_part(call, tile_blocks * channel_blocks);
    for (size_t pair = pairs.first; pair < pairs.end; pair++) {
        fg_index_range groups = fg_part_of(row_groups, pair / channel_blocks, tile_blocks);
        if (pair == pairs.first || pair % channel_blocks == 0)
            transform_block(&block, (fg_index_range){groups.first * FG_GEMM_ROWS,
                                                     FG_MIN(groups.end * FG_GEMM_ROWS, tiles)});
        make_channels(&block, packed, pair % channel_blocks * BLOCK_CHANNELS);
    }
    if (has_border(plan)) {
        packed += block_offset(call->simd, plan, (size_t)conv.out.channels);
        fg_direct_run(call, packed, (fg_rectangle){plan->y.covered, conv.out.height, 0, conv.out.width});
        fg_direct_run(call, packed, (fg_rectangle){0, plan->y.covered, plan->x.covered, conv.out.width});
    }
}
