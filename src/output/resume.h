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

/* One output of the run. The caller sets the first five. */
typedef struct {
    const fg_output_config *config;
    const fg_owner_options *owner;
    const fg_plan *plan;
    const fg_target *target;
    fg_manifest *manifest; /* this run's; free its `shards` afterwards, also on failure */
    fg_earlier_manifest earlier;
} fg_resume;

/* Makes this run's manifest. An earlier one must have the same settings, and its finished shards are taken
 * over. It changes no file. */
fg_status fg_resume_read_manifest(fg_resume *resume, fg_error *error);

/* Reads each finished shard, listed or not, and leaves those in the manifest that are intact. Adds the listed
 * ones that are not to `*damaged_count`. */
fg_status fg_resume_verify_shards(const fg_resume *resume, fg_thread_pool *pool, uint64_t *damaged_count,
                                  fg_error *error);

/* For shards that were made with other arithmetic: refuses, or notes both in the manifest. */
fg_status fg_resume_mix_arithmetic(const fg_resume *resume, const char *path, const char *earlier_arithmetic,
                                   fg_error *error);

#endif
