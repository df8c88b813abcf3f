/* Makes the model that a user names: a generator as it is, or a denoiser with its sampler, guide and decoder.
 */
#ifndef FG_SAMPLER_ASSEMBLE_H
#define FG_SAMPLER_ASSEMBLE_H

#include "sampler/options.h"

/* `name` is a file, a folder of diffusers, or a name in the Hugging Face cache. On failure nothing is left to
 * free. `scaling_factor` gets that of an autoencoder whose latents' scale the user has not stated, and
 * otherwise 0. */
fg_status fg_model_assemble(const char *name, const fg_model_options *options,
                            const fg_sampler_options *sampler, fg_model *model, double *scaling_factor,
                            fg_error *error);

#endif
