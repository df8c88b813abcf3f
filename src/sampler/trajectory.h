/* A trajectory while it is turned into invocations.
 *
 * Nothing here computes an image. A solver does its algebra on the coefficients of the variables, in float64,
 * and each sum that must be stored becomes one invocation of a small network. */
#ifndef FG_SAMPLER_TRAJECTORY_H
#define FG_SAMPLER_TRAJECTORY_H

#include "sampler/networks.h"

/* The variables that a trajectory may use. The solver stores a state in each of three in turn, so Heun still
 * has the step's first state when it makes the third. */
typedef enum {
    FG_REGISTER_OUTPUT, /* of the denoiser, after guidance */
    FG_REGISTER_STATE,
    FG_REGISTER_PREDICTION = FG_REGISTER_STATE + 3,
    FG_REGISTER_CONDITIONAL = FG_REGISTER_PREDICTION + 2,
    FG_REGISTER_GUIDE,
    FG_REGISTER_LABEL,
    FG_REGISTER_NULL_LABEL,
    FG_REGISTER_COUNT,

    FG_SUMMED_REGISTERS = FG_REGISTER_CONDITIONAL,
} fg_register;

/* A linear combination of the first registers. */
typedef struct {
    double of[FG_SUMMED_REGISTERS];
} fg_sum;

/* a x + b y */
fg_sum fg_mix(double a, fg_sum x, double b, fg_sum y);

/* What one evaluation tells of a state. */
typedef struct {
    fg_sum x0;          /* within its limit */
    fg_sum epsilon;     /* the noise that goes with that x0 */
    fg_sum raw_epsilon; /* as the denoiser gave it */
} fg_estimate;

/* The deviation of fresh noise: `scale`, or for a learned variance v, scale sqrt(v) or scale exp(slope v). */
typedef struct {
    double scale, slope;
} fg_deviation;

/* Positions among the model's networks; -1: there is none. */
typedef struct {
    int denoiser, guide, guidance, start, label, prediction, churn, update;
} fg_sampler_networks;

typedef struct {
    fg_model *model;
    fg_sampler_shapes shapes;
    fg_sampler_networks networks;
    int variables[FG_REGISTER_COUNT]; /* 0: not used so far */
    fg_update_form update;            /* grows to what the steps need */
    fg_status status;                 /* keeps the first failure */
    fg_error *error;

    /* Of the list that is being made. */
    const fg_sampling *sampling;
    fg_invocation_list *list;
    int step;
    int state_count, prediction_count;
    fg_sum x;           /* the state that was stored last */
    fg_sum previous_x0; /* for a multistep solver */
} fg_trajectory;

/* Appends the evaluation of the last state, with the step's guidance. */
fg_estimate fg_evaluate(fg_trajectory *trajectory, fg_level level);

/* Stores mean + deviation z as the next state, where z is the step's noise. */
void fg_advance(fg_trajectory *trajectory, fg_sum mean, fg_deviation deviation);

/* Stores x + deviation z as the next state. Only a step that adds no other noise may, since z is the same. */
void fg_add_noise(fg_trajectory *trajectory, double deviation);

/* solvers.c: appends one step of the sampling's solver. */
void fg_solve_step(fg_trajectory *trajectory, fg_step step);

/* Gives a model that has its denoiser, and perhaps a guide, the small networks and both its lists. The last
 * invocation of each list leaves the last state in a variable. `guide` is -1 for guidance by the null class.
 */
fg_status fg_add_trajectory(fg_model *model, const fg_sampling *sampling, fg_sampler_shapes shapes,
                            int denoiser, int guide, fg_error *error);

#endif
