/* What names a sequence of seeded latents. shared/philox.h computes its values. */
#ifndef FG_SHARED_SEEDING_H
#define FG_SHARED_SEEDING_H

#include <stdint.h>

typedef enum {
    FG_DISTRIBUTION_UNIFORM, /* in [-1, 1] */
    FG_DISTRIBUTION_NORMAL,
    FG_DISTRIBUTION_TRUNCATED, /* normal, cut at -2 and 2 */
} fg_distribution;

typedef struct {
    uint64_t seed;
    fg_distribution distribution;
    float scale; /* every value is multiplied by it last */
} fg_seeding;

#endif
