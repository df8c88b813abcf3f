/* What job.c calls in the other files of this folder. */
#ifndef FG_JOB_STAGES_H
#define FG_JOB_STAGES_H

#include "job/job.h"

/* Lists in job->ranges the positions of `count` images of the plan, from `offset` on. */
fg_status fg_job_find_ranges(fg_job *job, const fg_shard_plan *plan, uint64_t offset, size_t count,
                             size_t *range_count, fg_error *error);

/* The slot as a writer takes it, given where in its plan the slot begins. */
fg_chunk fg_job_chunk(const fg_slot *slot, uint64_t offset, bool deferred_release);

/* Keeps the heartbeats going, shows progress, and stops an unfinished job after a signal. The context is the
 * job. */
fg_status fg_job_report(void *context, fg_work_done done, fg_error *error);

/* Every rank calls these. */
fg_status fg_job_write_on_root(fg_job *job, fg_error *error);
fg_status fg_job_write_on_ranks(fg_job *job, fg_error *error);
fg_status fg_job_write_trace(fg_job *job, fg_error *error);

#endif
