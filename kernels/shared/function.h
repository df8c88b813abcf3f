/* The elementwise functions. Each row gives a name and the arithmetic, from which the reference, the CPU and
 * the GPU all make their code.
 *
 * `x`, `y` and `z` are the operands and `a` and `b` the function's parameters, all of the type `real` that
 * the expanding code defines. A truth value is 0 or 1. NaN stays NaN wherever the result is a number, so that
 * a broken image is noticed. */
#ifndef FG_SHARED_FUNCTION_H
#define FG_SHARED_FUNCTION_H

#include "shared/portable.h"

#include <stdbool.h>

/* clang-format off */
#define FG_GELU(x) ((x) / 2 * (1 + erf((x) * (real)0.70710678118654752)))
#define FG_GELU_TANH(x) ((x) / 2 * (1 + tanh((real)0.79788456080286536 * ((x) + (real)0.044715 * (x) * (x) * (x)))))

/* The functions that an epilogue can apply. */
#define FG_ACTIVATIONS(ROW) \
    ROW(NONE, "none", x) \
    ROW(RELU, "relu", x < 0 ? 0 : x) \
    ROW(LEAKY_RELU, "leaky_relu", x < 0 ? a * x : x) \
    ROW(ELU, "elu", b * (x < 0 ? a * expm1(x) : x)) \
    ROW(TANH, "tanh", tanh(x)) \
    ROW(SIGMOID, "sigmoid", 1 / (1 + exp(-x))) \
    ROW(SILU, "silu", x / (1 + exp(-x))) \
    ROW(GELU, "gelu", FG_GELU(x)) \
    ROW(GELU_TANH, "gelu_tanh", FG_GELU_TANH(x)) \
    ROW(RSQRT, "rsqrt", 1 / sqrt(x))

#define FG_FUNCTIONS(ROW) \
    FG_ACTIVATIONS(ROW) \
    ROW(CLIP, "clip", x < a ? a : x > b ? b : x) \
    ROW(CELU, "celu", x < 0 ? a * expm1(x / a) : x) \
    ROW(SOFTPLUS, "softplus", x > 40 ? x : log1p(exp(x))) \
    ROW(MISH, "mish", x > 40 ? x : x * tanh(log1p(exp(x)))) \
    ROW(SOFTSIGN, "softsign", x / (1 + fabs(x))) \
    ROW(SWISH, "swish", x / (1 + exp(-a * x))) \
    ROW(HARD_SIGMOID, "hard_sigmoid", a * x + b < 0 ? 0 : a * x + b > 1 ? 1 : a * x + b) \
    ROW(HARD_SWISH, "hard_swish", x < -3 ? 0 : x > 3 ? x : x * (x / 6 + (real)0.5)) \
    ROW(THRESHOLD, "threshold", x <= a ? 0 : x) \
    ROW(SHRINK, "shrink", x < -a ? x + b : x <= a ? 0 : x - b) \
    ROW(NEG, "neg", -x) \
    ROW(ABS, "abs", fabs(x)) \
    ROW(SIGN, "sign", x < 0 ? -1 : x > 0 ? 1 : x) \
    ROW(SQUARE, "square", x * x) \
    ROW(SQRT, "sqrt", sqrt(x)) \
    ROW(RECIPROCAL, "reciprocal", 1 / x) \
    ROW(EXP, "exp", exp(x)) \
    ROW(LOG, "log", log(x)) \
    ROW(ERF, "erf", erf(x)) \
    ROW(SIN, "sin", sin(x)) \
    ROW(COS, "cos", cos(x)) \
    ROW(TAN, "tan", tan(x)) \
    ROW(ASIN, "asin", asin(x)) \
    ROW(ACOS, "acos", acos(x)) \
    ROW(ATAN, "atan", atan(x)) \
    ROW(SINH, "sinh", sinh(x)) \
    ROW(COSH, "cosh", cosh(x)) \
    ROW(ASINH, "asinh", asinh(x)) \
    ROW(ACOSH, "acosh", acosh(x)) \
    ROW(ATANH, "atanh", atanh(x)) \
    ROW(FLOOR, "floor", floor(x)) \
    ROW(CEIL, "ceil", ceil(x)) \
    ROW(ROUND, "round", rint(x)) \
    ROW(TRUNCATE, "truncate", trunc(x)) \
    ROW(NOT, "not", x == 0) \
    ROW(IS_NAN, "is_nan", isnan(x) != 0) \
    ROW(IS_INF, "is_inf", isinf(x) && (x < 0 ? a : b) != 0) \
    ROW(ADD, "add", x + y) \
    ROW(SUB, "sub", x - y) \
    ROW(MUL, "mul", x * y) \
    ROW(DIV, "div", x / y) \
    ROW(INTEGER_DIV, "integer_div", trunc(x / y)) \
    ROW(MOD, "mod", fmod(x, y) != 0 && (fmod(x, y) < 0) != (y < 0) ? fmod(x, y) + y : fmod(x, y)) \
    ROW(FMOD, "fmod", fmod(x, y)) \
    ROW(POW, "pow", pow(x, y)) \
    ROW(MAX, "max", x > y || isnan(x) ? x : y) \
    ROW(MIN, "min", x < y || isnan(x) ? x : y) \
    ROW(PRELU, "prelu", x < 0 ? x * y : x) \
    ROW(GEGLU, "geglu", x * FG_GELU(y)) \
    ROW(GEGLU_TANH, "geglu_tanh", x * FG_GELU_TANH(y)) \
    ROW(SWIGLU, "swiglu", x * (y / (1 + exp(-y)))) \
    ROW(EQUAL, "equal", x == y) \
    ROW(LESS, "less", x < y) \
    ROW(GREATER, "greater", x > y) \
    ROW(LESS_EQUAL, "less_equal", x <= y) \
    ROW(GREATER_EQUAL, "greater_equal", x >= y) \
    ROW(AND, "and", x != 0 && y != 0) \
    ROW(OR, "or", x != 0 || y != 0) \
    ROW(XOR, "xor", (x != 0) != (y != 0)) \
    ROW(WHERE, "where", x != 0 ? y : z)
/* clang-format on */

#define FG_FUNCTION_ENUMERATOR(name, text, arithmetic) FG_FUNCTION_##name,
typedef enum {
    FG_FUNCTIONS(FG_FUNCTION_ENUMERATOR)
} fg_function_kind;

#define FG_FUNCTION_IS_KIND(name, text, arithmetic) || kind == FG_FUNCTION_##name

FG_INLINE bool fg_is_activation(fg_function_kind kind) {
    return false FG_ACTIVATIONS(FG_FUNCTION_IS_KIND);
}

typedef struct {
    fg_function_kind kind;
    float a, b;
} fg_function;

#endif
