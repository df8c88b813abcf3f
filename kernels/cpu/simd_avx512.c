/* AVX-512: 32 registers of 16 floats. */
#include "cpu/simd.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512dq,bmi,bmi2")))
#define KEEP_IN_REGISTER(value) __asm__("" : "+v"(value))

enum {
    LANES = 16,
    SPARSE_VECTORS = 8,
    DENSE_VECTORS = 8,
};

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

TARGET static inline vector multiply_add(vector a, vector b, vector c) {
    return _mm512_fmadd_ps(a, b, c);
}

TARGET static inline uint64_t nonzero_bits(vector values) {
    return _mm512_cmp_ps_mask(values, _mm512_setzero_ps(), _CMP_NEQ_UQ);
}

#include "cpu/simd_body.h"

static bool supported(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           fg_simd_avx2.supported();
}

const fg_simd fg_simd_avx512 = {"avx512", supported, find_nonzeros, multiply, activate};
#endif
