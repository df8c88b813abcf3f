#include "cpu/strassen.h"

#include "cpu/conv_direct.h"
#include "cpu/strassen_stages.h"

enum {
    BLOCK_TILES = 16 * FG_GEMM_ROWS,
    FINISHED_TILES = 8, /* at a time, while their sums are in the L1 cache */
    PREFETCH_FLOATS = FG_PREFETCH_LINES * FG_LINE,
    MIN_PIXELS = 128,        /* with fewer, reading three times the weights is what takes the time */
    MIN_MEAN_CHANNELS = 384, /* harmonic, of those in and out: with fewer, the sums cost what is saved */
};

_Static_assert((int)PREFETCH_FLOATS == (int)STAGE_COLUMNS, "a stage's row of sums is one run to prefetch");

bool fg_strassen_takes(const fg_conv *conv) {
    size_t in = (size_t)conv->in.channels, out = (size_t)conv->out.channels;
    bool is_pointwise = conv->y.kernel * conv->x.kernel == 1 && conv->y.stride * conv->x.stride == 1 &&
                        conv->y.pad == 0 && conv->x.pad == 0 && conv->in.height == conv->out.height &&
                        conv->in.width == conv->out.width;
    return is_pointwise && conv->groups == 1 && fg_shape_pixels(conv->out) >= MIN_PIXELS &&
           in % ((size_t)SIDE * FG_LINE) == 0 && out % ((size_t)SIDE * FG_LINE) == 0 &&
           2 * in * out >= MIN_MEAN_CHANNELS * (in + out);
}

/* Whether one of the outer products from `first` to before `end` is added to this block of C. */
static bool adds_to(size_t first, size_t end, size_t block) {
    bool adds = false;
    for (size_t p = first; p < end; p++)
        adds |= outer_products[p].c[0].block == block || outer_products[p].c[1].block == block;
    return adds;
}

static size_t image_tiles(const fg_conv *conv) {
    return FG_CEIL_DIV(fg_shape_pixels(conv->out), SIDE);
}

/* The scratch memory, as offsets. It starts with the list of what to prefetch. The inner products' inputs and
 * outputs are [product][tile][values], and the sums are [block of columns][outer block][tile][inner
 * block][column]. */
typedef struct {
    size_t inputs, input_stride, outputs, output_stride, sums, end;
} layout;

static layout lay_out(block_size size, size_t tiles) {
    const size_t padding = 5 * (size_t)FG_LINE; /* spreads the products over the cache's sets */
    /* For each of two terms and each inner block: a run of sums, one of outputs, and those of the inputs. */
    size_t runs = tiles * 2 * SIDE * (2 + FG_CEIL_DIV(size.stage_depth, PREFETCH_FLOATS));
    layout plan = {.inputs = FG_ROUND_UP(runs * sizeof(float *) / sizeof(float), FG_LINE),
                   .input_stride = tiles * size.stage_depth + padding,
                   .output_stride = tiles * STAGE_COLUMNS + padding};
    plan.outputs = plan.inputs + PRODUCTS * plan.input_stride;
    plan.sums = plan.outputs + PRODUCTS * plan.output_stride;
    plan.end = plan.sums + tiles * SIDE * SIDE * FG_ROUND_UP(size.columns, STAGE_COLUMNS);
    return plan;
}

size_t fg_strassen_scratch_size(const fg_conv *conv, size_t count) {
    size_t own = lay_out(block_size_of(conv), FG_MIN(count * image_tiles(conv), BLOCK_TILES)).end;
    return FG_MAX(own, fg_direct_scratch_size(conv));
}

/* A tile that passes the image's end repeats the last pixel with a factor of 0. */
typedef struct {
    const float *values, *out;
    float scale, factor; /* its length after the channels' scales, and the inverse */
    size_t image;
    int y, x;
} tile_pixel;

/* Some tiles, and some columns of each quarter of their output. */
typedef struct {
    const fg_cpu_call *call;
    const float *packed, *input_scales, *output_scales;
    block_size size;
    size_t tiles;
    fg_index_range columns;
    layout plan;
    tile_pixel pixels[BLOCK_TILES][SIDE];
} tile_block;

