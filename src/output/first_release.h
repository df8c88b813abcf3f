/* Shards of release 1.0.0 are kept only if this release makes the same images, within rounding. That release
 * computed some models wrongly, and its manifests of version 1 name the model by a checksum that no later
 * release can compute. So finished images are read back, made again on the CPU and compared: all of a small
 * run, and of a large one a sample that is spread over its shards and has every class. */
#ifndef FG_OUTPUT_FIRST_RELEASE_H
#define FG_OUTPUT_FIRST_RELEASE_H

#include "output/resume.h"

/* This run's manifest must list the earlier shards that are intact. FG_BAD_INPUT if an image differs. */
fg_status fg_first_release_compare(const fg_resume *resume, fg_error *error);

#endif
