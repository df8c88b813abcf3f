/* AffineGrid and GridSample, in two dimensions. A grid holds an x and a y for each pixel, from -1 to 1. */
#include "import/onnx/operators/operators.h"

/* Before opset 20, "linear" and "cubic" were called "bilinear" and "bicubic". */
static const char *const modes[] = {"linear", "nearest", "cubic", "bilinear", "bicubic", NULL};
enum {
    NEAREST_TAPS = 1,
    LINEAR_TAPS = 2,
    CUBIC_TAPS = 4,
};
static const int taps_of_mode[] = {LINEAR_TAPS, NEAREST_TAPS, CUBIC_TAPS, LINEAR_TAPS, CUBIC_TAPS};

static const char *const padding_modes[] = {"zeros", "border", "reflection", NULL};
enum {
    ZEROS,
    BORDER,
    REFLECTION,
};

fg_tensor fg_onnx_affine_grid(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    fg_tensor matrices = fg_call_input(call, 0), points;
    fg_list size = fg_call_list(call, 1, "the size", (fg_list){0});
    if (size.count != 4 || matrices.shape.count != 3 || matrices.shape.at[1] != 2 ||
        !fg_tracer_check(tracer, (fg_list){2, {size.at[2], size.at[3]}}) || !fg_call_spares_batch(call, ~1u))
        return FG_REFUSE(call, "shape %s and size %s (expected matrices of 2x3, and 4 sides)",
                         fg_list_format(matrices.shape).text, fg_list_format(size).text);
    int64_t height = size.at[2], width = size.at[3], aligned = fg_call_integer(call, "align_corners", 0) != 0;
    double *point = fg_tensor_create(tracer, FG_NUMBERS_REAL, (fg_list){2, {height * width, 3}}, &points);
    for (int64_t y = 0; point && y < height; y++)
        for (int64_t x = 0; x < width; x++, point += 3) {
            point[0] = (double)(2 * x + 1 - width) / (double)FG_MAX(width - aligned, 1);
            point[1] = (double)(2 * y + 1 - height) / (double)FG_MAX(height - aligned, 1);
            point[2] = 1;
        }
    fg_tensor grid = fg_tensor_matmul(tracer, points, fg_tensor_swap_last_axes(tracer, matrices));
    return fg_tensor_reshape(tracer, grid, (fg_list){4, {matrices.shape.at[0], height, width, 2}});
}

static fg_tensor clipped(fg_tracer *tracer, fg_tensor x, double last) {
    return fg_tensor_apply(tracer, (fg_function){FG_FUNCTION_CLIP, 0, (float)last}, 1, &x);
}

/* A triangle wave that is the identity from -half to half. */
static fg_tensor reflected(fg_tracer *tracer, fg_tensor x, double half) {
    x = fg_tensor_with_number(tracer, FG_FUNCTION_SUB, x, half);
    x = fg_tensor_with_number(tracer, FG_FUNCTION_MOD, x, 4 * half);
    x = fg_tensor_unary(tracer, FG_FUNCTION_ABS, fg_tensor_with_number(tracer, FG_FUNCTION_SUB, x, 2 * half));
    return fg_tensor_with_number(tracer, FG_FUNCTION_SUB, x, half);
}

typedef struct {
    double side, span; /* in pixels; the span is the distance from -1 to 1 */
    int padding, taps;
} grid_axis;

/* One coordinate of the grid in pixels. The padding moves it inside the map, except that a cubic sample's
 * neighbours are moved one by one. */