/* `tile` counts through all the call's images. Any positive scale gives the right product, so one whose
 * square is out of float32's range is clamped. */
static tile_pixel measure_pixel(const tile_block *block, const fg_conv *conv, size_t tile, size_t member) {
    size_t image = tile / image_tiles(conv), wanted = tile % image_tiles(conv) * SIDE + member;
    size_t index = FG_MIN(wanted, fg_shape_pixels(conv->out) - 1), channels = (size_t)conv->in.channels;
    const float *values = fg_call_operand(block->call, FG_OPERAND_A, image) + index * channels;
    float square = block->call->simd->sum_of_squares(values, block->input_scales, channels);
    float scale = sqrtf(FG_MIN(FG_MAX(square, 0x1p-120f), 0x1p120f));
    return (tile_pixel){values,
                        block->call->out +
                            (image * fg_shape_pixels(conv->out) + index) * (size_t)conv->out.channels,
                        scale,
                        index == wanted ? 1 / scale : 0,
                        image,
                        (int)index / conv->out.width,
                        (int)index % conv->out.width};
}

static fg_strassen_term input_term(const tile_block *block, stage at, size_t tile, term outer) {
    const tile_pixel *pixels = block->pixels[tile] + block_row(outer.block, 0);
    size_t channel = block_column(outer.block, 0) * block->size.depth + at.first_k;
    return (fg_strassen_term){{pixels[0].values + channel, pixels[1].values + channel},
                              block->input_scales + channel,
                              {outer.sign * pixels[0].factor, outer.sign * pixels[1].factor}};
}

static float *sums_of(const tile_block *block, stage at, size_t tile, size_t outer_block) {
    return block->call->scratch + block->plan.sums +
           ((at.first_column / STAGE_COLUMNS * SIDE + outer_block) * block->tiles + tile) * SIDE *
               STAGE_COLUMNS;
}

static size_t channel_of(const tile_block *block, stage at, size_t outer_block, size_t inner) {
    return block_column(outer_block, inner) * block->size.columns + at.first_column;
}

static bool completes(const tile_block *block, stage at, term sum) {
    return sum.sign != 0 && at.first_k + at.depth == block->size.depth &&
           !adds_to(at.product + 1, PRODUCTS, sum.block);
}

static stage next_stage(const tile_block *block, stage at) {
    if (at.first_column + at.columns < block->columns.end)
        return stage_at(block->size, at.product, at.first_k, at.first_column + at.columns);
    bool is_last = at.first_k + at.depth == block->size.depth;
    return stage_at(block->size, at.product + is_last, is_last ? 0 : at.first_k + at.depth,
                    block->columns.first);
}

/* These three append runs to a list for prefetching, and return its new end. */
static const float **list_sums(const tile_block *block, stage at, term sum, const float **runs) {
    for (size_t i = 0; sum.sign != 0 && i < block->tiles * SIDE * STAGE_COLUMNS; i += PREFETCH_FLOATS)
        *runs++ = sums_of(block, at, 0, sum.block) + i;
    return runs;
}

static const float **list_outputs(const tile_block *block, stage at, term sum, const float **runs) {
    size_t tiles = completes(block, at, sum) ? block->tiles : 0;
    for (size_t tile = 0; tile < tiles; tile++)
        for (size_t inner = 0; inner < SIDE; inner++)
            *runs++ = block->pixels[tile][block_row(sum.block, inner)].out +
                      channel_of(block, at, sum.block, inner);
    return runs;
}

static const float **list_inputs(const tile_block *block, stage at, term outer, const float **runs) {
    for (size_t tile = 0; outer.sign != 0 && tile < block->tiles; tile++) {
        fg_strassen_term in = input_term(block, at, tile, outer);
        for (size_t k = 0; k < at.depth; k += PREFETCH_FLOATS)
            for (size_t inner = 0; inner < SIDE; inner++)
                *runs++ = in.pixels[inner / 2] + inner % 2 * block->size.depth + k;
    }
    return runs;
}

