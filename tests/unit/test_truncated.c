/* Latents of the truncated normal can never change: every value that can occur is checked. */
#include "base/crc32.h"
#include "check.h"
#include "shared/philox.h"

#include <math.h>

int main(void) {
    uint32_t crc = 0;
    for (uint32_t high = 0; high < 1 << 12; high++) {
        float values[1 << 12];
        for (uint32_t low = 0; low < 1 << 12; low++) {
            float uniform = fg_uniform_from_word(high << 20 | low << 8);
            double value = values[low] = fg_truncated_from_uniform(uniform);
            double density = sqrt(2 / M_PI) * exp(-value * value / 2);
            double miss = (erf(value / M_SQRT2) - uniform * erf(M_SQRT2)) / density;
            CHECK(fabs(miss) < 2e-6 && fabs(value) <= 2, "%.9g gives %.9g", uniform, value);
        }
        crc = fg_crc32(crc, values, sizeof values);
    }
    CHECK(crc == 0xc33cbaef, "%08x", crc);
    return 0;
}
