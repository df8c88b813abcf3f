#include "cpu/conv_direct.h"

#include "cpu/gemm.h"

#include <string.h>

enum {
    BLOCK_PIXELS = 16 * FG_GEMM_ROWS,
    FLOATS_IN_POINTER = sizeof(void *) / sizeof(float),
};

typedef struct {
    size_t image;
    int y, x;
} output_pixel;

/* The pixels of one phase, in every image. */
typedef struct {
    int top, left, step_y, step_x;
    size_t rows, columns;
} phase;

/* Some pixels of a phase, and their product for any block of output channels. */
typedef struct {
    output_pixel pixels[BLOCK_PIXELS];
    fg_gemm product;
} pixel_block;

static size_t count_taps(const fg_conv *conv) {
    return (size_t)conv->y.kernel * (size_t)conv->x.kernel;
}

static size_t group_inputs(const fg_conv *conv) {
    return (size_t)(conv->in.channels / conv->groups);
}

static size_t group_outputs(const fg_conv *conv) {
    return (size_t)(conv->out.channels / conv->groups);
}

static size_t packed_group_size(const fg_simd *simd, const fg_conv *conv) {
    return fg_gemm_packed_size(simd, count_taps(conv) * group_inputs(conv), group_outputs(conv));
}

size_t fg_direct_packed_size(const fg_simd *simd, const fg_conv *conv) {
    return (size_t)conv->groups * packed_group_size(simd, conv);
}

void fg_direct_pack(const fg_simd *simd, const fg_conv *conv, const float *weights, float *packed) {
    for (size_t group = 0; group < (size_t)conv->groups; group++) {
        fg_matrix matrix = {weights + group * group_outputs(conv), count_taps(conv) * group_inputs(conv),
                            group_outputs(conv), conv->out.channels, 1};
        fg_gemm_pack(simd, matrix, packed + group * packed_group_size(simd, conv));
    }
}

/* The scratch memory holds a pixel of zeros, the sums, the pointers, and each tap's first row of weights. */
static size_t zeros_size(const fg_conv *conv) {
    return FG_ROUND_UP((size_t)conv->in.channels, FG_LINE);
}

size_t fg_direct_scratch_size(const fg_conv *conv) {
    return zeros_size(conv) + (size_t)BLOCK_PIXELS * FG_GEMM_BLOCK_COLUMNS +
           count_taps(conv) * (BLOCK_PIXELS + 1) * FLOATS_IN_POINTER;
}

/* Points each pixel at its input for this tap. Returns whether any has one. */
static bool point_at_inputs(const fg_cpu_call *call, const fg_conv *conv, const pixel_block *block, int tap,
                            const float **rows) {
    bool any = false;
    for (size_t i = 0; i < block->product.row_count; i++) {
        output_pixel pixel = block->pixels[i];
        int y = fg_window_source(conv->transposed, conv->y, conv->in.height, pixel.y, tap / conv->x.kernel);
        int x = fg_window_source(conv->transposed, conv->x, conv->in.width, pixel.x, tap % conv->x.kernel);
        bool inside = y >= 0 && x >= 0;
        rows[i] = inside ? fg_call_operand(call, FG_OPERAND_A, pixel.image) +
                               ((ptrdiff_t)y * conv->in.width + x) * conv->in.channels
                         : call->scratch;
        any |= inside;
    }
    return any;
}

