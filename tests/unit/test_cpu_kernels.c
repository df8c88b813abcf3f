/* Each CPU kernel on random nodes: against float64, and for the same bytes however a call is shared among
 * images and threads. Every array has just the size that its kernel asks for, so that a sanitizer sees any
 * overrun. */
#include "check.h"
#include "cpu/conv_direct.h"
#include "cpu/matmul.h"
#include "cpu/norm.h"
#include "cpu/plain.h"
#include "cpu/resize.h"
#include "cpu/scatter.h"
#include "cpu/strassen.h"
#include "cpu/winograd.h"

#include <string.h>

typedef double real;
typedef const float *source;
#define load(operand, index) ((operand)[index])
#include "shared/element.h"

enum {
    IMAGES = 3,
    MAX_COMPARED = 1500, /* values of an image */
    TRIALS = 80,
};

typedef enum {
    WINOGRAD,
    DIRECT,
    SCATTER,
    STRASSEN,
    RESIZE,
    MATMUL,
    NORM,
    PLAIN,
} kernel;

static int between(int low, int high) {
    return low + (int)random_below((uint64_t)(high - low) + 1);
}

static float *filled_with_nan(size_t count) {
    float *values = malloc(FG_MAX(count, 1) * sizeof *values);
    CHECK(values, "out of memory");
    return memset(values, 0xff, count * sizeof *values);
}

/* A third of the values are zero. Only A has the spare line. */
static float *add_operand(fg_node *node, fg_cpu_call *call, fg_operand_slot slot, size_t size, bool constant,
                          float scale) {
    size_t count = constant ? size : IMAGES * size;
    float *values = filled_with_nan(count + (slot == FG_OPERAND_A ? FG_LINE : 0));
    for (size_t i = 0; i < count; i++)
        values[i] = random_below(3) ? scale * (float)between(-1000, 1000) / 1000 : 0;
    node->operands[slot].value = 1;
    call->operands[slot] = values;
    call->strides[slot] = constant ? 0 : size;
    return values;
}

static void add_epilogue(fg_node *node, fg_cpu_call *call) {
    fg_shape out = node->out;
    node->epilogue.activation =
        (fg_function){(fg_function_kind)between(FG_FUNCTION_NONE, FG_FUNCTION_SILU), 0.2f, 1.1f};
    add_operand(node, call, FG_OPERAND_BIAS, (size_t)out.channels, true, 1);
    if (random_below(3) == 0)
        return;
    int shift = out.height % 2 == 0 && out.width % 2 == 0;
    node->epilogue = (fg_epilogue){node->epilogue.activation, 1.4f, -1.5f, 2, shift};
    const size_t channels = (size_t)out.channels;
    const size_t sizes[FG_OPERAND_COUNT] = {[FG_OPERAND_SCALE] = channels,
                                            [FG_OPERAND_IMAGE_SCALE] = channels,
                                            [FG_OPERAND_IMAGE_SHIFT] = channels,
                                            [FG_OPERAND_NOISE] = fg_shape_pixels(out),
                                            [FG_OPERAND_RESIDUAL] = fg_shape_size(out) >> 2 * shift};
    for (fg_operand_slot slot = FG_OPERAND_SCALE; slot < FG_OPERAND_COUNT; slot++)
        if (sizes[slot] && random_below(2))
            add_operand(node, call, slot, sizes[slot], slot == FG_OPERAND_SCALE, 1);
}

static int output_side(bool transposed, fg_window window, int in) {
    int span = (window.kernel - 1) * window.dilation + 1;
    int side = transposed ? (in - 1) * window.stride + span - 2 * window.pad
                          : (in + 2 * window.pad - span) / window.stride + 1;
    side += between(0, 1);
    return FG_MAX(side, 1);
}

