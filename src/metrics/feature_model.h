/* The two models that hold a feature network. Both take the network over. */
#ifndef FG_METRICS_FEATURE_MODEL_H
#define FG_METRICS_FEATURE_MODEL_H

#include "graph/model.h"
#include "shared/pixels.h"

/* Makes a model whose latent is an RGB image's bytes, with the channels last, and whose result is the
 * features. The caller frees it, also on failure. */
fg_status fg_feature_model_make(fg_model *model, fg_network *network, fg_shape image, fg_error *error);

/* Lets a model of images also deliver their features. The network sees the bytes that the quantizer gives,
 * with grey repeated three times and alpha dropped. */
fg_status fg_feature_model_append(fg_model *model, fg_network *network, fg_quantizer quantizer,
                                  fg_error *error);

#endif
