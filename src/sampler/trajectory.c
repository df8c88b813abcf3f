#include "sampler/trajectory.h"

enum {
    CALIBRATION_STEPS = 6,
};

fg_sum fg_mix(double a, fg_sum x, double b, fg_sum y) {
    for (int i = 0; i < FG_SUMMED_REGISTERS; i++)
        x.of[i] = (x.of[i] != 0 ? a * x.of[i] : 0) + (y.of[i] != 0 ? b * y.of[i] : 0);
    return x;
}

static fg_sum sum_of(int which) {
    fg_sum sum = {0};
    sum.of[which] = 1;
    return sum;
}

static int variable(fg_trajectory *trajectory, int which) {
    bool is_output =
        which == FG_REGISTER_OUTPUT || which == FG_REGISTER_CONDITIONAL || which == FG_REGISTER_GUIDE;
    bool is_label = which == FG_REGISTER_LABEL || which == FG_REGISTER_NULL_LABEL;
    size_t size =
        is_label ? 1 : fg_shape_size(is_output ? trajectory->shapes.output : trajectory->shapes.state);
    if (!trajectory->variables[which] && trajectory->status == FG_OK)
        trajectory->status =
            fg_model_add_variable(trajectory->model, size, &trajectory->variables[which], trajectory->error);
    return trajectory->variables[which];
}

static void append(fg_trajectory *trajectory, fg_invocation invocation, int output) {
    invocation.output = variable(trajectory, output);
    invocation.step = trajectory->step;
    for (int i = 0; i < FG_MAX_ARGUMENTS && trajectory->status == FG_OK; i++)
        if (!isfinite(invocation.arguments[i]))
            trajectory->status = FG_FAIL(
                trajectory->error, FG_BAD_INPUT,
                "step %d of the schedule divides by zero: it has no signal or no noise, or repeats a level",
                trajectory->step);
    if (trajectory->status == FG_OK)
        trajectory->status = fg_invocations_append(trajectory->list, invocation, trajectory->error);
}

static int last_state(const fg_trajectory *trajectory) {
    return FG_REGISTER_STATE + (trajectory->state_count - 1) % 3;
}

static int next_state(fg_trajectory *trajectory) {
    trajectory->state_count++;
    trajectory->x = sum_of(last_state(trajectory));
    return last_state(trajectory);
}

static void denoise(fg_trajectory *trajectory, int network, double time, int label, int output) {
    fg_invocation invocation = {.network = network};
    invocation.inputs[FG_SAMPLE_INPUT] = variable(trajectory, last_state(trajectory));
    invocation.inputs[FG_LABEL_INPUT] = trajectory->variables[label];
    invocation.arguments[FG_TIME_ARGUMENT] = (float)time;
    append(trajectory, invocation, output);
}

static void denoise_with_guidance(fg_trajectory *trajectory, double time) {
    const fg_sampler_networks *networks = &trajectory->networks;
    denoise(trajectory, networks->denoiser, time, FG_REGISTER_LABEL, FG_REGISTER_CONDITIONAL);
    if (networks->guide >= 0)
        denoise(trajectory, networks->guide, time, FG_REGISTER_LABEL, FG_REGISTER_GUIDE);
    else
        denoise(trajectory, networks->denoiser, time, FG_REGISTER_NULL_LABEL, FG_REGISTER_GUIDE);
    fg_invocation blend = {networks->guidance, .inputs = {trajectory->variables[FG_REGISTER_CONDITIONAL],
                                                          trajectory->variables[FG_REGISTER_GUIDE]}};
    append(trajectory, blend, FG_REGISTER_OUTPUT);
}

