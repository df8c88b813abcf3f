/* Rewrites a model's layers into fewer or faster ones that compute the same. */
#ifndef FG_GRAPH_SIMPLIFY_H
#define FG_GRAPH_SIMPLIFY_H

#include "graph/model.h"

/* The caller frees the model, also on failure. */
fg_status fg_model_simplify(fg_model *model, fg_error *error);

/* Returns the model as it was, for the caller to free, and leaves it without layers or parameters. */
fg_model fg_model_take_layers(fg_model *model);

#endif
