/* Makes sure, before any image is computed, that every path of a run can be written and that no other run is
 * writing it. */
#ifndef FG_OUTPUT_PREFLIGHT_H
#define FG_OUTPUT_PREFLIGHT_H

#include "output/config.h"
#include "output/lock.h"
#include "output/outputs.h"

/* The folders that were made for one path. */
typedef struct {
    char deepest[PATH_MAX];
    int count;
} fg_made_folders;

/* What the checks hold until the run ends. All zero holds nothing. */
typedef struct {
    fg_lock locks[FG_MAX_TARGETS + 1];
    size_t lock_count;
    fg_made_folders *made;
    size_t made_count;
} fg_preflight;

/* Makes missing parent folders, checks each path and locks the outputs. */
fg_status fg_preflight_run(const fg_output_config *config, const fg_output_owner *owner, uint64_t shard_count,
                           fg_preflight *preflight, fg_error *error);

/* Releases the locks, and removes the folders that it made if they are still empty. */
void fg_preflight_release(fg_preflight *preflight);

#endif
