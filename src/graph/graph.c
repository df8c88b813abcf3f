/* Facts about single nodes. */
#include "graph/graph.h"

enum {
    MAX_WINDOW_FIGURE = 1 << 12,
    MAX_SIDE = 1 << 16, /* with MAX_WINDOW_FIGURE, keeps every position within an int */
};

fg_node fg_node_of(fg_op op, fg_shape out) {
    return (fg_node){.op = op,
                     .in = out,
                     .out = out,
                     .epilogue = {.gain = 1, .low = -INFINITY, .high = INFINITY},
                     .groups = 1};
}

#define OP_NAME(name, text, traits) text,

const char *fg_op_name(fg_op op) {
    static const char *const names[] = {FG_OPERATIONS(OP_NAME)};
    return names[op];
}

#define FUNCTION_NAME(name, text, arithmetic) text,

const char *fg_function_name(fg_function_kind kind) {
    static const char *const names[] = {FG_FUNCTIONS(FUNCTION_NAME)};
    return names[kind];
}

static double taps_inside(bool transposed, fg_window window, int in_size, int out_size) {
    double count = 0;
    for (int out = 0; out < out_size; out++)
        for (int tap = 0; tap < window.kernel; tap++)
            count += fg_window_source(transposed, window, in_size, out, tap) >= 0;
    return count;
}

double fg_node_flops(const fg_node *node) {
    fg_shape results = fg_product_shape(node);
    double rows = (double)fg_shape_pixels(results);
    if (node->op == FG_OP_MATMUL)
        return 2 * rows * results.channels * node->product.depth;
    if (node->op == FG_OP_ATTENTION)
        return 2 * rows * node->product.keys * ((double)node->product.depth + results.channels);
    if (!fg_node_has_weights(node))
        return 0;
    fg_conv conv = fg_node_conv(node);
    return 2 * taps_inside(conv.transposed, conv.y, conv.in.height, conv.out.height) *
           taps_inside(conv.transposed, conv.x, conv.in.width, conv.out.width) *
           (double)fg_conv_tap_size(&conv);
}

static fg_status check_map(fg_shape shape, fg_error *error) {
    if (shape.height < 1 || shape.width < 1 || shape.channels < 1 || shape.height > MAX_SIDE ||
        shape.width > MAX_SIDE || fg_shape_size(shape) > FG_MAX_MAP_SIZE)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "a feature map is %dx%dx%d (expected sides of 1 to %d and at most %d values)",
                       shape.height, shape.width, shape.channels, MAX_SIDE, FG_MAX_MAP_SIZE);
    return FG_OK;
}

static fg_status check_window(fg_window window, fg_error *error) {
    int smallest = FG_MIN(window.kernel, FG_MIN(window.stride, window.dilation));
    int largest = FG_MAX(window.kernel, FG_MAX(window.stride, window.dilation));
    if (smallest < 1 || largest > MAX_WINDOW_FIGURE || window.pad < -MAX_SIDE || window.pad > MAX_SIDE)
        return FG_FAIL(
            error, FG_BAD_INPUT,
            "kernel %d, stride %d, dilation %d, pad %d (expected 1 to %d, and a pad of at most %d)",
            window.kernel, window.stride, window.dilation, window.pad, MAX_WINDOW_FIGURE, MAX_SIDE);
    return FG_OK;
}

fg_status fg_conv_check(const fg_conv *conv, fg_error *error) {
    FG_TRY(check_map(conv->in, error));
    FG_TRY(check_map(conv->out, error));
    FG_TRY(check_window(conv->y, error));
    FG_TRY(check_window(conv->x, error));
    if (conv->groups < 1 || conv->in.channels % conv->groups || conv->out.channels % conv->groups)
        return FG_FAIL(error, FG_BAD_INPUT, "%d groups (expected a divisor of both %d and %d channels)",
                       conv->groups, conv->in.channels, conv->out.channels);
    if ((double)fg_conv_tap_size(conv) * conv->y.kernel * conv->x.kernel > FG_MAX_MAP_SIZE)
        return FG_FAIL(error, FG_BAD_INPUT, "a layer needs more than the limit of %d parameters",
                       FG_MAX_MAP_SIZE);
    return FG_OK;
}
