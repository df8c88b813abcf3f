/* Vectors of 4 floats in the compiler's generic form: NEON on Arm, SSE2 on x86. Also the choice of family. */
#include "cpu/simd.h"

#ifdef __aarch64__
#include <arm_neon.h>
#endif

#define TARGET
#define KEEP_IN_REGISTER(value) (void)(value)

enum {
    LANES = 4,
#ifdef __aarch64__
    SPARSE_VECTORS = 16,
    DENSE_VECTORS = 8,
    GEMM_VECTORS = 4,
#else
    SPARSE_VECTORS = 8,
    DENSE_VECTORS = 3,
    GEMM_VECTORS = 2,
#endif
};

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

static inline vector multiply_add(vector a, vector b, vector c) {
#ifdef __aarch64__
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

static inline vector larger(vector a, vector b) {
    for (int lane = 0; lane < LANES; lane++)
        b[lane] = FG_MAX(a[lane], b[lane]);
    return b;
}

static inline vector smaller(vector a, vector b) {
    for (int lane = 0; lane < LANES; lane++)
        b[lane] = FG_MIN(a[lane], b[lane]);
    return b;
}

static inline uint64_t nonzero_bits(vector values) {
    uint64_t bits = 0;
    for (int lane = 0; lane < LANES; lane++)
        bits |= (uint64_t)(values[lane] != 0) << lane;
    return bits;
}

static inline vector load_first(const float *from, int count) {
    return (vector){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0};
}

static inline void store_first(float *to, vector value, int count) {
    for (int lane = 0; lane < count; lane++)
        to[lane] = value[lane];
}

#include "cpu/simd_body.h"

static bool supported(void) {
    return true;
}

const fg_simd fg_simd_portable = SIMD_FAMILY("portable", supported);

const fg_simd *fg_simd_choose(const char *best) {
    static const fg_simd *const families[] = {
#ifdef __x86_64__
        &fg_simd_avx512,
        &fg_simd_avx2,
#endif
        &fg_simd_portable,
    };
    const fg_simd *chosen = &fg_simd_portable;
    for (size_t i = FG_LENGTH(families); i-- > 0 && families[i]->supported();) {
        chosen = families[i];
        if (best && strcmp(best, chosen->name) == 0)
            break;
    }
    return chosen;
}
