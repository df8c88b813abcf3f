/* Dynamic thresholding (Saharia et al. 2022, section 2.3). */
#ifndef FG_SAMPLER_THRESHOLD_H
#define FG_SAMPLER_THRESHOLD_H

#include "import/trace/layers.h"

/* Clips a map to [-s, s] and divides it by s, where s is a quantile of its magnitudes, kept from 1 to
 * `bound`. */
fg_tensor fg_threshold_dynamically(fg_tracer *tracer, fg_tensor x, double quantile, double bound);

#endif
