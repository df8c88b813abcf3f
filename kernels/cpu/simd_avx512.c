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
    GEMM_VECTORS = 4,
};

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

TARGET static inline vector multiply_add(vector a, vector b, vector c) {
    return _mm512_fmadd_ps(a, b, c);
}

TARGET static inline vector larger(vector a, vector b) {
    return _mm512_max_ps(a, b);
}

TARGET static inline vector smaller(vector a, vector b) {
    return _mm512_min_ps(a, b);
}

TARGET static inline uint64_t nonzero_bits(vector values) {
    return _mm512_cmp_ps_mask(values, _mm512_setzero_ps(), _CMP_NEQ_UQ);
}

TARGET static inline vector load_first(const float *from, int count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1 << count) - 1), from);
}

TARGET static inline void store_first(float *to, vector value, int count) {
    _mm512_mask_storeu_ps(to, (__mmask16)((1 << count) - 1), value);
}

#include "cpu/simd_body.h"

static bool supported(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           fg_simd_avx2.supported();
}

const fg_simd fg_simd_avx512 = SIMD_FAMILY("avx512", supported);
#endif
