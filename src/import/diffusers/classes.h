/* The classes of network that the reader knows. Each reads its keys of the configuration, and traces its
 * network. */
#ifndef FG_IMPORT_DIFFUSERS_CLASSES_H
#define FG_IMPORT_DIFFUSERS_CLASSES_H

#include "import/diffusers/config.h"
#include "import/diffusers/module.h"
#include "import/role.h"

typedef struct {
    fg_config *config;
    fg_module root;
    const fg_model_options *options;
    fg_role *role;
    fg_model *model;
} fg_network_reader;

/* Each returns the output as a map. */
typedef fg_tensor fg_class_function(fg_network_reader *reader);
fg_class_function fg_trace_unet, fg_trace_dit, fg_trace_autoencoder_kl, fg_trace_vq_model;

/* Ends the reading of the configuration, and returns whether nothing has failed. */
bool fg_reader_accepts_config(fg_network_reader *reader);

/* The network's input. Its sides are those that the user states, and else `sample_size`, or `otherwise`, over
 * the `reduction`. */
fg_tensor fg_reader_input(fg_network_reader *reader, int channels, int otherwise, int reduction);

#endif
