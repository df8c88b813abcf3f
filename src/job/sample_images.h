/* Makes a few of a job's images on the CPU, apart from its pipeline, for checks that need their values. */
#ifndef FG_JOB_SAMPLE_IMAGES_H
#define FG_JOB_SAMPLE_IMAGES_H

#include "job/job.h"

/* On rank 0. `values` takes the model's own, as [count][height][width][channels]. */
fg_status fg_job_sample_images(const fg_job *job, uint64_t position, size_t count, float *values,
                               fg_error *error);

#endif