/* What a stage writes and the next one reads is seldom in the cache. Prefetching it gains 4%. */
static fg_prefetch_list list_prefetches(const tile_block *block, stage at) {
    const float **runs = (const float **)block->call->scratch, **end = runs;
    stage next = next_stage(block, at);
    for (size_t t = 0; t < 2; t++) {
        end = list_sums(block, at, outer_products[at.product].c[t], end);
        end = list_outputs(block, at, outer_products[at.product].c[t], end);
        if (next.product < PRODUCTS && next.first_column == block->columns.first)
            end = list_inputs(block, next, outer_products[next.product].a[t], end);
    }
    size_t count = (size_t)(end - runs), panels = FG_CEIL_DIV(at.columns, block->call->simd->gemm_columns);
    size_t turns = PRODUCTS * panels * FG_CEIL_DIV(block->tiles, FG_GEMM_ROWS);
    return (fg_prefetch_list){runs, count, FG_CEIL_DIV(count, FG_MAX(turns, 1))};
}

static void make_inputs(const tile_block *block, stage at) {
    for (size_t tile = 0; tile < block->tiles; tile++) {
        const term *outer = outer_products[at.product].a;
        const fg_strassen_term terms[] = {input_term(block, at, tile, outer[0]),
                                          input_term(block, at, tile, outer[1])};
        block->call->simd->strassen_input(terms, block->size.depth, at.depth,
                                          block->call->scratch + block->plan.inputs + tile * at.depth,
                                          block->plan.input_stride);
    }
}

static void multiply(const tile_block *block, stage at) {
    const layout *plan = &block->plan;
    const float *rows[BLOCK_TILES];
    for (size_t tile = 0; tile < block->tiles; tile++)
        rows[tile] = block->call->scratch + plan->inputs + tile * at.depth;
    fg_prefetch_list prefetch = list_prefetches(block, at);
    const float *weights = block->packed + stage_weights(block->size, at);
    for (size_t inner = 0; inner < PRODUCTS; inner++)
        block->call->simd->gemm(
            &(fg_gemm){.rows = rows,
                       .row_count = block->tiles,
                       .offset = inner * plan->input_stride,
                       .depth = at.depth,
                       .tap_rows = &(size_t){0},
                       .taps = 1,
                       .weights = weights + inner * at.depth * at.columns,
                       .weight_rows = at.depth,
                       .columns = at.columns,
                       .out = block->call->scratch + plan->outputs + inner * plan->output_stride,
                       .out_stride = STAGE_COLUMNS,
                       .prefetch = &prefetch});
}

/* The pixels that have one place in consecutive tiles of an image's row are a run for the epilogue. */
static void finish_sums(const tile_block *block, stage at, fg_index_range tiles, size_t outer_block,
                        size_t inner) {
    const fg_cpu_call *call = block->call;
    size_t member = block_row(outer_block, inner), stride = (size_t)SIDE * STAGE_COLUMNS;
    size_t channel = channel_of(block, at, outer_block, inner);
    const float *scales = block->output_scales + channel;
    for (size_t tile = tiles.first, count; tile < tiles.end; tile += FG_MAX(count, 1)) {
        const tile_pixel *pixel = &block->pixels[tile][member];
        float *sums = sums_of(block, at, tile, outer_block) + inner * STAGE_COLUMNS;
        size_t in_row = pixel->factor == 0 ? 0 : (size_t)FG_CEIL_DIV(call->node->out.width - pixel->x, SIDE);
        count = FG_MIN(in_row, tiles.end - tile);
        for (size_t i = 0; i < count; i++)
            call->simd->scale(sums + i * stride, scales, block->pixels[tile + i][member].scale, at.columns,
                              sums + i * stride);
        call->simd->finish(call, &(fg_pixel_run){pixel->image, pixel->y, pixel->x, SIDE, (int)count,
                                                 (int)channel, (int)at.columns, sums, stride});
    }
}

