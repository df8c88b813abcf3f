/* Finds out what an earlier run left of a sharded output. */
#ifndef FG_OUTPUT_RESUME_H
#define FG_OUTPUT_RESUME_H

#include "output/crew.h"
#include "output/manifest.h"

/* Makes this run's manifest for one output. An earlier manifest must have the same settings, and its finished
 * shards are taken over. Free `shards` afterwards, also on failure. */
fg_status fg_resume_manifest(const fg_output_job *job, const fg_owner_options *owner, const fg_target *target,
                             uint64_t shard_count, fg_manifest *manifest, bool *is_version_1,
                             fg_error *error);

/* Reads each finished shard, and strikes out and counts those that are missing or damaged. */
fg_status fg_resume_verify(const fg_output_job *job, const fg_target *target, const fg_plan *plan,
                           fg_crew crew, fg_manifest *manifest, uint64_t *struck_out, fg_error *error);

#endif
