/* Models with seeded random weights, for benchmarks and tests. They are scaled so that every feature map
 * stays near 1 and the last tanh is not saturated, which would hide errors. */
#ifndef FG_IMPORT_SYNTHETIC_H
#define FG_IMPORT_SYNTHETIC_H

#include "graph/model.h"

/* Builds a model from a list such as "100,4x4x512,k4:256,k4:128,k4:64,k4:3". The first item is the latent's
 * length, or LATENT+CLASSES for a model that takes a label. Each further item is a layer:
 *
 *     HxWxC       dense, to a map of that shape
 *     kN:C        transposed convolution with an N by N kernel to C channels; stride 2, doubling each side
 *     cN:C        convolution; stride 1, keeping each side
 *     affine      a scale and a shift for each channel
 *     norm        instance normalisation; layer_norm normalises each pixel
 *     nearest:N   resize to N by N; so does linear:N
 *     flip        a gather that reverses the map
 *
 * Before its colon a convolution takes sN (stride), dN (dilation), gN (groups), pN (pad at the start) and
 * eN (added to each side of the output), as in k5p2e-1:64. A layer may end in a slash and the name of any of
 * FG_ACTIVATIONS, /leaky or /selu; the default is /relu, and /tanh for the last.
 *
 * On failure nothing is left to free. */
fg_status fg_model_synthesize(const char *layers, uint64_t seed, fg_model *model, fg_error *error);

#endif
