/* Each setting is the user's, or else the preset's, or else the pipeline's. */
#include "base/allocate.h"
#include "base/words.h"
#include "sampler/assembly.h"

static bool is_given(const double interval[2]) {
    return interval[0] != 0 || interval[1] != 0;
}

static const char *first_churn_option(const fg_sampler_options *options) {
    return options->churn != 0                 ? "--churn"
           : is_given(options->churn_interval) ? "--churn-interval"
           : options->churn_noise != 0         ? "--churn-noise"
                                               : NULL;
}

static const char *first_guidance_option(const fg_sampler_options *options) {
    return options->guide_model                   ? "--guide-model"
           : is_given(options->guidance_interval) ? "--guidance-interval"
           : options->guidance_channels           ? "--guidance-channels"
                                                  : NULL;
}

const char *fg_first_sampler_option(const fg_sampler_options *options) {
    const struct {
        const char *name;
        bool given;
    } list[] = {
        {"--scheduler", options->scheduler},       {"--preset", options->preset},
        {"--sampler", options->sampler},           {"--steps", options->steps},
        {"--timesteps", options->timesteps.count}, {"--eta", options->eta != 0},
        {"--guidance", options->has_guidance},     {"--decoder", options->decoder},
    };
    for (size_t i = 0; i < FG_LENGTH(list); i++)
        if (list[i].given)
            return list[i].name;
    return first_churn_option(options) ? first_churn_option(options) : first_guidance_option(options);
}

bool fg_sampler_draws_labels(const fg_sampler_options *options) {
    return options->label_order ? strcmp(options->label_order, "random") == 0 : options->preset != NULL;
}

bool fg_sampler_truncates(const fg_sampler_options *options) {
    int preset = options->preset ? fg_word_position(FG_PRESET_NAMES, options->preset) : -1;
    return preset >= 0 &&
           (fg_presets[preset].truncates || (fg_presets[preset].decoder_truncates && options->decoder));
}

static fg_status find_name(const char *option, const char *names, const char *name, int *position,
                           fg_error *error) {
    if ((*position = fg_word_position(names, name)) < 0)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: found '%s' (expected %s)", option, name, names);
    return FG_OK;
}

static fg_status choose_steps(fg_assembly *assembly, fg_error *error) {
    const fg_sampler_options *options = assembly->options;
    fg_sampling *sampling = &assembly->sampling;
    if (options->steps && options->timesteps.count)
        return FG_FAIL(error, FG_BAD_INPUT, "--timesteps cannot be used with --steps");
    int count = options->steps             ? options->steps
                : options->timesteps.count ? options->timesteps.count
                : assembly->preset         ? assembly->preset->steps
                                           : assembly->pipeline.steps;
    if (count == 0)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: is no pipeline, and so has no count of steps (expected --steps or --timesteps)",
                       assembly->name);
    if (count < 1 || count > FG_MAX_STEPS)
        return FG_FAIL(error, FG_BAD_INPUT, "--steps: found %d (expected 1 to %d)", count, FG_MAX_STEPS);
    sampling->first_order_from = sampling->step_count = count;
    return FG_ALLOCATE(sampling->steps, count, "the steps", error);
}

static fg_status choose_schedule(fg_assembly *assembly, fg_error *error) {
    const fg_sampler_options *options = assembly->options;
    fg_sampling *sampling = &assembly->sampling;
    const fg_preset *preset = options->scheduler ? NULL : assembly->preset;
    const char *file = options->scheduler ? options->scheduler : assembly->pipeline.scheduler.text;
    if (!preset && !*file)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: is a denoiser without a schedule (expected --scheduler FILE.json or --preset)",
                       assembly->name);
    FG_TRY(choose_steps(assembly, error));
    const char *name =
        options->sampler || preset || options->scheduler ? options->sampler : assembly->pipeline.sampler;
    int solver = (int)(preset ? preset->solver : FG_SOLVER_NOT_CHOSEN);
    if (name)
        FG_TRY(find_name("--sampler", FG_SOLVER_NAMES, name, &solver, error));
    sampling->solver = (fg_solver)solver;
    const double *times = options->timesteps.count ? options->timesteps.at : NULL;
    if (!preset)
        return fg_scheduler_read(file, sampling, times, &assembly->scheduler_source, error);
    FG_TRY(preset->schedule(sampling, times, error));
    if (sampling->solver == FG_SOLVER_EULER_MARUYAMA && !fg_sampling_is_flow(sampling))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "--sampler euler-maruyama needs a flow model, and --preset %s is for none",
                       options->preset);
    return FG_OK;
}

