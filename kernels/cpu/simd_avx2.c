/* AVX2 with FMA: 16 registers of 8 floats. */
#include "cpu/simd.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma,bmi,bmi2")))
#define KEEP_IN_REGISTER(value) __asm__("" : "+x"(value))

enum {
    LANES = 8,
    SPARSE_VECTORS = 8,
    DENSE_VECTORS = 4,
};

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

TARGET static inline vector multiply_add(vector a, vector b, vector c) {
    return _mm256_fmadd_ps(a, b, c);
}

TARGET static inline uint64_t nonzero_bits(vector values) {
    return (uint64_t)_mm256_movemask_ps(_mm256_cmp_ps(values, _mm256_setzero_ps(), _CMP_NEQ_UQ));
}

#include "cpu/simd_body.h"

static bool supported(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
           __builtin_cpu_supports("bmi2");
}

const fg_simd fg_simd_avx2 = {"avx2", supported, find_nonzeros, multiply, activate};
#endif
