/* What a user states about sampling. All zero states nothing. */
#ifndef FG_SAMPLER_OPTIONS_H
#define FG_SAMPLER_OPTIONS_H

#include "import/role.h"

enum {
    FG_MAX_STEPS = 10000,
};

#define FG_SOLVER_NAMES "ddpm|ddim|euler|euler-ancestral|heun|dpm++2m|euler-maruyama"
#define FG_PRESET_NAMES "dit|sit|repa|edm|edm2"
#define FG_LABEL_ORDERS "balanced|random"

typedef struct {
    const char *scheduler, *preset, *sampler; /* a file, and two of the names above */
    int steps;
    fg_number_list timesteps;
    double eta;
    double churn, churn_interval[2], churn_noise; /* EDM's S_churn, S_min and S_max, and S_noise */

    bool has_guidance;
    double guidance;
    double guidance_interval[2]; /* of the denoiser's own times, with both ends; both 0: all */
    int guidance_channels;
    const char *guide_model;
    const char *label_order;

    const char *decoder;
    fg_latent_scaling scaling;
} fg_sampler_options;

/* Two defaults that follow from the options alone, so that every rank knows them: whether labels that are not
 * given are drawn from the seed, and whether values are truncated to bytes. */
bool fg_sampler_draws_labels(const fg_sampler_options *options);
bool fg_sampler_truncates(const fg_sampler_options *options);

#endif
