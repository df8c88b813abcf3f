/* One step of each solver, from the level t to the level s. */
#include "sampler/trajectory.h"

static const fg_deviation no_noise = {0};

static bool is_last_step(const fg_trajectory *trajectory) {
    return trajectory->step == trajectory->sampling->step_count;
}

/* The variance that the forward process adds from s to t: DDPM's beta. */
static double forward_variance(fg_level t, fg_level s) {
    return fmax(t.sigma * t.sigma - pow(t.alpha / s.alpha * s.sigma, 2), 0);
}

/* The variance of x at s, given x at t and x0: DDPM's beta with a tilde. */
static double posterior_variance(fg_level t, fg_level s) {
    return forward_variance(t, s) * pow(s.sigma / t.sigma, 2);
}

/* The learned range is equation 15 of Nichol and Dhariwal 2021, with an output from -1 to 1. */
static fg_deviation ddpm_deviation(fg_variance variance, fg_level t, fg_level s) {
    double large = forward_variance(t, s), small = fmax(posterior_variance(t, s), 1e-20);
    if (variance == FG_VARIANCE_LEARNED_RANGE)
        return (fg_deviation){pow(large * small, 0.25), log(large / small) / 4};
    return (fg_deviation){
        variance == FG_VARIANCE_LEARNED ? 1 : sqrt(variance == FG_VARIANCE_LARGE ? large : small), 0};
}

/* Ho et al. 2020, equation 7. */
static void ddpm(fg_trajectory *trajectory, fg_level t, fg_level s) {
    const fg_sampling *sampling = trajectory->sampling;
    fg_sum x0 = fg_evaluate(trajectory, t).x0;
    fg_sum mean = fg_mix(s.alpha * forward_variance(t, s) / (t.sigma * t.sigma), x0,
                         t.alpha / s.alpha * pow(s.sigma / t.sigma, 2), trajectory->x);
    bool adds_noise = !is_last_step(trajectory) || sampling->last_step_adds_noise;
    fg_advance(trajectory, mean, adds_noise ? ddpm_deviation(sampling->variance, t, s) : no_noise);
}

/* Song et al. 2021, equations 12 and 16. */
static void ddim_with_eta(fg_trajectory *trajectory, fg_level t, fg_level s, double eta) {
    fg_estimate estimate = fg_evaluate(trajectory, t);
    double variance = eta * eta * posterior_variance(t, s);
    fg_sum mean =
        fg_mix(s.alpha, estimate.x0, sqrt(fmax(s.sigma * s.sigma - variance, 0)), estimate.raw_epsilon);
    fg_advance(trajectory, mean, (fg_deviation){sqrt(variance), 0});
}

static void ddim(fg_trajectory *trajectory, fg_level t, fg_level s) {
    ddim_with_eta(trajectory, t, s, trajectory->sampling->eta);
}

/* k-diffusion's sigma_up and sigma_down are those of DDIM at eta = 1. */
static void euler_ancestral(fg_trajectory *trajectory, fg_level t, fg_level s) {
    ddim_with_eta(trajectory, t, s, 1);
}

/* An Euler step keeps x0 and epsilon, both along a flow and in the ODE of x / alpha over sigma / alpha. */
static fg_sum euler_step(fg_estimate estimate, fg_level s) {
    return fg_mix(s.alpha, estimate.x0, s.sigma, estimate.epsilon);
}

static void euler(fg_trajectory *trajectory, fg_level t, fg_level s) {
    fg_estimate estimate = fg_evaluate(trajectory, t);
    if (trajectory->sampling->is_stochastic)
        fg_advance(trajectory, fg_mix(s.alpha, estimate.x0, 0, estimate.x0), (fg_deviation){s.sigma, 0});
    else
        fg_advance(trajectory, euler_step(estimate, s), no_noise);
}

