/* Looks for what other runs have left where this run writes. */
#ifndef FG_OUTPUT_OTHER_RUNS_H
#define FG_OUTPUT_OTHER_RUNS_H

#include "output/config.h"
#include "output/outputs.h"

/* Refuses to overwrite the shards of another manifest. Warns of shards and images that this run will not
 * replace, as whoever reads the folder would take them for this run's. */
fg_status fg_check_other_runs(const fg_output_config *config, const fg_output_owner *owner,
                              const fg_target *target, uint64_t shard_count, fg_error *error);

/* The path within a folder of this run's image at `position`. */
fg_status fg_find_image_path(const fg_output_config *config, const fg_output_owner *owner, uint64_t position,
                             char path[FG_IMAGE_NAME_BYTES], fg_error *error);

#endif
