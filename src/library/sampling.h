/* Turns the public struct of sampling settings into the sampler's options. */
#ifndef FG_LIBRARY_SAMPLING_H
#define FG_LIBRARY_SAMPLING_H

#include "facegen.h"
#include "sampler/options.h"

/* The options point to the caller's strings. */
fg_status fg_library_sampler_options(const facegen_sampling *given, fg_sampler_options *options,
                                     fg_error *error);

#endif
