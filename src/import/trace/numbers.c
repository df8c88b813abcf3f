/* Conversions between types of number. */
#include "import/trace/tensor.h"

fg_number_range fg_numbers_range(fg_numbers numbers) {
    static const fg_number_range ranges[] = {
        [FG_NUMBERS_REAL] = {-INFINITY, INFINITY}, [FG_NUMBERS_FLOAT64] = {-INFINITY, INFINITY},
        [FG_NUMBERS_INTEGER] = {-0x1p63, 0x1p63},  [FG_NUMBERS_INT32] = {INT32_MIN, INT32_MAX},
        [FG_NUMBERS_UINT32] = {0, UINT32_MAX},     [FG_NUMBERS_INT16] = {INT16_MIN, INT16_MAX},
        [FG_NUMBERS_UINT16] = {0, UINT16_MAX},     [FG_NUMBERS_INT8] = {INT8_MIN, INT8_MAX},
        [FG_NUMBERS_BYTE] = {0, UINT8_MAX},        [FG_NUMBERS_BOOLEAN] = {0, 1},
    };
    return ranges[numbers];
}

/* float32 cannot count through a type of 32 bits, so only constants wrap around in one. */
fg_tensor fg_tensor_wrap(fg_tracer *tracer, fg_tensor x) {
    fg_number_range range = fg_numbers_range(x.numbers);
    double period = range.highest - range.lowest + 1;
    if (period > (fg_tensor_is_constant(tracer, &x) ? 0x1p32 : 0x1p16))
        return x;
    x = fg_tensor_with_number(tracer, FG_FUNCTION_SUB, x, range.lowest);
    x = fg_tensor_with_number(tracer, FG_FUNCTION_MOD, x, period);
    return fg_tensor_with_number(tracer, FG_FUNCTION_ADD, x, range.lowest);
}

fg_tensor fg_tensor_convert(fg_tracer *tracer, fg_tensor x, fg_numbers to) {
    fg_numbers from = x.numbers;
    fg_number_range given = fg_numbers_range(from), wanted = fg_numbers_range(to);
    if (from == to)
        return x;
    x.numbers = to;
    if (to == FG_NUMBERS_BOOLEAN)
        return fg_tensor_unary(tracer, FG_FUNCTION_NOT, fg_tensor_unary(tracer, FG_FUNCTION_NOT, x));
    if (fg_numbers_are_whole(to) && !fg_numbers_are_whole(from))
        return fg_tensor_unary(tracer, FG_FUNCTION_TRUNCATE, x);
    if (fg_numbers_are_whole(to) && (given.lowest < wanted.lowest || given.highest > wanted.highest))
        return fg_tensor_wrap(tracer, x);
    bool loses_bits = from == FG_NUMBERS_FLOAT64 ||
                      (given.highest > FG_MAX_EXACT_INTEGER && fg_tensor_is_constant(tracer, &x));
    return to == FG_NUMBERS_REAL && loses_bits ? fg_tensor_round_to_float(tracer, x) : x;
}
