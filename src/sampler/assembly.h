/* A sampler's model while it is put together. */
#ifndef FG_SAMPLER_ASSEMBLY_H
#define FG_SAMPLER_ASSEMBLY_H

#include "import/diffusers/diffusers.h"
#include "sampler/networks.h"
#include "sampler/recipe.h"

/* One network, as its reader gives it. */
typedef struct {
    fg_model model;
    fg_role role;
} fg_part;

typedef struct {
    const char *name;
    const fg_model_options *stated;
    const fg_sampler_options *options;
    fg_diffusers_pipeline pipeline; /* for an ONNX file, its denoiser is that file */
    const fg_preset *preset;        /* or NULL */
    fg_sampling sampling;
    fg_sampler_shapes shapes;
    fg_part denoiser, guide, decoder; /* without a network where there is none */
    fg_latent_scaling scaling;
    fg_checksum scheduler_source;
    double scaling_factor; /* see fg_model_assemble */
} fg_assembly;

/* settings.c: the preset, the solver, the schedule and the guidance, which need no network. */
fg_status fg_choose_sampling(fg_assembly *assembly, fg_error *error);

/* The first option that only a sampler takes, or NULL. */
const char *fg_first_sampler_option(const fg_sampler_options *options);

/* parts.c: reads the denoiser, the guide and the decoder, and checks that they fit the sampling and each
 * other. */
fg_status fg_read_parts(fg_assembly *assembly, fg_error *error);

/* recipe.c: fills in `recipe`. */
fg_status fg_write_recipe(const fg_assembly *assembly, fg_model *model, fg_error *error);

#endif
