/* The table of noise that a scheduler's configuration describes. */
#ifndef FG_SAMPLER_BETAS_H
#define FG_SAMPLER_BETAS_H

#include "import/diffusers/config.h"
#include "sampler/schedule.h"

/* As the class of that solver reads it. The caller frees `alpha_bar`, which is NULL after a failure. */
fg_noise_table fg_betas_read(fg_config *config, fg_solver solver);

#endif
