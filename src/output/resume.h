/* Finds out what an earlier run left of a sharded output. */
#ifndef FG_OUTPUT_RESUME_H
#define FG_OUTPUT_RESUME_H

#include "output/manifest.h"
#include "output/outputs.h"
#include "output/thread_pool.h"

typedef enum {
    FG_MANIFEST_MISSING,
    FG_MANIFEST_EMPTIED, /* as a power cut can leave it */
    FG_MANIFEST_OF_VERSION_1,
    FG_MANIFEST_CURRENT,
} fg_earlier_manifest;

/* One output of the run. The caller sets the first five. Afterwards, also on failure, it calls fg_resume_free
 * and frees the manifest's `shards`. */
typedef struct {
    const fg_output_config *config;
    const fg_output_owner *owner;
    const fg_shard_plan *plan;
    const fg_target *target;
    fg_manifest *manifest; /* this run's */
    fg_earlier_manifest earlier;
    bool needs_comparing; /* it keeps shards of the first release, and no later one has checked them */
    char *
        *hidden_paths; /* for each shard: where it lies whole, if its run was killed before it got its name */
} fg_resume;

void fg_resume_free(fg_resume *resume);

/* Makes this run's manifest. An earlier one must have the same settings, and its finished shards are taken
 * over. It changes no file. */
fg_status fg_resume_read_manifest(fg_resume *resume, fg_error *error);

/* Reads each finished shard, listed or not, and leaves those in the manifest that are intact. Adds the listed
 * ones that are not to `*damaged_count`. It changes no file either. */
fg_status fg_resume_verify_shards(fg_resume *resume, fg_thread_pool *pool, uint64_t *damaged_count,
                                  fg_error *error);

/* Once all outputs are verified: names the shard's file if that is still hidden. A shard that another output
 * lacks stays hidden, as it will be made again. */
fg_status fg_resume_settle_shard(const fg_resume *resume, uint64_t shard, bool is_in_every_output,
                                 fg_error *error);

/* For shards that were made with other arithmetic: refuses, or notes both in the manifest. */
fg_status fg_resume_mix_arithmetic(const fg_resume *resume, const char *path, const char *earlier_arithmetic,
                                   fg_error *error);

#endif
