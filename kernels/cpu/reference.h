/* Every layer kind in float64, straight from its definition. All other kernels are tested against it. */
#ifndef FG_CPU_REFERENCE_H
#define FG_CPU_REFERENCE_H

#include "shared/layer.h"

/* One image through one layer, its activation included. `in` and `out` do not overlap. */
void fg_reference_layer(const fg_layer *layer, const float *parameters, const double *in, double *out);

#endif
