/* Float32 loops for the layers that scatter.h does not take: those that only move or rescale values, and
 * convolutions with groups or a stride. */
#ifndef FG_CPU_PLAIN_H
#define FG_CPU_PLAIN_H

#include "shared/layer.h"

/* One image through any layer but a DENSE one, without its activation. */
void fg_plain_layer(const fg_layer *layer, const float *parameters, const float *in, float *out);

#endif