/* Leaving out a tap that would only add zeros changes no sum. */
static void prepare_block(const fg_cpu_call *call, const fg_conv *conv, phase grid, fg_index_range pixels,
                          pixel_block *block) {
    float *sums = call->scratch + zeros_size(conv);
    const float **rows = (const float **)(sums + (size_t)BLOCK_PIXELS * FG_GEMM_BLOCK_COLUMNS);
    size_t *tap_rows = (size_t *)(rows + count_taps(conv) * BLOCK_PIXELS);
    fg_gemm *product = &block->product;
    *product = (fg_gemm){.rows = rows,
                         .row_count = pixels.end - pixels.first,
                         .depth = group_inputs(conv),
                         .tap_rows = tap_rows,
                         .weight_rows = count_taps(conv) * group_inputs(conv),
                         .out = sums,
                         .out_stride = FG_GEMM_BLOCK_COLUMNS};
    for (size_t i = pixels.first; i < pixels.end; i++)
        block->pixels[i - pixels.first] = (output_pixel){
            i / grid.columns / grid.rows, grid.top + (int)(i / grid.columns % grid.rows) * grid.step_y,
            grid.left + (int)(i % grid.columns) * grid.step_x};
    for (size_t tap = 0; tap < count_taps(conv); tap++)
        if (point_at_inputs(call, conv, block, (int)tap, rows + product->taps * product->row_count))
            tap_rows[product->taps++] = tap * group_inputs(conv);
}

static void finish_block(const fg_cpu_call *call, phase grid, const pixel_block *block,
                         size_t first_channel) {
    const fg_gemm *product = &block->product;
    for (size_t i = 0, count; i < product->row_count; i += count) {
        output_pixel pixel = block->pixels[i];
        count = FG_MIN(grid.columns - (size_t)((pixel.x - grid.left) / grid.step_x), product->row_count - i);
        call->simd->finish(call,
                           &(fg_pixel_run){pixel.image, pixel.y, pixel.x, grid.step_x, (int)count,
                                           (int)first_channel, (int)product->columns,
                                           product->out + i * product->out_stride, product->out_stride});
    }
}

/* Threads share the pairs of a block of pixels and a block of output channels. */
static void run_phase(const fg_cpu_call *call, const fg_conv *conv, const float *packed, phase grid) {
    size_t pixels = call->count * grid.rows * grid.columns, outputs = group_outputs(conv);
    size_t group_blocks = FG_CEIL_DIV(outputs, FG_GEMM_BLOCK_COLUMNS);
    size_t channel_blocks = (size_t)conv->groups * group_blocks;
    fg_index_range pairs = fg_call_part(call, FG_CEIL_DIV(pixels, BLOCK_PIXELS) * channel_blocks);
    pixel_block block;
    for (size_t pair = pairs.first; pair < pairs.end; pair++) {
        size_t first_pixel = pair / channel_blocks * BLOCK_PIXELS;
        if (pair == pairs.first || pair % channel_blocks == 0)
            prepare_block(call, conv, grid,
                          (fg_index_range){first_pixel, FG_MIN(first_pixel + BLOCK_PIXELS, pixels)}, &block);
        size_t group = pair % channel_blocks / group_blocks,
               first = pair % group_blocks * FG_GEMM_BLOCK_COLUMNS;
        block.product.offset = group * group_inputs(conv);
        block.product.weights =
            packed + group * packed_group_size(call->simd, conv) + first * block.product.weight_rows;
        block.product.columns = FG_MIN(outputs - first, FG_GEMM_BLOCK_COLUMNS);
        call->simd->gemm(&block.product);
        finish_block(call, grid, &block, group * outputs + first);
    }
}

void fg_direct_run(const fg_cpu_call *call, const float *packed, fg_rectangle pixels) {
    fg_conv conv = fg_node_conv(call->node);
    int step_y = conv.transposed ? conv.y.stride : 1, step_x = conv.transposed ? conv.x.stride : 1;
    memset(call->scratch, 0, zeros_size(&conv) * sizeof(float));
    for (int top = pixels.top; top < FG_MIN(pixels.top + step_y, pixels.bottom); top++)
        for (int left = pixels.left; left < FG_MIN(pixels.left + step_x, pixels.right); left++)
            run_phase(call, &conv, packed,
                      (phase){top, left, step_y, step_x, (size_t)FG_CEIL_DIV(pixels.bottom - top, step_y),
                              (size_t)FG_CEIL_DIV(pixels.right - left, step_x)});
}
