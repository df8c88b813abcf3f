/* Refuses latents where images are expected, and scaled latents where an autoencoder's own are. */
#ifndef FG_SAMPLER_LATENT_CHECKS_H
#define FG_SAMPLER_LATENT_CHECKS_H

#include "graph/model.h"

/* Refuses to make bytes of a sampler's last state that seems to be a latent. `how` names the way to state a
 * range. */
fg_status fg_check_samples_are_images(const fg_model *model, const char *how, fg_error *error);

/* A diffusion model's latents are an autoencoder's times its scaling factor, which gives them a size near 1.
 * This refuses rows that seem still to have that factor. A factor of 0, or near 1, passes everything. */
fg_status fg_check_latents_unscaled(const fg_model *model, double scaling_factor, const float *rows,
                                    size_t count, fg_error *error);

#endif
