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
    GEMM_VECTORS = 2,
};

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

TARGET static inline vector multiply_add(vector a, vector b, vector c) {
    return _mm256_fmadd_ps(a, b, c);
}

TARGET static inline vector larger(vector a, vector b) {
    return _mm256_max_ps(a, b);
}

TARGET static inline vector smaller(vector a, vector b) {
    return _mm256_min_ps(a, b);
}

TARGET static inline uint64_t nonzero_bits(vector values) {
    return (uint64_t)_mm256_movemask_ps(_mm256_cmp_ps(values, _mm256_setzero_ps(), _CMP_NEQ_UQ));
}

TARGET static inline __m256i first_lanes(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

TARGET static inline vector load_first(const float *from, int count) {
    return _mm256_maskload_ps(from, first_lanes(count));
}

TARGET static inline void store_first(float *to, vector value, int count) {
    _mm256_maskstore_ps(to, first_lanes(count), value);
}

#include "cpu/simd_body.h"

static bool supported(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
           __builtin_cpu_supports("bmi2");
}

const fg_simd fg_simd_avx2 = SIMD_FAMILY("avx2", supported);
#endif
