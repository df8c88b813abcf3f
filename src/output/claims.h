/* Makes sure, before any image is computed, that every path of a run can be written and is this
 * run's alone. */
#ifndef FG_OUTPUT_CLAIMS_H
#define FG_OUTPUT_CLAIMS_H

#include "output/job.h"
#include "output/lock.h"

/* All zero holds nothing. */
typedef struct {
    fg_lock locks[FG_MAX_OUTPUTS + 1];
    struct {
        char deepest[PATH_MAX];
        int count;
    } made_folders[FG_MAX_OUTPUTS];
} fg_claims;

/* Makes the folders that shards and folders of PNGs go into, checks each path and locks the outputs. */
fg_status fg_claims_take(const fg_output_job *job, const fg_owner_options *owner, uint64_t shard_count,
                         fg_claims *claims, fg_error *error);

/* Also removes the folders that it made, if they are still empty. */
void fg_claims_release(fg_claims *claims);

#endif
