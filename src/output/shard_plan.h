/* Which images remain to be made, and in what order they are written.
 *
 * A step counts the images of a plan from 0, and a position those of the whole run. The two differ when
 * finished shards are skipped, and when several shards are filled side by side: a file system lets one thread
 * at a time write to a file, which is slower than a GPU, so a plan gives each of several shards a short run
 * of images, a stripe, in turn. */
#ifndef FG_OUTPUT_SHARD_PLAN_H
#define FG_OUTPUT_SHARD_PLAN_H

#include "base/selection.h"

enum {
    FG_MAX_OPEN_SHARDS = 32,
    FG_RELEASE_BYTES = 24,
};

#define FG_FIRST_RELEASE "1.0.0"

/* That release did not record this setting. Its shards are compared with this run's images instead. */
#define FG_FLAT_OUTPUT_SETTING "flat-output"

/* What decides a run's bytes, in brief. Each shard keeps a copy. */
typedef struct {
    uint32_t settings_crc;
    char arithmetic[100];
    char release[FG_RELEASE_BYTES];

    /* These two are not stored. */
    uint32_t first_release_crc;   /* of the settings that it recorded */
    bool continues_first_release; /* the run keeps shards of it */
} fg_provenance;

/* Plain data but for `shards`. A run without shards is one shard. */
typedef struct {
    uint64_t image_count;   /* of the whole run */
    uint64_t shard_size;    /* of every shard but the run's last */
    const uint64_t *shards; /* the numbers of those to make, ascending */
    size_t shard_count;
    size_t open_shards; /* the most shards that are filled side by side; 0 or 1: in order */
    uint64_t stripe;    /* the images that an open shard gets before the next has its turn */
    fg_provenance provenance;
} fg_shard_plan;

/* The same plan for some other shards, such as one rank's. */
static inline fg_shard_plan fg_shard_plan_for(fg_shard_plan plan, const uint64_t *shards,
                                              size_t shard_count) {
    plan.shards = shards;
    plan.shard_count = shard_count;
    return plan;
}

/* The images that the plan makes. */
uint64_t fg_shard_plan_steps(const fg_shard_plan *plan);

/* The shards of the whole run, finished or not. */
uint64_t fg_shard_plan_total_shards(const fg_shard_plan *plan);

/* The positions of one shard. */
fg_range fg_shard_plan_range(const fg_shard_plan *plan, uint64_t shard);

/* The consecutive positions, within one shard, of the steps from `step` on: at least 1, at most `limit`. */
fg_range fg_shard_plan_positions(const fg_shard_plan *plan, uint64_t step, uint64_t limit);

#endif