static void draw_convolution(kernel which, int max_side, fg_node *node, fg_cpu_call *call) {
    for (bool declined = true; declined;) {
        node->op = random_below(2) ? FG_OP_TCONV : FG_OP_CONV;
        node->groups = random_below(3) ? 1 : between(2, 3);
        node->y = (fg_window){between(1, 6), between(1, 3), random_below(4) ? 1 : 2, between(-1, 3)};
        node->x = random_below(2) ? node->y : (fg_window){between(1, 4), between(1, 2), 1, between(0, 1)};
        node->in = (fg_shape){between(1, max_side), between(1, max_side),
                              node->groups * between(1, 70 / node->groups)};
        node->out = (fg_shape){output_side(node->op == FG_OP_TCONV, node->y, node->in.height),
                               output_side(node->op == FG_OP_TCONV, node->x, node->in.width),
                               node->groups * between(1, random_below(3) ? 20 : 140)};
        fg_conv conv = fg_node_conv(node);
        declined = which == WINOGRAD  ? fg_winograd_declines(&conv)
                   : which == SCATTER ? fg_scatter_declines(&conv)
                                      : NULL;
    }
    fg_conv conv = fg_node_conv(node);
    add_operand(node, call, FG_OPERAND_B, fg_conv_weight_count(&conv), which != PLAIN,
                1 / sqrtf((float)(node->y.kernel * node->x.kernel * node->in.channels)));
}

/* Most are smaller than the planner would give to this kernel. Every fourth keeps the zeros of its weights,
 * which leave it to the direct kernel. */
static void draw_pointwise(int trial, fg_node *node, fg_cpu_call *call) {
    node->op = FG_OP_CONV;
    node->groups = 1;
    node->y = node->x = (fg_window){1, 1, 1, 0};
    node->in = (fg_shape){between(1, 3), between(1, trial % 20 == 1 ? 300 : 20), 64 * between(1, 2)};
    node->out = (fg_shape){node->in.height, node->in.width, 64 * between(1, trial % 5 == 2 ? 10 : 2)};
    if (trial % 10 == 3)
        node->in.channels = 64 * between(13, 26);
    size_t count = (size_t)node->in.channels * (size_t)node->out.channels;
    float scale = 1 / sqrtf((float)node->in.channels);
    float *weights = add_operand(node, call, FG_OPERAND_B, count, true, scale);
    for (size_t i = 0; i < count && trial % 4 != 0; i++)
        weights[i] = scale * (float)between(-1000, 1000) / 1000;
}

static void draw_resize(fg_node *node, fg_cpu_call *call) {
    node->op = random_below(3) ? FG_OP_RESIZE : FG_OP_MAX_POOL;
    node->y.kernel = between(0, 4);
    node->x.kernel = between(node->y.kernel == 0, 4);
    node->out.height = node->y.kernel ? between(1, 20) : node->in.height;
    node->out.width = node->x.kernel ? between(1, 20) : node->in.width;
    size_t row_pairs = (size_t)node->out.height * (size_t)node->y.kernel;
    size_t count = row_pairs + (size_t)node->out.width * (size_t)node->x.kernel;
    float *pairs = add_operand(node, call, FG_OPERAND_B, 2 * count, true, 1);
    for (size_t i = 0; i < count; i++)
        pairs[2 * i] = (float)between(node->op == FG_OP_RESIZE ? -1 : 0,
                                      (i < row_pairs ? node->in.height : node->in.width) - 1);
}

static void add_matrices(fg_node *node, fg_cpu_call *call, fg_operand_slot slot, int rows, int columns) {
    bool transposed = random_below(2);
    node->accesses[slot] = (fg_access){3,
                                       {node->out.height, rows, columns},
                                       {rows * columns, transposed ? 1 : columns, transposed ? rows : 1}};
    add_operand(node, call, slot, (size_t)node->out.height * (size_t)rows * (size_t)columns, false, 1);
}