static fg_estimate interpret(fg_prediction prediction, fg_level level, fg_sum x, fg_sum output) {
    double alpha = level.alpha, sigma = level.sigma,
           sign = prediction == FG_PREDICTS_FORWARD_VELOCITY ? -1 : 1;
    switch (prediction) {
    case FG_PREDICTS_EPSILON:
        return (fg_estimate){.x0 = fg_mix(1 / alpha, x, -sigma / alpha, output), .epsilon = output};
    case FG_PREDICTS_SAMPLE:
        return (fg_estimate){.x0 = output, .epsilon = fg_mix(1 / sigma, x, -alpha / sigma, output)};
    case FG_PREDICTS_V:
        return (fg_estimate){.x0 = fg_mix(alpha, x, -sigma, output),
                             .epsilon = fg_mix(sigma, x, alpha, output)};
    case FG_PREDICTS_VELOCITY:
    case FG_PREDICTS_FORWARD_VELOCITY:
        break;
    }
    return (fg_estimate){.x0 = fg_mix(1, x, -sign * sigma, output),
                         .epsilon = fg_mix(1, x, sign * alpha, output)};
}

static fg_sum store_prediction(fg_trajectory *trajectory, fg_sum x0) {
    int state = last_state(trajectory), stored = FG_REGISTER_PREDICTION + trajectory->prediction_count++ % 2;
    fg_invocation invocation = {
        trajectory->networks.prediction,
        .inputs = {trajectory->variables[FG_REGISTER_OUTPUT], trajectory->variables[state]},
        .arguments = {(float)x0.of[FG_REGISTER_OUTPUT], (float)x0.of[state]}};
    append(trajectory, invocation, stored);
    return sum_of(stored);
}

fg_estimate fg_evaluate(fg_trajectory *trajectory, fg_level level) {
    const fg_sampling *sampling = trajectory->sampling;
    if (fg_sampling_guides(sampling, &sampling->steps[trajectory->step - 1]))
        denoise_with_guidance(trajectory, level.time);
    else
        denoise(trajectory, trajectory->networks.denoiser, level.time, FG_REGISTER_LABEL, FG_REGISTER_OUTPUT);
    fg_estimate estimate = interpret(sampling->prediction, level, trajectory->x, sum_of(FG_REGISTER_OUTPUT));
    estimate.raw_epsilon = estimate.epsilon;
    if (trajectory->networks.prediction >= 0)
        estimate.x0 = store_prediction(trajectory, estimate.x0);
    if (sampling->limit.bound > 0)
        estimate.epsilon = fg_mix(1 / level.sigma, trajectory->x, -level.alpha / level.sigma, estimate.x0);
    return estimate;
}

/* A step with fewer terms than the network has fills the rest with the last state, times 0. */
void fg_advance(fg_trajectory *trajectory, fg_sum mean, fg_deviation deviation) {
    fg_invocation invocation = {
        trajectory->networks.update, .inputs = {trajectory->variables[FG_REGISTER_OUTPUT]},
        .arguments = {(float)mean.of[FG_REGISTER_OUTPUT]}, .noise_stream = trajectory->step - 1};
    for (int slot = 1; slot <= FG_MAX_UPDATE_TERMS; slot++)
        invocation.inputs[slot] = trajectory->variables[last_state(trajectory)];
    int terms = 0;
    for (int which = FG_REGISTER_STATE; which < FG_SUMMED_REGISTERS; which++)
        if (mean.of[which] != 0) {
            invocation.inputs[++terms] = trajectory->variables[which];
            invocation.arguments[terms] = (float)mean.of[which];
        }
    invocation.arguments[FG_DEVIATION_ARGUMENT] = (float)deviation.scale;
    invocation.arguments[FG_SLOPE_ARGUMENT] = (float)deviation.slope;
    fg_update_form *form = &trajectory->update;
    form->terms = FG_MAX(form->terms, terms);
    form->reads_output |= mean.of[FG_REGISTER_OUTPUT] != 0;
    form->adds_noise |= deviation.scale != 0;
    append(trajectory, invocation, next_state(trajectory));
}

void fg_add_noise(fg_trajectory *trajectory, double deviation) {
    fg_invocation invocation = {
        trajectory->networks.churn, .inputs = {trajectory->variables[last_state(trajectory)]},
        .arguments = {[FG_DEVIATION_ARGUMENT] = (float)deviation}, .noise_stream = trajectory->step - 1};
    append(trajectory, invocation, next_state(trajectory));
}