/* An interval that is not given holds all steps. */
static fg_status choose_interval(const char *option, const double given[2], const fg_sampling *sampling,
                                 double interval[2], fg_error *error) {
    interval[0] = is_given(given) ? given[0] : -INFINITY;
    interval[1] = is_given(given) ? given[1] : INFINITY;
    const fg_step *last = sampling->steps + sampling->step_count - 1;
    for (const fg_step *step = sampling->steps; step <= last; step++)
        if (fg_step_starts_within(step, interval))
            return FG_OK;
    return FG_FAIL(error, FG_BAD_INPUT,
                   "%s: %g to %g holds none of the steps' times, which run from %g to %g", option, given[0],
                   given[1], sampling->steps->from.time, last->from.time);
}

static fg_status choose_churn(fg_assembly *assembly, fg_error *error) {
    const fg_sampler_options *options = assembly->options;
    fg_sampling *sampling = &assembly->sampling;
    const char *option = first_churn_option(options);
    if (!option)
        return FG_OK;
    if (options->churn == 0)
        return FG_FAIL(error, FG_BAD_INPUT, "%s needs --churn above 0", option);
    if (!(options->churn > 0 && isfinite(options->churn)))
        return FG_FAIL(error, FG_BAD_INPUT, "--churn: found %g (expected a finite number from 0 on)",
                       options->churn);
    if (!(options->churn_noise >= 0 && options->churn_noise <= 2))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "--churn-noise: found %g (expected a factor near 1, of at most 2)",
                       options->churn_noise);
    if (options->scheduler || !assembly->preset || !assembly->preset->may_churn ||
        (sampling->solver != FG_SOLVER_HEUN && sampling->solver != FG_SOLVER_EULER))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "--churn needs the schedule of --preset edm or edm2, and --sampler heun or euler");
    sampling->churn.gamma = fmin(options->churn / sampling->step_count, M_SQRT2 - 1);
    sampling->churn.noise = options->churn_noise != 0 ? options->churn_noise : 1;
    return choose_interval("--churn-interval", options->churn_interval, sampling, sampling->churn.interval,
                           error);
}

static fg_status choose_guidance(fg_assembly *assembly, fg_error *error) {
    const fg_sampler_options *options = assembly->options;
    fg_sampling *sampling = &assembly->sampling;
    sampling->guidance = options->has_guidance ? options->guidance
                         : assembly->preset    ? assembly->preset->guidance
                                               : assembly->pipeline.guidance;
    if (!isfinite((float)sampling->guidance))
        return FG_FAIL(error, FG_BAD_INPUT, "--guidance: found %g (expected a finite number)",
                       sampling->guidance);
    if (sampling->guidance == 1 && !options->has_guidance && first_guidance_option(options))
        return FG_FAIL(error, FG_BAD_INPUT, "%s needs --guidance", first_guidance_option(options));
    if (sampling->guidance == 1)
        return FG_OK;
    return choose_interval("--guidance-interval", options->guidance_interval, sampling,
                           sampling->guidance_interval, error);
}

fg_status fg_choose_sampling(fg_assembly *assembly, fg_error *error) {
    const fg_sampler_options *options = assembly->options;
    fg_sampling *sampling = &assembly->sampling;
    *sampling = (fg_sampling){.start_scale = 1, .eta = options->eta};
    if (options->preset) {
        int preset = 0;
        FG_TRY(find_name("--preset", FG_PRESET_NAMES, options->preset, &preset, error));
        assembly->preset = &fg_presets[preset];
    }
    FG_TRY(choose_schedule(assembly, error));
    if (options->eta != 0 && sampling->solver != FG_SOLVER_DDIM)
        return FG_FAIL(error, FG_BAD_INPUT, "--eta needs --sampler ddim");
    if (!(options->eta >= 0 && options->eta <= 1))
        return FG_FAIL(error, FG_BAD_INPUT, "--eta: found %g (expected 0 to 1)", options->eta);
    FG_TRY(choose_churn(assembly, error));
    return choose_guidance(assembly, error);
}