static void draw_product(fg_node *node, fg_cpu_call *call) {
    node->op = random_below(2) ? FG_OP_MATMUL : FG_OP_ATTENTION;
    node->out = (fg_shape){between(1, 3), between(1, 110), between(1, 70)};
    node->product.depth = between(1, 20);
    node->product.keys = between(1, 70);
    node->product.scale = (float)between(-2, 3);
    add_matrices(node, call, FG_OPERAND_A, node->out.width, node->product.depth);
    add_matrices(node, call, FG_OPERAND_B, node->product.depth,
                 node->op == FG_OP_MATMUL ? node->out.channels : node->product.keys);
    if (node->op == FG_OP_ATTENTION)
        add_matrices(node, call, FG_OPERAND_C, node->product.keys, node->out.channels);
}

/* Some maps are large enough for several blocks of tiles, or slices of sums. */
static void draw_node(kernel which, int trial, fg_node *node, fg_cpu_call *call) {
    fg_shape shape = {between(2, 12), between(2, 12), between(1, 70)};
    *node = (fg_node){.op = FG_OP_GROUP_NORM,
                      .in = shape,
                      .out = shape,

                      .epilogue = {.gain = 1, .low = -INFINITY, .high = INFINITY}};
    if (which == NORM)
        node->norm.epsilon = 1e-3f;
    if (which == MATMUL) {
        draw_product(node, call);
        return;
    }
    if (which == RESIZE) {
        draw_resize(node, call);
    } else if (which == STRASSEN) {
        draw_pointwise(trial, node, call);
    } else if (which == NORM) {
        node->groups = between(1, 20);
        node->in.channels = node->out.channels = node->groups * between(1, 20);
    } else {
        draw_convolution(which, trial % 20 == 0 && which != PLAIN ? 70 : 14, node, call);
    }
    add_operand(node, call, FG_OPERAND_A, fg_shape_size(node->in), false, 1);
    if (fg_node_has_epilogue(node))
        add_epilogue(node, call);
}

static double attention_element(const fg_node *node, const source *operands, int index) {
    int row = index / node->out.channels, matrix = row / node->out.width;
    double sum = 0, total = 0;
    for (int key = 0; key < node->product.keys; key++) {
        double weight =
            exp(node->product.scale * fg_product_element(node, operands, matrix, row % node->out.width, key));
        total += weight;
        sum += weight * operands[FG_OPERAND_C][fg_matrix_position(&node->accesses[FG_OPERAND_C], matrix, key,
                                                                  index % node->out.channels)];
    }
    return sum / total;
}

static double norm_element(const fg_node *node, const float *in, int index) {
    int channels = node->in.channels, width = channels / node->groups,
        count = node->in.height * node->in.width * width;
    double sum = 0, squares = 0;
    for (int i = 0; i < count; i++) {
        double value = in[i / width * channels + index % channels / width * width + i % width];
        sum += value;
        squares += value * value;
    }
    return (in[index] - sum / count) / sqrt(squares / count - sum * sum / count / count + node->norm.epsilon);
}

static void check_values(const fg_cpu_call *call, kernel which, int trial, const float *out) {
    const fg_node *node = call->node;
    size_t size = fg_shape_size(node->out);
    for (size_t i = 0; i < IMAGES * size; i++)
        CHECK(isfinite(out[i]), "kernel %d, trial %d: value %zu was not written", which, trial, i);
    for (size_t i = 0; i < IMAGES * size; i += 1 + random_below(1 + 2 * (size / MAX_COMPARED))) {
        source operands[FG_OPERAND_COUNT];
        for (fg_operand_slot slot = 0; slot < FG_OPERAND_COUNT; slot++)
            operands[slot] = fg_call_operand(call, slot, i / size);
        int index = (int)(i % size);
        double expected = node->op == FG_OP_ATTENTION    ? attention_element(node, operands, index)
                          : node->op == FG_OP_GROUP_NORM ? norm_element(node, operands[FG_OPERAND_A], index)
                                                         : fg_element(node, operands, (unsigned)index);
        expected = fg_epilogue_element(node, operands, (unsigned)index, expected);
        CHECK(fabs(out[i] - expected) < 1e-5, "kernel %d, trial %d, %s: value %zu is %g (expected %g)", which,
              trial, call->simd->name, i, out[i], expected);
    }
}

