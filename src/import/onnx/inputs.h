/* Decides what each input of a graph is: the latent, the label, or a named input that the user feeds. */
#ifndef FG_IMPORT_ONNX_INPUTS_H
#define FG_IMPORT_ONNX_INPUTS_H

#include "import/onnx/call.h"

/* How the graph is followed. The reader starts with all, and tries again without one that does not hold. */
typedef struct {
    bool has_label;       /* an input that looks like a label is one */
    bool any_batch;       /* a symbolic batch may be more than 1 */
    bool noise_has_batch; /* noise whose first side equals the batch that is tried does not do so by chance */
} fg_assumptions;

/* Gives each needed input its node, describes the inputs in the model, and sets the import's batch. Clears
 * the assumptions that played no part. */
void fg_start_inputs(fg_import *import, const fg_scope *scope, fg_wire graph, const fg_model_options *options,
                     fg_assumptions *assumed, fg_model *model);

/* The names of a graph's inputs or outputs, for a message. */
fg_error fg_list_names(const fg_scope *scope, fg_wire graph, uint64_t field);

#endif
