/* All that decides a trajectory, from a scheduler's configuration or a preset, and the user's options.
 *
 * At a level of noise, the state is x = alpha x0 + sigma epsilon, and the denoiser takes it as it is. So a
 * variance-preserving model has alpha^2 + sigma^2 = 1, a flow alpha + sigma = 1, and EDM alpha = 1. */
#ifndef FG_SAMPLER_SAMPLING_H
#define FG_SAMPLER_SAMPLING_H

#include "base/crc32.h"
#include "sampler/options.h"

/* In the order of FG_SOLVER_NAMES. */
typedef enum {
    FG_SOLVER_DDPM,
    FG_SOLVER_DDIM,
    FG_SOLVER_EULER,
    FG_SOLVER_EULER_ANCESTRAL,
    FG_SOLVER_HEUN,
    FG_SOLVER_DPM_2M,
    FG_SOLVER_EULER_MARUYAMA,
    FG_SOLVER_NOT_CHOSEN,
} fg_solver;

/* What the denoiser gives. */
typedef enum {
    FG_PREDICTS_EPSILON,
    FG_PREDICTS_SAMPLE,           /* x0 */
    FG_PREDICTS_V,                /* alpha epsilon - sigma x0 */
    FG_PREDICTS_VELOCITY,         /* epsilon - x0, of a flow whose time falls */
    FG_PREDICTS_FORWARD_VELOCITY, /* x0 - epsilon, of a flow whose time rises */
} fg_prediction;

/* Of DDPM's noise. The learned ones come from the second half of the denoiser's channels. */
typedef enum {
    FG_VARIANCE_SMALL,
    FG_VARIANCE_LARGE,
    FG_VARIANCE_LEARNED,
    FG_VARIANCE_LEARNED_RANGE,
} fg_variance;

/* What keeps the predicted x0 in range: a clip, or dynamic thresholding (Saharia et al. 2022, section 2.3).
 */
typedef struct {
    double bound; /* of the clip, or of the threshold; 0: there is no limit */
    bool is_dynamic;
    double quantile;
} fg_sample_limit;

typedef struct {
    double time; /* as the denoiser takes it */
    double alpha, sigma;
} fg_level;

/* A step ends where the next starts, but for diffusers' DDIM. */
typedef struct {
    fg_level from, to;
} fg_step;

/* Karras et al. 2022, algorithm 2: a step that starts within the interval first raises its sigma to
 * (1 + gamma) sigma, by fresh noise. */
typedef struct {
    double gamma; /* 0: no step does */
    double interval[2];
    double noise; /* multiplies that noise */
} fg_churn;

typedef struct {
    fg_solver solver;
    fg_prediction prediction;
    int step_count;
    fg_step *steps;     /* from malloc */
    double start_scale; /* the first state is the latent times this */
    fg_sample_limit limit;

    fg_variance variance;      /* DDPM */
    bool last_step_adds_noise; /* DDPM */
    double eta;                /* DDIM */
    bool is_stochastic;        /* Euler renews all its noise, and DPM-Solver++ solves the SDE */
    bool corrects_at_zero;     /* Heun also evaluates where no noise is left */
    int first_order_from;      /* DPM-Solver++ takes no second-order step from this one on */
    bool has_heun_form;        /* DPM-Solver++, in place of the midpoint form */
    fg_churn churn;            /* Euler and Heun */

    double guidance, guidance_interval[2];
    int guidance_channels; /* 0: all */
} fg_sampling;

static inline bool fg_sampling_is_flow(const fg_sampling *sampling) {
    return sampling->prediction == FG_PREDICTS_VELOCITY ||
           sampling->prediction == FG_PREDICTS_FORWARD_VELOCITY;
}

static inline bool fg_sampling_learns_variance(const fg_sampling *sampling) {
    return sampling->solver == FG_SOLVER_DDPM &&
           (sampling->variance == FG_VARIANCE_LEARNED || sampling->variance == FG_VARIANCE_LEARNED_RANGE);
}

static inline bool fg_step_starts_within(const fg_step *step, const double interval[2]) {
    float time = (float)step->from.time;
    return time >= (float)interval[0] && time <= (float)interval[1];
}

/* A step's first time decides for all its evaluations. */
static inline bool fg_sampling_guides(const fg_sampling *sampling, const fg_step *step) {
    return sampling->guidance != 1 && fg_step_starts_within(step, sampling->guidance_interval);
}

/* Fills in the schedule and the solver's settings. The sampling has its count of steps, room for them, and
 * perhaps a solver. `times` has the first time of each step, or is NULL. */
typedef fg_status fg_schedule_function(fg_sampling *sampling, const double *times, fg_error *error);

/* scheduler.c: the same from a file of diffusers, which it adds to `source`. */
fg_status fg_scheduler_read(const char *path, fg_sampling *sampling, const double *times, fg_checksum *source,
                            fg_error *error);

/* The defaults of a paper's sampling script. */
typedef struct {
    fg_schedule_function *schedule;
    fg_solver solver;
    int steps;
    double guidance;
    int guidance_channels;
    bool may_churn; /* its times are sigmas, and alpha is 1 */
    int classes;    /* where the table of labels has one row more */
    int latent_channels;
    double latent_scale[4], latent_shift[4];
    bool overrides_scaling; /* also that of an autoencoder which has its own */
    bool truncates, decoder_truncates, decoder_starts_at_zero; /* bytes, and the decoder's range */
} fg_preset;

/* presets.c: in the order of FG_PRESET_NAMES. */
extern const fg_preset fg_presets[];

#endif
