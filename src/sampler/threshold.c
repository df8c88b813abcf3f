/* A graph cannot sort, so the quantile is found by counting the magnitudes below ever closer marks. */
#include "sampler/threshold.h"

enum {
    PARTS = 4,       /* into which a round cuts the interval that is left */
    ROUNDS = 12,     /* which leave float32's 24 bits */
    VALUES = 1 << 1, /* the axis of the magnitudes */
};

static fg_tensor count_where(fg_tracer *tracer, fg_function_kind test, fg_tensor x, fg_tensor y,
                             unsigned axes) {
    return fg_tensor_reduce(tracer, FG_FUNCTION_ADD, fg_tensor_binary(tracer, test, x, y), axes);
}

static fg_tensor least_where(fg_tracer *tracer, fg_function_kind test, fg_tensor magnitudes, fg_tensor mark,
                             fg_tensor largest) {
    fg_tensor operands[] = {fg_tensor_binary(tracer, test, magnitudes, mark), magnitudes, largest};
    return fg_tensor_reduce(tracer, FG_FUNCTION_MIN,
                            fg_tensor_apply(tracer, (fg_function){.kind = FG_FUNCTION_WHERE}, 3, operands),
                            VALUES);
}

/* The highest mark from 0 to `limit` that has at most `rank` magnitudes below it. */
static fg_tensor find_mark(fg_tracer *tracer, fg_tensor magnitudes, double rank, fg_tensor limit) {
    fg_tensor mark = fg_tensor_number(tracer, FG_NUMBERS_REAL, 0);
    for (int round = 1; round <= ROUNDS; round++) {
        fg_tensor fractions;
        double *values = fg_tensor_create(tracer, FG_NUMBERS_REAL, (fg_list){2, {PARTS - 1, 1}}, &fractions);
        for (int i = 0; values && i < PARTS - 1; i++)
            values[i] = (i + 1) * pow(PARTS, -round);
        fg_tensor marks = fg_tensor_binary(tracer, FG_FUNCTION_ADD,
                                           fg_tensor_binary(tracer, FG_FUNCTION_MUL, limit, fractions), mark);
        fg_tensor below = count_where(tracer, FG_FUNCTION_LESS, magnitudes, marks, VALUES);
        fg_tensor operands[] = {fg_tensor_with_number(tracer, FG_FUNCTION_LESS_EQUAL, below, rank), marks,
                                mark};
        mark = fg_tensor_reduce(
            tracer, FG_FUNCTION_MAX,
            fg_tensor_apply(tracer, (fg_function){.kind = FG_FUNCTION_WHERE}, 3, operands), 1);
    }
    return mark;
}

/* The quantile lies between two neighbours in the sorted order, as torch.quantile has it. */
fg_tensor fg_threshold_dynamically(fg_tracer *tracer, fg_tensor x, double quantile, double bound) {
    int64_t size = fg_tensor_size(&x);
    if (size > FG_MAX_EXACT_INTEGER)
        return fg_tracer_refuse(tracer, "thresholding takes a sample of at most %d values",
                                FG_MAX_EXACT_INTEGER);
    double position = (float)quantile * (float)(size - 1), rank = floor(position);
    fg_tensor magnitudes =
        fg_tensor_unary(tracer, FG_FUNCTION_ABS,
                        fg_tensor_reshape(tracer, fg_layer_to_sequence(tracer, x), (fg_list){2, {1, size}}));
    fg_tensor largest = fg_tensor_reduce(tracer, FG_FUNCTION_MAX, magnitudes, VALUES);
    fg_tensor mark =
        find_mark(tracer, magnitudes, rank, fg_tensor_with_number(tracer, FG_FUNCTION_MIN, largest, bound));
    fg_tensor lower = least_where(tracer, FG_FUNCTION_GREATER_EQUAL, magnitudes, mark, largest);
    fg_tensor is_alone = fg_tensor_with_number(
        tracer, FG_FUNCTION_LESS_EQUAL,
        count_where(tracer, FG_FUNCTION_LESS_EQUAL, magnitudes, lower, VALUES), rank + 1);
    fg_tensor gap = fg_tensor_binary(
        tracer, FG_FUNCTION_SUB, least_where(tracer, FG_FUNCTION_GREATER, magnitudes, lower, largest), lower);
    gap = fg_tensor_with_number(tracer, FG_FUNCTION_MUL, fg_tensor_where(tracer, is_alone, gap, 0),
                                position - rank);
    fg_tensor s = fg_tensor_binary(tracer, FG_FUNCTION_ADD, lower, gap);
    s = fg_tensor_apply(tracer, (fg_function){FG_FUNCTION_CLIP, 1, (float)bound}, 1, &s);
    x = fg_tensor_binary(tracer, FG_FUNCTION_DIV, x, s);
    return fg_tensor_apply(tracer, (fg_function){FG_FUNCTION_CLIP, -1, 1}, 1, &x);
}
