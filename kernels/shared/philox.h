/* Seeded latents. Users rely on these values: no constant and no order of operations here may ever change.
 *
 * Philox4x32-10 (Salmon et al., SC 2011) turns the key (seed low, seed high) and the counter (block, 0, image
 * low, image high) into four words, one for each value. Everything after that is exact or a single float32
 * sum or product, so every CPU and GPU gives the same bits; a maths library's log would not. */
#ifndef FG_SHARED_PHILOX_H
#define FG_SHARED_PHILOX_H

#include "shared/portable.h"
#include "shared/seeding.h"

#include <string.h>

/* Replaces the counter by its random words. */
FG_INLINE void fg_philox(uint64_t key, uint32_t words[4]) {
    uint32_t key_low = (uint32_t)key, key_high = (uint32_t)(key >> 32);
    for (int round = 0; round < 10; round++) {
        uint64_t first = (uint64_t)words[0] * 0xd2511f53u, second = (uint64_t)words[2] * 0xcd9e8d57u;
        words[0] = (uint32_t)(second >> 32) ^ words[1] ^ key_low;
        words[1] = (uint32_t)second;
        words[2] = (uint32_t)(first >> 32) ^ words[3] ^ key_high;
        words[3] = (uint32_t)first;
        key_low += 0x9e3779b9u;
        key_high += 0xbb67ae85u;
    }
}

/* The middle of one of 2^24 equal parts of [-1, 1]. */
FG_INLINE float fg_uniform_from_word(uint32_t word) {
    return FG_MUL((float)((int32_t)(word >> 7 | 1) - (1 << 24)), 1.0f / (1 << 24));
}

FG_INLINE float fg_horner(const float *highest_first, int count, float x) {
    float sum = highest_first[0];
    for (int i = 1; i < count; i++)
        sum = FG_ADD(FG_MUL(sum, x), highest_first[i]);
    return sum;
}

/* With x = (1 + t) 2^exponent and 1 + t between sqrt(1/2) and sqrt(2), from a fit of log(1 + t) / t. */
FG_INLINE float fg_portable_log(float x) {
    const float fit[] = {0.0874394551f, -0.143773302f, 0.149490952f,  -0.165606961f, 0.199569777f,
                         -0.250021547f, 0.333341837f,  -0.499999881f, 1.0f};
    const uint32_t one = 0x3f800000, root_of_half = 0x3f3504f3;
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits += one - root_of_half;
    float exponent = (float)((int32_t)(bits >> 23) - 127);
    bits = (bits & 0x7fffff) + root_of_half;
    memcpy(&x, &bits, sizeof x);
    float t = FG_ADD(x, -1.0f);
    return FG_ADD(FG_MUL(fg_horner(fit, FG_LENGTH(fit), t), t), FG_MUL(exponent, 0.693147182f));
}

/* The normal quantile sqrt(2) erfinv(u), within 2e-6. Divided by u it is smooth in w = -log(1 - u^2), as in
 * Giles, "Approximating the erfinv function"; these are Chebyshev fits on [0, 5] and [5, 16]. */
FG_INLINE float fg_normal_argument(float u) {
    return -fg_portable_log(FG_MUL(FG_ADD(1.0f, -u), FG_ADD(1.0f, u)));
}

/* Right for w < 5, and so for every |u| up to 0.99. */
FG_INLINE float fg_normal_centre(float u, float w) {
    const float fit[] = {-1.23599877e-08f, 3.29311582e-08f, 6.5821564e-07f,  -4.89792546e-06f,
                         -7.01413637e-06f, 0.000308789167f, -0.00177165377f, -0.00590772135f,
                         0.34880203f,      2.12331343f};
    return FG_MUL(fg_horner(fit, FG_LENGTH(fit), FG_ADD(w, -2.5f)), u);
}

FG_INLINE float fg_normal_from_uniform(float u) {
    const float fit[] = {-5.55499535e-11f, 7.03140379e-10f,  -2.75781264e-09f, -6.25439256e-09f,
                         4.35163514e-07f,  -1.07188034e-05f, 0.000219914844f,  -0.00503815711f,
                         0.219342679f,     4.34758377f};
    float w = fg_normal_argument(u);
    return w < 5 ? fg_normal_centre(u, w) : FG_MUL(fg_horner(fit, FG_LENGTH(fit), FG_ADD(w, -10.5f)), u);
}

/* The quantile of a normal that is cut at -2 and 2, between which lies erf(sqrt(2)) of its mass. */
FG_INLINE float fg_truncated_from_uniform(float u) {
    float inside = FG_MUL(u, 0.954499722f);
    return fg_normal_centre(inside, fg_normal_argument(inside));
}

/* Values 4 * block to 4 * block + 3 of one image's latent. */
FG_INLINE void fg_seeded_block(fg_seeding seeding, uint64_t image, uint32_t block, float values[4]) {
    uint32_t words[4] = {block, 0, (uint32_t)image, (uint32_t)(image >> 32)};
    fg_philox(seeding.seed, words);
    for (int i = 0; i < 4; i++) {
        float value = fg_uniform_from_word(words[i]);
        if (seeding.distribution == FG_DISTRIBUTION_NORMAL)
            value = fg_normal_from_uniform(value);
        else if (seeding.distribution == FG_DISTRIBUTION_TRUNCATED)
            value = fg_truncated_from_uniform(value);
        values[i] = FG_MUL(value, seeding.scale);
    }
}

/* One image's whole latent. */
FG_INLINE void fg_seeded_latent(fg_seeding seeding, uint64_t image, size_t size, float *values) {
    uint32_t blocks = (uint32_t)(size / 4);
    for (uint32_t block = 0; block < blocks; block++)
        fg_seeded_block(seeding, image, block, values + 4 * (size_t)block);
    if (size % 4) {
        float rest[4];
        fg_seeded_block(seeding, image, blocks, rest);
        memcpy(values + 4 * (size_t)blocks, rest, size % 4 * sizeof *values);
    }
}

#endif
