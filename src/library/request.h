/* Checks a request to the library, and runs it through the same pipeline as the program's jobs. */
#ifndef FG_LIBRARY_REQUEST_H
#define FG_LIBRARY_REQUEST_H

#include "library/devices.h"

fg_status fg_request_check(facegen_engine *engine, const facegen_request *request, fg_error *error);

/* Checks the request too. */
fg_status fg_request_run(facegen_engine *engine, const facegen_request *request, fg_error *error);

/* Writes the latents that the request stands for as [count][latent_size]. */
fg_status fg_request_latents(const fg_model *model, const facegen_request *request, float *latents,
                             fg_error *error);

/* The same for its labels. */
fg_status fg_request_labels(const facegen_model *source, const facegen_request *request, int32_t *labels,
                            fg_error *error);

#endif
