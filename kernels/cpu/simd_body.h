/* The one source of every family in simd.h. The file that includes it defines:
 *
 *     TARGET            the attribute that enables its instructions
 *     LANES             floats in a `vector`
 *     SPARSE_VECTORS    sums that one pixel holds in registers at once
 *     DENSE_VECTORS     the same for each of DENSE_PIXELS pixels
 *     GEMM_VECTORS      the same for each of FG_GEMM_ROWS rows
 *     multiply_add(a, b, c) and nonzero_bits(v)
 *     larger(a, b) and smaller(a, b), which give b if either is NaN
 *     load_first(from, count) and store_first(to, v, count), which touch only `count` floats
 *
 * Loop bounds that are constant after inlining let the compiler keep the arrays of sums in registers. */
#include "cpu/simd.h"

#include <string.h>

#define INLINE TARGET static inline __attribute__((always_inline))
#ifdef __clang__
/* Sanitizers stop some unrolling, which costs only speed. */
#pragma clang diagnostic ignored "-Wpass-failed"
#define UNROLLED_FOR _Pragma("clang loop unroll(full)") for
#else
#define UNROLLED_FOR _Pragma("GCC unroll 32") for
#endif
/* Counts `i` to a limit that is constant even before inlining, when clang decides about registers. */
#define FOR_EACH_SUM(count, limit)                                                                           \
    UNROLLED_FOR (int i = 0; i < (limit); i++)                                                               \
        if (i < (count))

enum {
    LINE_VECTORS = FG_LINE / LANES,
};

typedef int32_t integers __attribute__((vector_size(sizeof(vector))));

INLINE vector load(const float *from) {
    vector value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void store(float *to, vector value) {
    memcpy(to, &value, sizeof value);
}

INLINE vector splat(float value) {
    return value - (vector){0};
}

INLINE vector choose(integers condition, vector yes, vector no) {
    return (vector)((condition & (integers)yes) | (~condition & (integers)no));
}

#include "cpu/simd_epilogue.h"
#include "cpu/simd_gemm.h"
#include "cpu/simd_rows.h"
#include "cpu/simd_scatter.h"
#include "cpu/simd_strassen.h"
#include "cpu/simd_winograd.h"

#define SIMD_FAMILY(name, supported)                                                                         \
    {                                                                                                        \
        name, LANES, GEMM_COLUMNS, supported, find_nonzeros, multiply, gemm, winograd_input,                 \
            winograd_output, sum_of_squares, scale, strassen_input, strassen_output, resample, softmax,      \
            gate, finish                                                                                     \
    }
