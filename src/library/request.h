/* Checks a request to the library, and runs it through the same pipeline as the program's jobs. */
#ifndef FG_LIBRARY_REQUEST_H
#define FG_LIBRARY_REQUEST_H

#include "facegen.h"
#include "runtime/engine.h"

struct facegen_engine {
    fg_engine *engine;
    const fg_model *model;
    fg_dtype dtype;
    bool uses_cpu;
    int process; /* the id of the one that has the engine's threads */
};

fg_status fg_request_run(const facegen_engine *engine, const facegen_request *request, fg_error *error);

/* Writes the latents that the request stands for as [count][latent_size]. */
fg_status fg_request_latents(const fg_model *model, const facegen_request *request, float *latents,
                             fg_error *error);

#endif
