/* What a backend must know of a graph's steps: its roundings, casts and comparisons. */
#ifndef FG_GRAPH_PASSES_ROUNDING_H
#define FG_GRAPH_PASSES_ROUNDING_H

#include "graph/graph.h"

/* Whether a step reads what came of a sum of products, other than to round the finished image. The last bits
 * of that sum may then change the image by any amount. Also true if memory runs out. */
bool fg_has_inner_steps(const fg_graph *graph);

#endif