static fg_tensor pixel_coordinate(fg_tracer *tracer, fg_tensor unit, grid_axis axis) {
    bool moved = axis.padding != ZEROS && axis.taps != CUBIC_TAPS;
    if (moved && axis.padding == REFLECTION) {
        fg_tensor inside = fg_tensor_with_number(tracer, FG_FUNCTION_LESS_EQUAL,
                                                 fg_tensor_unary(tracer, FG_FUNCTION_ABS, unit), 1);
        unit = fg_tensor_apply(tracer, (fg_function){FG_FUNCTION_WHERE, 0, 0}, 3,
                               (fg_tensor[]){inside, unit, reflected(tracer, unit, 1)});
    }
    /* The roundings of this order decide a nearest pixel's ties as in PyTorch and ONNX Runtime. */
    fg_tensor x = fg_tensor_with_number(tracer, FG_FUNCTION_ADD, unit, 1);
    x = fg_tensor_with_number(tracer, FG_FUNCTION_MUL, x, axis.span / 2);
    x = fg_tensor_with_number(tracer, FG_FUNCTION_SUB, x, (axis.span - axis.side + 1) / 2);
    return moved ? clipped(tracer, x, axis.side - 1) : x;
}

/* Along one axis: the pixels that a sample reads, and their weights, which are 0 for a padding of zeros. */
typedef struct {
    int count;
    fg_tensor positions[CUBIC_TAPS], weights[CUBIC_TAPS];
} neighbours;

static neighbours find_neighbours(fg_tracer *tracer, fg_tensor x, grid_axis axis) {
    bool nearest = axis.taps == NEAREST_TAPS;
    neighbours found = {.count = axis.taps};
    fg_tensor first = fg_tensor_unary(tracer, nearest ? FG_FUNCTION_ROUND : FG_FUNCTION_FLOOR, x);
    for (int i = 0; i < found.count; i++) {
        fg_tensor position = fg_tensor_with_number(tracer, FG_FUNCTION_ADD, first, i);
        found.positions[i] = clipped(tracer, position, axis.side - 1);
        found.weights[i] = fg_tensor_binary(tracer, FG_FUNCTION_EQUAL, position, found.positions[i]);
        if (nearest)
            continue;
        fg_tensor other = fg_tensor_with_number(tracer, FG_FUNCTION_ADD, first, 1 - i);
        fg_tensor share =
            fg_tensor_unary(tracer, FG_FUNCTION_ABS, fg_tensor_binary(tracer, FG_FUNCTION_SUB, x, other));
        found.weights[i] = fg_tensor_binary(tracer, FG_FUNCTION_MUL, share, found.weights[i]);
    }
    return found;
}

/* Keys' kernel with a = -0.75, for a sample that lies `fraction` of a pixel after its second neighbour. */
static fg_tensor cubic_weight(fg_tracer *tracer, fg_tensor fraction, int neighbour) {
    static const double polynomials[CUBIC_TAPS][4] = {
        {-0.75, 1.5, -0.75, 0}, {1.25, -2.25, 0, 1}, {-1.25, 1.5, 0.75, 0}, {0.75, -0.75, 0, 0}};
    const double *coefficients = polynomials[neighbour];
    fg_tensor weight = fg_tensor_number(tracer, FG_NUMBERS_REAL, coefficients[0]);
    for (size_t i = 1; i < FG_LENGTH(polynomials[0]); i++)
        weight = fg_tensor_with_number(tracer, FG_FUNCTION_ADD,
                                       fg_tensor_binary(tracer, FG_FUNCTION_MUL, fraction, weight),
                                       coefficients[i]);
    return weight;
}

static neighbours find_cubic_neighbours(fg_tracer *tracer, fg_tensor x, grid_axis axis) {
    neighbours found = {.count = CUBIC_TAPS};
    double centre = (axis.side - 1) / 2;
    fg_tensor second = fg_tensor_unary(tracer, FG_FUNCTION_FLOOR, x);
    fg_tensor fraction = fg_tensor_binary(tracer, FG_FUNCTION_SUB, x, second);
    for (int i = 0; i < found.count; i++) {
        fg_tensor position = fg_tensor_with_number(tracer, FG_FUNCTION_ADD, second, i - 1);
        if (axis.padding == REFLECTION && axis.span > 0) {
            position = fg_tensor_with_number(tracer, FG_FUNCTION_SUB, position, centre);
            position = fg_tensor_with_number(tracer, FG_FUNCTION_ADD,
                                             reflected(tracer, position, axis.span / 2), centre);
        }
        found.positions[i] = clipped(tracer, position, axis.side - 1);
        found.weights[i] = cubic_weight(tracer, fraction, i);
        if (axis.padding == ZEROS)
            found.weights[i] =
                fg_tensor_binary(tracer, FG_FUNCTION_MUL, found.weights[i],
                                 fg_tensor_binary(tracer, FG_FUNCTION_EQUAL, position, found.positions[i]));
    }
    return found;
}

