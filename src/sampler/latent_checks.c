#include "sampler/latent_checks.h"

static const double least_telling_ratio = 2; /* between the two deviations */

fg_status fg_check_samples_are_images(const fg_model *model, const char *how, fg_error *error) {
    if (!fg_model_is_list(model) || model->range_is_known)
        return FG_OK;
    return FG_FAIL(error, FG_BAD_INPUT,
                   "the samples have 4 channels, as latents do (expected --decoder, or --dtype float32 to "
                   "keep them); if they are images, give their range with %s",
                   how);
}

fg_status fg_check_latents_unscaled(const fg_model *model, double scaling_factor, const float *rows,
                                    size_t count, fg_error *error) {
    if (scaling_factor == 0 || fabs(log(scaling_factor)) < log(least_telling_ratio))
        return FG_OK;
    size_t size = count * (size_t)model->row_size;
    double squares = 0;
    for (size_t i = 0; i < size; i++)
        squares += (double)rows[i] * rows[i];
    double rms = sqrt(squares / (double)size);
    if (!(fabs(log(rms)) < fabs(log(rms * scaling_factor))))
        return FG_OK;
    return FG_FAIL(error, FG_BAD_INPUT,
                   "the latents have a size of about %.2g, as a diffusion model's have, but this "
                   "autoencoder's own have about %.2g; give "
                   "--latent-scale %g to divide them, or --latent-scale 1 to decode them as they are",
                   rms, 1 / scaling_factor, scaling_factor);
}
