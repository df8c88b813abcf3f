/* A manifest of version 1 names its model by a checksum of the layers as release 1.0 held them in memory,
 * which no later release can compute. So the model is proved instead: some finished images are read back from
 * the shards, made again and compared. */
#ifndef FG_OUTPUT_MANIFEST_V1_H
#define FG_OUTPUT_MANIFEST_V1_H

#include "output/resume.h"

/* This run's manifest must list the earlier shards that are intact. FG_BAD_INPUT if another model made them.
 */
fg_status fg_manifest_v1_check_model(const fg_resume *resume, fg_error *error);

#endif
