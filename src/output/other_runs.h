/* Keeps a run's files apart from the shards of other runs. Nothing here changes a file. */
#ifndef FG_OUTPUT_OTHER_RUNS_H
#define FG_OUTPUT_OTHER_RUNS_H

#include "output/config.h"

/* Refuses a sharded output that would overwrite a shard of another manifest, or beside which a file would
 * stay that looks like one of its shards and belongs to no manifest. */
fg_status fg_check_other_shards(const fg_target *target, uint64_t shard_count, fg_error *error);

/* Refuses a path that is not sharded if it is a manifest, a manifest's shard, or a file within such a shard.
 * It may be NULL. */
fg_status fg_check_not_in_a_manifest(const char *path, fg_error *error);

#endif
