/* zlib's tables are slower than the page cache, so x86 folds the data with carry-less multiplication:
 * 16 bytes that lie d bits before others are multiplied by x^d modulo the polynomial and added to those. */
#include "base/crc32.h"

#include "shared/portable.h"

#include <zlib.h>

#ifdef __x86_64__
#include <immintrin.h>

enum {
    STRIDE = 64,
    WIDE_STRIDES = 4,
};

/* `factors` holds x^(d+32) and x^(d-32) modulo the polynomial, with their bits reversed. */
__attribute__((target("pclmul"))) static inline __m128i fold(__m128i sum, __m128i factors, __m128i next) {
    __m128i low = _mm_clmulepi64_si128(sum, factors, 0x00), high = _mm_clmulepi64_si128(sum, factors, 0x11);
    return _mm_xor_si128(_mm_xor_si128(low, next), high);
}

#define WIDE __attribute__((target("avx512f,vpclmulqdq")))

WIDE static inline __m512i fold_wide(__m512i sum, __m128i factors, __m512i next) {
    __m512i all = _mm512_broadcast_i32x4(factors);
    return _mm512_clmulepi64_epi128(sum, all, 0x00) ^ _mm512_clmulepi64_epi128(sum, all, 0x11) ^ next;
}

/* Folds the stride in `sums` and the 4 rounds + 3 strides after it, four at a time. */
WIDE static void fold_widely(__m128i sums[4], __m128i by_512_bits, const uint8_t *next, size_t rounds) {
    const __m128i by_2048_bits = _mm_set_epi64x(0x1322d1430, 0x11542778a);
    __m512i wide[WIDE_STRIDES] = {_mm512_loadu_si512(sums)};
    for (int i = 1; i < WIDE_STRIDES; i++, next += STRIDE)
        wide[i] = _mm512_loadu_si512(next);
    while (rounds--)
        for (int i = 0; i < WIDE_STRIDES; i++, next += STRIDE)
            wide[i] = fold_wide(wide[i], by_2048_bits, _mm512_loadu_si512(next));
    for (int i = 1; i < WIDE_STRIDES; i++)
        wide[0] = fold_wide(wide[0], by_512_bits, wide[i]);
    _mm512_storeu_si512(sums, wide[0]);
}

__attribute__((target("pclmul"))) static uint32_t crc_by_folding(uint32_t crc, const uint8_t *data,
                                                                 size_t strides) {
    const __m128i by_512_bits = _mm_set_epi64x(0x1c6e41596, 0x154442bd4);
    const __m128i by_128_bits = _mm_set_epi64x(0x0ccaa009e, 0x1751997d0);
    const __m128i_u *next = (const __m128i_u *)data;
    __m128i sums[4];
    for (int i = 0; i < 4; i++)
        sums[i] = _mm_loadu_si128(next++);
    sums[0] = _mm_xor_si128(sums[0], _mm_cvtsi32_si128((int)~crc));
    if (strides >= WIDE_STRIDES && __builtin_cpu_supports("avx512f") &&
        __builtin_cpu_supports("vpclmulqdq")) {
        size_t taken = strides - strides % WIDE_STRIDES - 1;
        fold_widely(sums, by_512_bits, (const uint8_t *)next, taken / WIDE_STRIDES);
        next += taken * FG_LENGTH(sums);
        strides -= taken;
    }
    while (--strides)
        for (int i = 0; i < 4; i++)
            sums[i] = fold(sums[i], by_512_bits, _mm_loadu_si128(next++));
    __m128i sum = sums[0];
    for (int i = 1; i < 4; i++)
        sum = fold(sum, by_128_bits, sums[i]);
    return (uint32_t)crc32_z(0xffffffff, (const uint8_t *)&sum, sizeof sum);
}
#endif

uint32_t fg_crc32(uint32_t crc, const void *data, size_t size) {
    const uint8_t *bytes = data;
#ifdef __x86_64__
    if (size >= STRIDE && __builtin_cpu_supports("pclmul")) {
        crc = crc_by_folding(crc, bytes, size / STRIDE);
        bytes += size - size % STRIDE;
        size %= STRIDE;
    }
#endif
    return size ? (uint32_t)crc32_z(crc, bytes, size) : crc;
}

fg_checksum fg_checksum_join(fg_checksum first, fg_checksum second) {
    uint32_t crc = (uint32_t)crc32_combine(first.crc, second.crc, (z_off_t)second.bytes);
    return (fg_checksum){first.bytes + second.bytes, crc};
}
