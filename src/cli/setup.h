/* From options to a model and devices, alike for every command. */
#ifndef FG_CLI_SETUP_H
#define FG_CLI_SETUP_H

#include "cli/options.h"
#include "cluster/node.h"
#include "import/open.h"

/* Reads `name`, or the bundled network if it is NULL, and applies --range and --image-shape. `path` gets the
 * file's name. The caller frees the model, also after a failure. */
fg_status fg_setup_model(const fg_options *options, const char *name, fg_model *model, char path[PATH_MAX],
                         fg_error *error);

/* Every rank calls it. Finds this rank's devices and threads, and warns of launch mistakes. */
fg_status fg_setup_share(const fg_options *options, fg_share *share, fg_error *error);

/* Refuses --mpi-buffers device where MPI cannot do it. */
fg_status fg_setup_check_buffers(const fg_options *options, fg_error *error);

fg_device_options fg_setup_device(const fg_options *options, const fg_model *model, fg_dtype dtype,
                                  int threads);

#endif