static void make_list(fg_trajectory *trajectory, const fg_sampling *sampling, fg_invocation_list *list) {
    const fg_sampler_networks *networks = &trajectory->networks;
    trajectory->sampling = sampling;
    trajectory->list = list;
    trajectory->step = trajectory->state_count = trajectory->prediction_count = 0;
    if (networks->label >= 0)
        append(trajectory, (fg_invocation){.network = networks->label}, FG_REGISTER_LABEL);
    if (networks->guidance >= 0 && networks->guide < 0)
        append(trajectory,
               (fg_invocation){networks->label, .arguments = {(float)trajectory->model->class_count}},
               FG_REGISTER_NULL_LABEL);
    append(trajectory, (fg_invocation){networks->start, .arguments = {(float)sampling->start_scale}},
           next_state(trajectory));
    while (trajectory->status == FG_OK && trajectory->step < sampling->step_count)
        fg_solve_step(trajectory, sampling->steps[trajectory->step++]);
}

/* A few levels from the first to the last that is evaluated. Long steps of a higher order would lead to
 * states that no job meets, so these are of the first order, and have no noise but churn. */
static void make_calibration(fg_trajectory *trajectory, const fg_sampling *job) {
    fg_step steps[CALIBRATION_STEPS];
    const fg_step *last = &job->steps[job->step_count - 1];
    int levels = job->step_count + (job->solver == FG_SOLVER_HEUN && job->corrects_at_zero);
    fg_sampling sampling = *job;
    sampling.solver = job->solver == FG_SOLVER_DDIM ? FG_SOLVER_DDIM : FG_SOLVER_EULER;
    sampling.eta = 0;
    sampling.is_stochastic = false;
    sampling.guidance_interval[0] = sampling.churn.interval[0] = -INFINITY;
    sampling.guidance_interval[1] = sampling.churn.interval[1] = INFINITY;
    sampling.steps = steps;
    sampling.step_count = FG_MIN(levels, CALIBRATION_STEPS);
    for (int i = sampling.step_count; i-- > 0;) {
        int level = i * (levels - 1) / FG_MAX(sampling.step_count - 1, 1);
        steps[i].from = level < job->step_count ? job->steps[level].from : last->to;
        steps[i].to = i + 1 < sampling.step_count ? steps[i + 1].from : last->to;
    }
    make_list(trajectory, &sampling, &trajectory->model->calibration);
    trajectory->sampling = job;
}

static fg_status add_first_networks(fg_trajectory *trajectory, const fg_sampling *sampling, fg_error *error) {
    fg_model *model = trajectory->model;
    fg_sampler_networks *networks = &trajectory->networks;
    FG_TRY(fg_add_start_network(model, trajectory->shapes, &networks->start, error));
    if (model->class_count > 0)
        FG_TRY(fg_add_label_network(model, &networks->label, error));
    if (sampling->guidance != 1)
        FG_TRY(fg_add_guidance_network(model, trajectory->shapes, sampling, &networks->guidance, error));
    if (sampling->limit.bound > 0 || sampling->solver == FG_SOLVER_DPM_2M)
        FG_TRY(fg_add_prediction_network(model, trajectory->shapes, sampling->limit, &networks->prediction,
                                         error));
    if (sampling->churn.gamma > 0)
        FG_TRY(fg_add_churn_network(model, trajectory->shapes, &networks->churn, error));
    return FG_OK;
}

/* The network of the updates comes last, when the lists have shown which terms it needs. */
fg_status fg_add_trajectory(fg_model *model, const fg_sampling *sampling, fg_sampler_shapes shapes,
                            int denoiser, int guide, fg_error *error) {
    fg_trajectory trajectory = {model, shapes, {denoiser, guide, -1, -1, -1, -1, -1, -1}, .error = error};
    FG_TRY(add_first_networks(&trajectory, sampling, error));
    trajectory.networks.update = model->network_count;
    make_list(&trajectory, sampling, &model->invocations);
    make_calibration(&trajectory, sampling);
    FG_TRY(trajectory.status);
    trajectory.update.variance =
        fg_sampling_learns_variance(sampling) ? sampling->variance : FG_VARIANCE_SMALL;
    return fg_add_update_network(model, shapes, trajectory.update, &trajectory.networks.update, error);
}
