/* What a graph tells about its output before any image is made. */
#ifndef FG_IMPORT_ANALYSIS_H
#define FG_IMPORT_ANALYSIS_H

#include "graph/model.h"

/* Sets the model's range, and whether it normalises its latent and rounds its output. For a tidy graph whose
 * nodes have not yet been fused. */
void fg_analyze_graph(fg_builder *builder, fg_model *model);

#endif