/* Adds the products to their sums, and finishes those that are then complete. */
static void add_outputs(const tile_block *block, stage at) {
    const term *outer = outer_products[at.product].c;
    fg_strassen_sum sums[2];
    for (size_t t = 0; t < 2; t++)
        sums[t] = (fg_strassen_sum){NULL, STAGE_COLUMNS, outer[t].sign,
                                    at.first_k == 0 && !adds_to(0, at.product, outer[t].block)};
    for (size_t first = 0; first < block->tiles; first += FINISHED_TILES) {
        fg_index_range tiles = {first, FG_MIN(first + FINISHED_TILES, block->tiles)};
        for (size_t tile = tiles.first; tile < tiles.end; tile++) {
            for (size_t t = 0; t < 2 && outer[t].sign != 0; t++)
                sums[t].values = sums_of(block, at, tile, outer[t].block);
            block->call->simd->strassen_output(block->call->scratch + block->plan.outputs +
                                                   tile * STAGE_COLUMNS,
                                               block->plan.output_stride, at.columns, sums);
        }
        for (size_t t = 0; t < 2; t++)
            for (size_t inner = 0; inner < SIDE && completes(block, at, outer[t]); inner++)
                finish_sums(block, at, tiles, outer[t].block, inner);
    }
}

static void run_block(tile_block *block, const fg_conv *conv, size_t first_tile) {
    block->plan = lay_out(block->size, block->tiles);
    for (size_t tile = 0; tile < block->tiles; tile++)
        for (size_t member = 0; member < SIDE; member++)
            block->pixels[tile][member] = measure_pixel(block, conv, first_tile + tile, member);
    for (stage at = stage_at(block->size, 0, 0, block->columns.first); at.product < PRODUCTS;
         at = next_stage(block, at)) {
        if (at.first_column == block->columns.first)
            make_inputs(block, at);
        multiply(block, at);
        add_outputs(block, at);
    }
}

/* Threads form a grid over the tiles and the columns. Those that share tiles each read them, and those that
 * share columns each read their weights, which costs about as much as a few more columns or tiles. */
static size_t count_column_parts(size_t threads, size_t tiles, size_t columns) {
    const size_t reading_cost = 8;
    size_t best = 1, least = SIZE_MAX;
    for (size_t parts = 1; parts <= threads; parts++) {
        size_t own = FG_MIN(FG_CEIL_DIV(FG_CEIL_DIV(columns, STAGE_COLUMNS), parts) * STAGE_COLUMNS, columns);
        size_t cost = (FG_CEIL_DIV(tiles, threads / parts) + reading_cost) * (own + reading_cost);
        best = cost < least ? parts : best;
        least = FG_MIN(least, cost);
    }
    return best;
}

void fg_strassen_run(const fg_cpu_call *call, const float *packed) {
    fg_conv conv = fg_node_conv(call->node);
    if (!fg_strassen_is_used(packed)) {
        fg_direct_run(call, packed + FG_LINE, (fg_rectangle){0, conv.out.height, 0, conv.out.width});
        return;
    }
    packed_layout at = lay_out_packed(block_size_of(&conv));
    tile_block block = {call, packed, packed + at.row_scales, packed + at.column_scales,
                        .size = block_size_of(&conv)};
    size_t all_tiles = call->count * image_tiles(&conv), columns = block.size.columns;
    size_t column_parts = count_column_parts(call->threads, all_tiles, columns),
           tile_parts = call->threads / column_parts;
    fg_index_range own =
        fg_part_of(FG_CEIL_DIV(columns, STAGE_COLUMNS), call->thread % column_parts, column_parts);
    if (call->thread >= tile_parts * column_parts || own.first == own.end)
        return;
    block.columns = (fg_index_range){own.first * STAGE_COLUMNS, FG_MIN(own.end * STAGE_COLUMNS, columns)};
    fg_index_range tiles = fg_part_of(all_tiles, call->thread / column_parts, tile_parts);
    for (size_t blocks = FG_CEIL_DIV(tiles.end - tiles.first, BLOCK_TILES); blocks > 0; blocks--) {
        block.tiles = (tiles.end - tiles.first) / blocks;
        run_block(&block, &conv, tiles.first);
        tiles.first += block.tiles;
    }
}
