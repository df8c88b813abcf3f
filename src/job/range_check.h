/* Warns when the range that was guessed for a model does not fit its values. */
#ifndef FG_JOB_RANGE_CHECK_H
#define FG_JOB_RANGE_CHECK_H

#include "job/job.h"

/* Judges by the first images that rank 0 writes. Only if many of their bytes are 0 or 255, and the model is
 * small, does it make them again on the CPU to see the values themselves. */
fg_status fg_job_check_range(const fg_job *job, uint64_t position, const uint8_t *pixels, size_t count,
                             fg_error *error);

#endif
