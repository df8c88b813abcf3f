/* Models computed in float64, straight from the definitions. Every kernel is held to this. */
#ifndef FG_GRAPH_REFERENCE_H
#define FG_GRAPH_REFERENCE_H

#include "graph/batch.h"

/* One node for one image. Each operand starts at its offset. Not for sources.
 * False if memory ran out. */
bool fg_reference_node(const fg_node *node, const fg_array operands[FG_OPERAND_COUNT], double *out);

/* Is given each value of one image, in every invocation, as soon as it is computed. Later nodes read what it
 * leaves in `values`. */
typedef void fg_reference_observer(void *context, const fg_node *node, double *values);

/* The image at `position` of the batch. */
fg_status fg_reference_image(const fg_model *model, const fg_batch *batch, size_t position,
                             fg_reference_observer *observe, void *context, fg_error *error);

/* All the batch's images, as [count][height][width][channels]. */
fg_status fg_reference_batch(const fg_model *model, const fg_batch *batch, double *images, fg_error *error);

#endif
