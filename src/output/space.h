/* Whether the formats can hold a run, and the disks its files. */
#ifndef FG_OUTPUT_SPACE_H
#define FG_OUTPUT_SPACE_H

#include "output/config.h"
#include "output/shard_plan.h"

/* Refuses a run that a format cannot hold. No file is touched. */
fg_status fg_space_check_formats(const fg_output_config *config, const fg_shard_plan *plan, fg_error *error);

/* Refuses a plan whose files cannot fit their disks, and warns where that depends on how well they shrink. */
fg_status fg_space_check_disks(const fg_output_config *config, const char *latents_path,
                               const fg_shard_plan *plan, fg_error *error);

#endif
