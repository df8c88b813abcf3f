/* The small networks between a denoiser's evaluations. They skip the passes, so that they stay elementwise
 * nodes, which every backend computes in float32. Each function adds one to the model, and stores its
 * position. */
#ifndef FG_SAMPLER_NETWORKS_H
#define FG_SAMPLER_NETWORKS_H

#include "sampler/sampling.h"

enum {
    FG_LABEL_INPUT = FG_SAMPLE_INPUT + 1, /* of a denoiser */
    FG_MAX_UPDATE_TERMS = 5,
    FG_DEVIATION_ARGUMENT = FG_MAX_UPDATE_TERMS + 1,
    FG_SLOPE_ARGUMENT,
};

typedef struct {
    fg_shape state;
    fg_shape output; /* of the denoiser: the same, or with a second half of channels for the variance */
} fg_sampler_shapes;

/* The latent times argument 0. */
fg_status fg_add_start_network(fg_model *model, fg_sampler_shapes shapes, int *network, fg_error *error);

/* The image's label, or argument 0 where that is not 0. */
fg_status fg_add_label_network(fg_model *model, int *network, fg_error *error);

/* Input 0 is the conditional output c and input 1 the guide's u. The guided channels become c + (w - 1) (c -
 * u). */
fg_status fg_add_guidance_network(fg_model *model, fg_sampler_shapes shapes, const fg_sampling *sampling,
                                  int *network, fg_error *error);

/* The denoiser's output and a state, each times its argument, summed and limited. */
fg_status fg_add_prediction_network(fg_model *model, fg_sampler_shapes shapes, fg_sample_limit limit,
                                    int *network, fg_error *error);

typedef struct {
    bool reads_output; /* input 0 */
    int terms;         /* the inputs after that */
    bool adds_noise;
    fg_variance variance; /* a learned one is read from input 0 */
} fg_update_form;

/* The sum of the inputs, each times its argument, and of noise. */
fg_status fg_add_update_network(fg_model *model, fg_sampler_shapes shapes, fg_update_form form, int *network,
                                fg_error *error);

/* The state of input 0, and noise of the deviation's argument. */
fg_status fg_add_churn_network(fg_model *model, fg_sampler_shapes shapes, int *network, fg_error *error);

/* A decoder's input from the last state. */
fg_status fg_add_scaling_network(fg_model *model, fg_shape state, const fg_latent_scaling *scaling,
                                 int *network, fg_error *error);

#endif
