/* Scores a job's images on the devices that make them. Each rank sums the features of its own images, and the
 * shards that an earlier run finished are read back. */
#ifndef FG_JOB_SCORED_RUN_H
#define FG_JOB_SCORED_RUN_H

#include "job/job.h"
#include "job/scoring.h"

#include <pthread.h>

typedef struct {
    fg_scoring scoring;
    fg_job_scoring hooks; /* for the job's settings */
    fg_network network;   /* on rank 0, until the job's model takes it over */

    pthread_mutex_t lock; /* of the samples' features, which each device's thread adds to */
    uint64_t first_index; /* of the run's first image */
    int exact_output;     /* the output from which images can be read back; -1: none */
    const fg_job *job;
    bool *is_finished; /* for each shard, before this run */
} fg_scored_run;

/* Every rank calls it before the job is prepared, and all get the same status. The run starts as all zero but
 * for its progress function, and is closed also after a failure. */
fg_status fg_scored_run_open(fg_scored_run *run, const fg_score_options *options,
                             const fg_job_settings *settings, fg_error *error);

void fg_scored_run_close(fg_scored_run *run);

#endif
