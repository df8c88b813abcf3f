/* A job's output files. */
#ifndef FG_JOB_OUTPUTS_H
#define FG_JOB_OUTPUTS_H

#include "output/outputs.h"

typedef struct {
    fg_output_options options;
    fg_output_needs needs;
    fg_pixel_format pixels; /* in which images leave the devices */
    fg_outputs *files;      /* on rank 0 */
    const char *others[3];  /* the trace, and the files of the scores */
} fg_job_outputs;

typedef struct fg_job fg_job;

/* On every rank, before any file is read. */
fg_status fg_job_check_outputs(fg_job *job, fg_error *error);

/* On every rank, once it has the model and the number of images. Completes `options` and `pixels`. */
fg_status fg_job_describe_outputs(fg_job *job, uint64_t image_count, fg_error *error);

/* On rank 0, after fg_job_describe_outputs. */
fg_status fg_job_open_outputs(fg_job *job, fg_error *error);

#endif