static void run_scatter(fg_cpu_call call, const fg_conv *conv, bool sparse) {
    fg_scatter scatter;
    CHECK(fg_scatter_create(&scatter, conv, sparse), "out of memory");
    fg_scatter_pack(&scatter, call.operands[FG_OPERAND_B], call.operands[FG_OPERAND_BIAS], 1);
    call.scratch = filled_with_nan(fg_scatter_scratch_size(&scatter, call.count));
    fg_scatter_run(&scatter, &call);
    free(call.scratch);
    fg_scatter_free(&scatter);
}

static void run_part(kernel which, int trial, fg_cpu_call call) {
    static size_t (*const scratch_sizes[])(const fg_node *) = {[RESIZE] = fg_resize_scratch_size,
                                                               fg_matmul_scratch_size,
                                                               fg_norm_scratch_size,
                                                               fg_plain_scratch_size};
    static void (*const runs[])(const fg_cpu_call *) = {
        [RESIZE] = fg_resize_run, fg_matmul_run, fg_norm_run, fg_plain_run};
    fg_conv conv = fg_node_conv(call.node);
    float *packed = NULL;
    if (which == SCATTER) {
        run_scatter(call, &conv, trial % 2);
    } else if (which == WINOGRAD) {
        packed = filled_with_nan(fg_winograd_packed_size(call.simd, &conv));
        call.scratch = filled_with_nan(fg_winograd_scratch_size(&conv));
        fg_winograd_pack(call.simd, &conv, call.operands[FG_OPERAND_B], packed, 1);
        fg_winograd_run(&call, packed);
    } else if (which == STRASSEN) {
        packed = filled_with_nan(fg_strassen_packed_size(&conv));
        call.scratch = filled_with_nan(fg_strassen_scratch_size(&conv, call.count));
        fg_strassen_pack(call.simd, &conv, call.operands[FG_OPERAND_B], packed, (int)FG_MIN(call.threads, 2));
        CHECK(fg_strassen_is_used(packed) == (trial % 4 != 0), "trial %d has the wrong form of weights",
              trial);
        fg_strassen_run(&call, packed);
    } else if (which == DIRECT) {
        packed = filled_with_nan(fg_direct_packed_size(call.simd, &conv));
        call.scratch = filled_with_nan(fg_direct_scratch_size(&conv));
        fg_direct_pack(call.simd, &conv, call.operands[FG_OPERAND_B], packed);
        fg_direct_run(&call, packed, (fg_rectangle){0, conv.out.height, 0, conv.out.width});
    } else {
        call.scratch = filled_with_nan(scratch_sizes[which](call.node) + FG_LINE);
        runs[which](&call);
    }
    free(call.scratch);
    free(packed);
}

/* Each thread gets an output of its own, which shows that no value is written twice. */
static float *run(kernel which, int trial, fg_cpu_call call, const char *family, size_t count,
                  size_t threads) {
    size_t size = count * fg_shape_size(call.node->out);
    float *out = filled_with_nan(size);
    call.simd = fg_simd_choose(family);
    call.count = count;
    for (call.threads = threads, call.thread = 0; call.thread < threads; call.thread++) {
        call.out = filled_with_nan(size);
        run_part(which, trial, call);
        for (size_t i = 0; i < size; i++) {
            CHECK(isnan(out[i]) || isnan(call.out[i]), "kernel %d, trial %d: two threads wrote value %zu",
                  which, trial, i);
            out[i] = isnan(out[i]) ? call.out[i] : out[i];
        }
        free(call.out);
    }
    return out;
}

static void check_trial(kernel which, int trial) {
    fg_node node;
    fg_cpu_call call = {.node = &node};
    draw_node(which, trial, &node, &call);
    const char *family = trial % 4 == 3 ? "portable" : NULL;
    call.simd = fg_simd_choose(family);
    float *alone = run(which, trial, call, family, IMAGES, 1);
    check_values(&call, which, trial, alone);

    size_t count = (size_t)between(1, IMAGES), threads = (size_t)between(2, 5);
    float *shared = run(which, trial, call, family ? family : "avx2", count, threads);
    CHECK(memcmp(alone, shared, count * fg_shape_size(node.out) * sizeof *alone) == 0,
          "kernel %d, trial %d: other bytes with %zu images on %zu threads", which, trial, count, threads);
    free(alone);
    free(shared);
    for (int slot = 0; slot < FG_OPERAND_COUNT; slot++)
        free((void *)call.operands[slot]);
}

