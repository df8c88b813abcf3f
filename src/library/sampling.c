#include "library/sampling.h"

static fg_status copy_list(const char *name, facegen_numbers given, fg_number_list *list, fg_error *error) {
    if (given.count > FG_MAX_LISTED || (given.count > 0 && !given.values))
        return FG_FAIL(error, FG_BAD_INPUT, "%s: found %zu numbers%s (expected at most %d)", name,
                       given.count, given.values ? "" : " at NULL", FG_MAX_LISTED);
    for (list->count = 0; list->count < (int)given.count; list->count++)
        if (!isfinite((float)(list->at[list->count] = given.values[list->count])))
            return FG_FAIL(error, FG_BAD_INPUT, "%s: found %g (expected finite numbers)", name,
                           given.values[list->count]);
    return FG_OK;
}

static fg_status copy_interval(const char *name, facegen_numbers given, double interval[2], fg_error *error) {
    if (given.count == 0)
        return FG_OK;
    if (!(given.count == 2 && given.values && given.values[0] < given.values[1] &&
          isfinite(given.values[1] - given.values[0])))
        return FG_FAIL(error, FG_BAD_INPUT, "%s: expected two finite numbers, the lower first", name);
    memcpy(interval, given.values, 2 * sizeof *interval);
    return FG_OK;
}

fg_status fg_library_sampler_options(const facegen_sampling *given, fg_sampler_options *options,
                                     fg_error *error) {
    facegen_numbers weight = given->guidance;
    if (weight.count > 1 || (weight.count && !weight.values))
        return FG_FAIL(error, FG_BAD_INPUT, "guidance: found %zu numbers (expected one)", weight.count);
    *options = (fg_sampler_options){.scheduler = given->scheduler,
                                    .preset = given->preset,
                                    .sampler = given->sampler,
                                    .steps = given->steps,
                                    .eta = given->eta,
                                    .churn = given->churn,
                                    .churn_noise = given->churn_noise,
                                    .has_guidance = weight.count > 0,
                                    .guidance = weight.count ? weight.values[0] : 0,
                                    .guidance_channels = given->guidance_channels,
                                    .guide_model = given->guide_model,
                                    .label_order = given->label_order,
                                    .decoder = given->decoder};
    FG_TRY(copy_interval("guidance_interval", given->guidance_interval, options->guidance_interval, error));
    FG_TRY(copy_interval("churn_interval", given->churn_interval, options->churn_interval, error));
    FG_TRY(copy_list("timesteps", given->timesteps, &options->timesteps, error));
    FG_TRY(copy_list("latent_scale", given->latent_scale, &options->scaling.scale, error));
    return copy_list("latent_shift", given->latent_shift, &options->scaling.shift, error);
}
