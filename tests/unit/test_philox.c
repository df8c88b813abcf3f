/* Seeded latents can never change: these are their known answers. */
#include "base/crc32.h"
#include "check.h"
#include "shared/philox.h"

#include <math.h>

/* The vectors that Philox's authors publish with Random123. */
static void check_generator(void) {
    static const struct {
        uint64_t key;
        uint32_t counter[4], words[4];
    } answers[] = {
        {0, {0, 0, 0, 0}, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
        {UINT64_MAX, {~0u, ~0u, ~0u, ~0u}, {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
        {0x299f31d0a4093822,
         {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344},
         {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}},
    };
    for (size_t i = 0; i < FG_LENGTH(answers); i++) {
        uint32_t words[4];
        memcpy(words, answers[i].counter, sizeof words);
        fg_philox(answers[i].key, words);
        CHECK(memcmp(words, answers[i].words, sizeof words) == 0, "vector %zu", i);
    }
}

/* Every value that can occur: its bits, and its distance from the true quantile. */
static void check_distributions(void) {
    uint32_t uniform_crc = 0, normal_crc = 0;
    for (uint32_t high = 0; high < 1 << 12; high++) {
        float uniform[1 << 12], normal[1 << 12];
        for (uint32_t low = 0; low < 1 << 12; low++) {
            uniform[low] = fg_uniform_from_word(high << 20 | low << 8);
            normal[low] = fg_normal_from_uniform(uniform[low]);
            double size = fabs((double)normal[low]), density = sqrt(2 / M_PI) * exp(-size * size / 2);
            double miss = (erfc(size / M_SQRT2) - (1 - fabs((double)uniform[low]))) / density;
            CHECK(fabs(miss) < 2e-6 && normal[low] * uniform[low] > 0, "%.9g gives %.9g", uniform[low],
                  normal[low]);
        }
        uniform_crc = fg_crc32(uniform_crc, uniform, sizeof uniform);
        normal_crc = fg_crc32(normal_crc, normal, sizeof normal);
    }
    CHECK(uniform_crc == 0xb8b7d213 && normal_crc == 0xe19d0855, "%08x %08x", uniform_crc, normal_crc);
}

int main(void) {
    check_generator();
    check_distributions();
    return 0;
}