typedef enum {
    LARGE_PIXELS,
    LARGE_INPUTS, /* whose weights are small in return */
    LARGE_OUTPUTS,
    UNUSED_INPUTS, /* large, with weights of zero */
    LARGE_INPUTS_OF_FEW_OUTPUTS,
    OUTPUTS_OF_ONE_SMALL_INPUT,
    OUTLIER_KINDS,
} outliers;

static float outlier_input(outliers kind, int pixel, int channel) {
    if (kind == LARGE_PIXELS)
        return pixel % 7 == 0 ? 1e4f : pixel % 7 == 1 ? 1e-4f : 1;
    if (kind == LARGE_OUTPUTS || channel % 50 != 7)
        return 1;
    return kind == OUTPUTS_OF_ONE_SMALL_INPUT ? 1e-4f : 1e4f;
}

static float outlier_weight(outliers kind, int input, int output) {
    bool row = input % 50 == 7, column = output % 50 == 7;
    if (kind == LARGE_OUTPUTS)
        return column ? 1e4f : 1;
    if (kind == OUTPUTS_OF_ONE_SMALL_INPUT)
        return column && input == output ? 1e4f : 1;
    if (kind == LARGE_PIXELS || !row)
        return 1;
    return kind == UNUSED_INPUTS ? 0 : kind == LARGE_INPUTS_OF_FEW_OUTPUTS && column ? 1 : 1e-4f;
}

/* Each value's error is judged by the size of its own terms, as that of a plain sum would be. */
static void check_strassen_with(outliers kind) {
    enum {
        PIXELS = 15,
        CHANNELS = 192
    };
    static float in[PIXELS][CHANNELS], weights[CHANNELS][CHANNELS];
    for (int k = 0; k < CHANNELS; k++) {
        for (int i = 0; i < PIXELS; i++)
            in[i][k] = outlier_input(kind, i, k) * (float)between(-1000, 1000) / 1000;
        for (int c = 0; c < CHANNELS; c++)
            weights[k][c] = outlier_weight(kind, k, c) * (float)between(-1000, 1000) / 1000;
    }
    fg_node node = {.op = FG_OP_CONV,
                    .in = {1, PIXELS, CHANNELS},
                    .out = {1, PIXELS, CHANNELS},
                    .groups = 1,
                    .y = {1, 1, 1, 0},
                    .x = {1, 1, 1, 0},
                    .epilogue = {.gain = 1, .low = -INFINITY, .high = INFINITY}};
    fg_cpu_call call = {.node = &node, .operands = {(float *)in, (float *)weights}};
    float *out = run(STRASSEN, kind < LARGE_INPUTS_OF_FEW_OUTPUTS, call, NULL, 1, 1);
    for (int i = 0; i < PIXELS * CHANNELS; i++) {
        double sum = 0, squares = 0;
        for (int k = 0; k < CHANNELS; k++) {
            double term = (double)in[i / CHANNELS][k] * weights[k][i % CHANNELS];
            sum += term;
            squares += term * term;
        }
        CHECK(fabs(out[i] - sum) < 4e-6 * sqrt(squares),
              "outliers of kind %d: value %d is %.9g (expected %.9g)", kind, i, out[i], sum);
    }
    free(out);
}

int main(void) {
    for (outliers kind = 0; kind < OUTLIER_KINDS; kind++)
        check_strassen_with(kind);
    for (kernel which = WINOGRAD; which <= PLAIN; which++)
        for (int trial = 0; trial < TRIALS; trial++)
            check_trial(which, trial);
    return 0;
}
