/* The sampling scripts of five papers. */
#include "sampler/schedule.h"

enum {
    DIT_TIMES = 1000,
};

/* DiT has DDPM's linear betas, in float64, and rounds a running sum of strides to whole times. */
static fg_status schedule_dit(fg_sampling *sampling, const double *times, fg_error *error) {
    double alpha_bar[DIT_TIMES], product = 1, time = 0;
    for (int t = 0; t < DIT_TIMES; t++)
        alpha_bar[t] = product *= 1 - fg_linspace(1e-4, 0.02, DIT_TIMES, t);
    for (int i = sampling->step_count; i-- > 0;) {
        sampling->steps[i].from.time = times ? times[i] : rint(time);
        time += (DIT_TIMES - 1.0) / FG_MAX(sampling->step_count - 1, 1);
    }
    FG_TRY(fg_table_levels(&(fg_noise_table){DIT_TIMES, alpha_bar}, true, sampling, error));
    fg_join_steps(sampling, (fg_level){0, 1, 0});
    sampling->prediction = FG_PREDICTS_EPSILON;
    sampling->variance = FG_VARIANCE_LEARNED_RANGE;
    return FG_OK;
}

/* Evenly spaced steps. The last step of the SDE has the length 0.04. */
static fg_status schedule_flow(fg_sampling *sampling, const double *times, fg_error *error) {
    bool rises = sampling->prediction == FG_PREDICTS_FORWARD_VELOCITY;
    int count = sampling->step_count;
    for (int i = 0; i < count; i++) {
        double sigma = sampling->solver == FG_SOLVER_EULER_MARUYAMA ? fg_linspace(1, 0.04, count, i)
                                                                    : fg_linspace(1, 0, count + 1, i);
        sigma = !times ? sigma : rises ? 1 - times[i] : times[i];
        sampling->steps[i].from = fg_flow_level(rises ? 1 - sigma : sigma, sigma);
    }
    fg_join_steps(sampling, fg_flow_level(rises, 0));
    return fg_check_given_levels(sampling, 1, error);
}

static fg_status schedule_sit(fg_sampling *sampling, const double *times, fg_error *error) {
    sampling->prediction = FG_PREDICTS_FORWARD_VELOCITY;
    sampling->corrects_at_zero = true;
    return schedule_flow(sampling, times, error);
}

static fg_status schedule_repa(fg_sampling *sampling, const double *times, fg_error *error) {
    sampling->prediction = FG_PREDICTS_VELOCITY;
    return schedule_flow(sampling, times, error);
}

/* The network holds its own preconditioning, so it takes sigma and gives x0. */
static fg_status schedule_edm(fg_sampling *sampling, const double *times, fg_error *error) {
    for (int i = 0; i < sampling->step_count; i++) {
        double sigma = times ? times[i] : fg_karras_sigma(80, 0.002, sampling->step_count, i);
        sampling->steps[i].from = (fg_level){sigma, 1, sigma};
    }
    fg_join_steps(sampling, (fg_level){0, 1, 0});
    sampling->prediction = FG_PREDICTS_SAMPLE;
    sampling->start_scale = sampling->steps[0].from.sigma;
    return fg_check_given_levels(sampling, INFINITY, error);
}

#define ON_IMAGENET_LATENTS .classes = 1000, .latent_channels = 1, .latent_scale = {0.18215}

const fg_preset fg_presets[] = {
    {schedule_dit, FG_SOLVER_DDPM, .steps = 250, .guidance = 1.5, .guidance_channels = 3,
     ON_IMAGENET_LATENTS},
    {schedule_sit, FG_SOLVER_HEUN, .steps = 125, .guidance = 1, .guidance_channels = 3, ON_IMAGENET_LATENTS},
    {schedule_repa, FG_SOLVER_EULER, .steps = 50, .guidance = 1.5, ON_IMAGENET_LATENTS, .truncates = true},
    {schedule_edm, FG_SOLVER_HEUN, .steps = 18, .guidance = 1, .may_churn = true},
    {schedule_edm, FG_SOLVER_HEUN, .steps = 32, .guidance = 1, .may_churn = true, .latent_channels = 4,
     .latent_scale = {0.5 / 4.17, 0.5 / 4.62, 0.5 / 3.71, 0.5 / 3.28},
     .latent_shift = {5.81, 3.25, 0.12, -2.15}, .overrides_scaling = true, .decoder_truncates = true,
     .decoder_starts_at_zero = true},
};
