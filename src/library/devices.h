/* The library's two handles, and the start of an engine's devices. */
#ifndef FG_LIBRARY_DEVICES_H
#define FG_LIBRARY_DEVICES_H

#include "facegen.h"
#include "runtime/arithmetic.h"
#include "runtime/engine.h"

struct facegen_model {
    fg_model model;
    bool draws_labels, truncates; /* see sampler/options.h */
    double scaling_factor;        /* see fg_model_assemble */
};

struct facegen_engine {
    fg_engine *engine;
    const facegen_model *source;
    const fg_model *model; /* of that source */
    fg_arithmetic arithmetic;
    fg_dtype dtype;
    int threads;
    bool uses_cpu;
    int process; /* the id of the one that has the engine's threads */

    float low, high;       /* the model's range when the engine was opened */
    bool range_is_checked; /* sample images have confirmed it */
    bool scale_is_checked; /* a request's latents were found to be an autoencoder's own */
};

/* Fills the handle. Its `engine` must be closed afterwards, also on failure. */
fg_status fg_library_start_engine(facegen_engine *handle, const facegen_model *source,
                                  const facegen_engine_options *options, fg_error *error);

/* NULL is "auto". Notes that this process uses GPUs, if it does. */
fg_status fg_library_find_devices(const char *names, fg_device_list *devices, fg_error *error);

/* Holds unlike devices to the arithmetic that they have in common. `options` then points into `arithmetic`.
 */
fg_status fg_library_choose_kernels(const fg_device_list *devices, fg_arithmetic *arithmetic,
                                    fg_device_options *options, fg_error *error);

/* CUDA does not work in the child of a process that has used it. */
fg_status fg_library_check_gpus_usable(fg_error *error);

#endif
