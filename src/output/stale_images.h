/* Refuses a folder in which images of another run would stay, since whoever reads the folder would take them
 * for this run's. A folder that cannot be listed is not checked. */
#ifndef FG_OUTPUT_STALE_IMAGES_H
#define FG_OUTPUT_STALE_IMAGES_H

#include "output/config.h"
#include "output/outputs.h"

/* For an output that is a folder, or shards that are. Images may stay in a folder that is not sharded if
 * another job of the same array made them. With `forgets`, the folder loses the records (output/run_record.h)
 * of the runs whose images this one is about to replace; nothing else is ever changed. */
fg_status fg_check_stale_images(const fg_output_config *config, const fg_output_owner *owner,
                                const fg_shard_plan *plan, const fg_target *target, bool forgets,
                                fg_error *error);

/* The path within a folder of this run's image at `position`. */
fg_status fg_find_image_path(const fg_output_config *config, const fg_output_owner *owner, uint64_t position,
                             char path[FG_IMAGE_NAME_BYTES], fg_error *error);

#endif
