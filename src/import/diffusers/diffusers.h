/* Reads the folders that diffusers saves. docs/diffusion.md lists what it accepts.
 *
 *     location, pipeline     where a folder and its parts are
 *     class_names            what a pipeline calls its classes
 *     config, weights        the files of one part
 *     network                one part as a network, by its class: unet, dit, autoencoder
 *     module, blocks         what those classes are made of */
#ifndef FG_IMPORT_DIFFUSERS_DIFFUSERS_H
#define FG_IMPORT_DIFFUSERS_DIFFUSERS_H

#include "import/diffusers/location.h"
#include "import/role.h"

/* A path is empty where the folder has no such part. A folder of one network is a pipeline of only that. */
typedef struct {
    fg_path denoiser, decoder; /* folders */
    fg_path index, scheduler;  /* files */
    const char *sampler;       /* the one that the pipeline always takes; NULL: its scheduler's */
    int steps;                 /* the defaults of its call; 0: it is no pipeline */
    double guidance;
} fg_diffusers_pipeline;

fg_status fg_diffusers_read_pipeline(const char *folder, fg_diffusers_pipeline *pipeline, fg_error *error);

/* Gives a model that has its count of classes the pipeline's names for them, if it has one for each. */
fg_status fg_diffusers_read_class_names(const fg_diffusers_pipeline *pipeline, fg_model *model,
                                        fg_error *error);

/* Reads one network in its role. An autoencoder may also be a generator, which applies the scaling that the
 * role has to begin with. The caller frees the model, also on failure. */
fg_status fg_diffusers_read_network(const char *folder, const fg_model_options *options, fg_role *role,
                                    fg_model *model, fg_error *error);

#define FG_AUTOENCODER_CLASSES "AutoencoderKL|VQModel"

#endif
