#include "input/seeded.h"

#include "shared/philox.h"

#include <math.h>

enum {
    NORMAL_GROUP = 1024, /* values converted at once */
    TWISTER_WORDS = 624,
    TWISTER_SHIFT = 397,
};

/* Takes every value for a central one, which vectorises, and then corrects the few in the tails. */
static void make_normal(float *values, size_t count) {
    for (size_t first = 0; first < count; first += NORMAL_GROUP) {
        float central[NORMAL_GROUP], *group = values + first;
        size_t size = FG_MIN(NORMAL_GROUP, count - first);
        for (size_t i = 0; i < size; i++)
            central[i] = fg_normal_centre(group[i], fg_normal_argument(group[i]));
        for (size_t i = 0; i < size; i++)
            group[i] = fabsf(group[i]) <= 0.99f ? central[i] : fg_normal_from_uniform(group[i]);
    }
}

void fg_scale_latents(float *values, size_t count, float scale) {
    for (size_t i = 0; i < count; i++)
        values[i] *= scale;
}

void fg_seeded_latents(fg_seeding seeding, uint64_t first, size_t count, size_t size, float *values) {
    fg_seeding uniform = {seeding.seed, FG_DISTRIBUTION_UNIFORM, 1};
    for (size_t i = 0; i < count; i++)
        fg_seeded_latent(uniform, first + i, size, values + i * size);
    if (seeding.distribution == FG_DISTRIBUTION_NORMAL)
        make_normal(values, count * size);
    for (size_t i = 0; seeding.distribution == FG_DISTRIBUTION_TRUNCATED && i < count * size; i++)
        values[i] = fg_truncated_from_uniform(values[i]);
    fg_scale_latents(values, count * size, seeding.scale);
}

/* MT19937 (Matsumoto and Nishimura, 1998). Each word of the state is renewed just before it is used. */
typedef struct {
    uint32_t state[TWISTER_WORDS];
    size_t next;
} mersenne_twister;

static uint32_t next_word(mersenne_twister *twister) {
    uint32_t *state = twister->state;
    size_t at = twister->next;
    twister->next = (at + 1) % TWISTER_WORDS;
    uint32_t joined = (state[at] & 0x80000000u) | (state[twister->next] & 0x7fffffffu);
    uint32_t word = state[(at + TWISTER_SHIFT) % TWISTER_WORDS] ^ joined >> 1 ^ (joined & 1) * 0x9908b0dfu;
    state[at] = word;
    word ^= word >> 11;
    word ^= word << 7 & 0x9d2c5680u;
    word ^= word << 15 & 0xefc60000u;
    return word ^ word >> 18;
}

/* In [-1, 1), from 53 bits of two words. */
static double next_coordinate(mersenne_twister *twister) {
    uint64_t high = next_word(twister) >> 5, low = next_word(twister) >> 6;
    return (double)(high << 26 | low) * 0x1p-52 - 1;
}

/* Marsaglia's polar method. NumPy hands out the second value of each pair first. */
void fg_numpy_latent(uint32_t seed, size_t size, float *values) {
    mersenne_twister twister = {.state = {seed}};
    for (uint32_t i = 1; i < TWISTER_WORDS; i++)
        twister.state[i] = 1812433253u * (twister.state[i - 1] ^ twister.state[i - 1] >> 30) + i;
    for (size_t done = 0; done < size;) {
        double x = next_coordinate(&twister), y = next_coordinate(&twister), square = x * x + y * y;
        if (square >= 1 || square == 0)
            continue;
        double factor = sqrt(-2 * log(square) / square);
        values[done++] = (float)(factor * y);
        if (done < size)
            values[done++] = (float)(factor * x);
    }
}

int32_t fg_default_label(bool is_random, uint64_t seed, uint64_t index, int class_count) {
    if (!is_random)
        return (int32_t)(index % (uint64_t)class_count);
    uint32_t words[4] = {0, UINT32_MAX, (uint32_t)index, (uint32_t)(index >> 32)};
    fg_philox(seed, words);
    return (int32_t)((uint64_t)words[0] * (uint64_t)class_count >> 32);
}
