/* Lets one definition serve C and CUDA, with the same rounding in both. */
#ifndef FG_SHARED_PORTABLE_H
#define FG_SHARED_PORTABLE_H

#ifdef __CUDACC__
#define FG_INLINE static inline __host__ __device__
#else
#define FG_INLINE static inline
#endif

/* A product and a sum that are never fused into one operation. C is built with -ffp-contract=off. */
#ifdef __CUDA_ARCH__
#define FG_MUL(a, b) __fmul_rn((a), (b))
#define FG_ADD(a, b) __fadd_rn((a), (b))
#else
#define FG_MUL(a, b) ((a) * (b))
#define FG_ADD(a, b) ((a) + (b))
#endif

/* `count` divided by `size` and rounded up, and `count` raised to a multiple of `size`. */
#define FG_CEIL_DIV(count, size) (((count) + (size)-1) / (size))
#define FG_ROUND_UP(count, size) (FG_CEIL_DIV(count, size) * (size))
#define FG_MIN(a, b) ((a) < (b) ? (a) : (b))
#define FG_MAX(a, b) ((a) > (b) ? (a) : (b))
#define FG_LENGTH(array) (sizeof(array) / sizeof((array)[0]))

#endif
