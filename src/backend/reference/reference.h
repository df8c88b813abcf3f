/* A whole model in float64: the truth that tests and benchmarks measure errors against. */
#ifndef FG_BACKEND_REFERENCE_REFERENCE_H
#define FG_BACKEND_REFERENCE_REFERENCE_H

#include "graph/model.h"

/* `latents` is [count][latent_size] and `images` [count][height][width][channels]. `labels` may be NULL: a
 * conditional model then gives image i the label i modulo its classes. Uses all OpenMP threads. */
fg_status fg_model_reference(const fg_model *model, size_t count, const float *latents, const int32_t *labels,
                             double *images, fg_error *error);

#endif
