/* Whether the formats can hold a run, and the disks its files. */
#ifndef FG_OUTPUT_SPACE_H
#define FG_OUTPUT_SPACE_H

#include "output/config.h"
#include "output/plan.h"

/* Touches no file. */
fg_status fg_space_check_formats(const fg_output_config *config, const fg_plan *plan, fg_error *error);

/* For the plan's shards. Where sizes depend on the pixels and may or may not fit, it warns. */
fg_status fg_space_check_disks(const fg_output_config *config, const char *latents_path, const fg_plan *plan,
                               fg_error *error);

#endif
