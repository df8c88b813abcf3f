/* The nodes that read a batch, computed on the host: the latent, further inputs, the label and noise. */
#ifndef FG_BACKEND_SOURCES_H
#define FG_BACKEND_SOURCES_H

#include "backend/backend.h"

/* The node's value for the image at `position` of the batch. */
void fg_source_values(const fg_model *model, const fg_node *node, const fg_batch *batch, size_t position,
                      float *out);

#endif
