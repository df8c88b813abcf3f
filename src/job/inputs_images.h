/* The inputs of `generate --images`, on rank 0. */
#ifndef FG_JOB_INPUTS_IMAGES_H
#define FG_JOB_INPUTS_IMAGES_H

#include "job/job.h"

/* Opens job->inputs.images, reads job->model for images of their size, and takes their names if an output has
 * a file for each. */
fg_status fg_inputs_open_images(fg_job *job, fg_input_settings settings, fg_error *error);

#endif