/* Karras et al. 2022, algorithm 1. The mean of the two slopes leads to the mean of two Euler steps from x. */
static void heun(fg_trajectory *trajectory, fg_level t, fg_level s) {
    fg_sum x = trajectory->x;
    fg_advance(trajectory, euler_step(fg_evaluate(trajectory, t), s), no_noise);
    if (s.sigma == 0 && !trajectory->sampling->corrects_at_zero)
        return;
    fg_estimate ahead = fg_evaluate(trajectory, s);
    fg_sum second = fg_sampling_is_flow(trajectory->sampling)
                        ? fg_mix(1, x, s.sigma - t.sigma, fg_mix(1, ahead.epsilon, -1, ahead.x0))
                        : fg_mix(s.alpha / t.alpha, x, s.sigma - s.alpha / t.alpha * t.sigma, ahead.epsilon);
    fg_advance(trajectory, fg_mix(0.5, trajectory->x, 0.5, second), no_noise);
}

static double lambda(fg_level level) {
    return log(level.alpha) - log(level.sigma);
}

/* Lu et al. 2022 (DPM-Solver++), algorithm 2, and its SDE of section 5.2, which doubles the exponent. */
static void dpm_2m(fg_trajectory *trajectory, fg_level t, fg_level s) {
    const fg_sampling *sampling = trajectory->sampling;
    int number = trajectory->step - 1;
    fg_sum x0 = fg_evaluate(trajectory, t).x0;
    double h = lambda(s) - lambda(t), exponent = sampling->is_stochastic ? 2 * h : h,
           gain = -expm1(-exponent);
    fg_sum mean = fg_mix(s.sigma / t.sigma * (sampling->is_stochastic ? exp(-h) : 1), trajectory->x,
                         s.alpha * gain, x0);
    if (number > 0 && number < sampling->first_order_from && s.sigma > 0 && h != 0) {
        double r = (lambda(t) - lambda(sampling->steps[number - 1].from)) / h;
        double weight = sampling->has_heun_form ? 1 - gain / exponent : gain / 2;
        mean = fg_mix(1, mean, s.alpha * weight / r, fg_mix(1, x0, -1, trajectory->previous_x0));
    }
    trajectory->previous_x0 = x0;
    fg_advance(trajectory, mean,
               (fg_deviation){sampling->is_stochastic ? s.sigma * sqrt(fmax(gain, 0)) : 0, 0});
}

/* Ma et al. 2024 (SiT), equation 4, with the diffusion w = 2 sigma. The drift is the velocity epsilon - x0
 * less sigma times the score, which is -epsilon / sigma. The last step adds no noise. */
static void euler_maruyama(fg_trajectory *trajectory, fg_level t, fg_level s) {
    fg_estimate estimate = fg_evaluate(trajectory, t);
    double dt = t.sigma - s.sigma;
    fg_sum mean = fg_mix(1, trajectory->x, -dt, fg_mix(2, estimate.epsilon, -1, estimate.x0));
    fg_advance(trajectory, mean, (fg_deviation){is_last_step(trajectory) ? 0 : sqrt(2 * t.sigma * dt), 0});
}

/* Karras et al. 2022, algorithm 2, lines 5 and 6. Returns the level that the step then starts from. */
static fg_level churn(fg_trajectory *trajectory, const fg_step *step) {
    const fg_churn *settings = &trajectory->sampling->churn;
    if (settings->gamma == 0 || !fg_step_starts_within(step, settings->interval))
        return step->from;
    double sigma = step->from.sigma, raised = (1 + settings->gamma) * sigma;
    fg_add_noise(trajectory, settings->noise * sqrt(raised * raised - sigma * sigma));
    return (fg_level){raised, 1, raised};
}

void fg_solve_step(fg_trajectory *trajectory, fg_step step) {
    static void (*const solvers[])(fg_trajectory *, fg_level, fg_level) = {
        [FG_SOLVER_DDPM] = ddpm,
        [FG_SOLVER_DDIM] = ddim,
        [FG_SOLVER_EULER] = euler,
        [FG_SOLVER_EULER_ANCESTRAL] = euler_ancestral,
        [FG_SOLVER_HEUN] = heun,
        [FG_SOLVER_DPM_2M] = dpm_2m,
        [FG_SOLVER_EULER_MARUYAMA] = euler_maruyama,
    };
    solvers[trajectory->sampling->solver](trajectory, churn(trajectory, &step), step.to);
}