fg_tensor fg_onnx_grid_sample(fg_call *call) {
    fg_tracer *tracer = call->tracer;
    fg_tensor x = fg_call_input(call, 0), grid = fg_call_input(call, 1);
    int taps = taps_of_mode[fg_call_choice(call, "mode", modes)];
    int padding = fg_call_choice(call, "padding_mode", padding_modes);
    const fg_list in = x.shape;
    if (in.count != 4 || grid.shape.count != 4 || grid.shape.at[0] != in.at[0] || grid.shape.at[3] != 2 ||
        fg_tensor_size(&x) == 0 || fg_tensor_size(&x) / in.at[1] > FG_MAX_EXACT_INTEGER ||
        !fg_call_spares_batch(call, ~1u))
        return FG_REFUSE(call, "shapes %s and %s (expected 2-D maps of up to %d pixels, and their grids)",
                         fg_list_format(in).text, fg_list_format(grid.shape).text, FG_MAX_EXACT_INTEGER);
    neighbours along[2]; /* x, then y */
    for (int i = 0; i < 2; i++) {
        double side = (double)in.at[3 - i];
        grid_axis axis = {side, fg_call_integer(call, "align_corners", 0) ? side - 1 : side, padding, taps};
        fg_tensor at = pixel_coordinate(tracer, fg_tensor_slice(tracer, grid, 3, i, 1, 1), axis);
        along[i] =
            taps == CUBIC_TAPS ? find_cubic_neighbours(tracer, at, axis) : find_neighbours(tracer, at, axis);
    }
    fg_tensor pixels = fg_tensor_reshape(tracer, fg_tensor_transpose(tracer, x, (fg_list){4, {0, 2, 3, 1}}),
                                         (fg_list){2, {in.at[0] * in.at[2] * in.at[3], in.at[1]}});
    fg_tensor first_rows = fg_tensor_with_number(
        tracer, FG_FUNCTION_MUL, fg_tensor_positions(tracer, grid.shape, 0), (double)in.at[2]);
    fg_tensor sum = fg_tensor_number(tracer, FG_NUMBERS_REAL, 0);
    for (int i = 0; i < along[1].count; i++) {
        fg_tensor row = fg_tensor_binary(tracer, FG_FUNCTION_ADD, along[1].positions[i], first_rows);
        row = fg_tensor_with_number(tracer, FG_FUNCTION_MUL, row, (double)in.at[3]);
        for (int j = 0; j < along[0].count; j++) {
            fg_tensor indices = fg_tensor_binary(tracer, FG_FUNCTION_ADD, row, along[0].positions[j]);
            indices = fg_tensor_reshape(tracer, indices, fg_list_remove(grid.shape, 3));
            fg_tensor weight =
                fg_tensor_binary(tracer, FG_FUNCTION_MUL, along[1].weights[i], along[0].weights[j]);
            fg_tensor term =
                fg_tensor_binary(tracer, FG_FUNCTION_MUL, fg_tensor_take(tracer, pixels, 0, indices), weight);
            sum = fg_tensor_binary(tracer, FG_FUNCTION_ADD, term, sum);
        }
    }
    return fg_tracer_failed(tracer) ? sum : fg_tensor_transpose(tracer, sum, (fg_list){4, {0, 3, 1, 2}});
}
