/* Reads a generator from an ONNX file. docs/your-model.md lists what it accepts.
 *
 *     wire, storage, file, order   the file as it is written, and the order of its nodes
 *     inputs, index_limits, import which input is the latent and which the label; the output as an image
 *     nodes, call, batch           run the nodes for one image, through the table of operators
 *     operators/                   each operator, in the tensor operations of import/trace */
#ifndef FG_IMPORT_ONNX_ONNX_H
#define FG_IMPORT_ONNX_ONNX_H

#include "base/files.h"
#include "import/role.h"

/* Whether the file is an ONNX model or, unless `whole` is asked for, the start of one. */
bool fg_onnx_recognize(fg_bytes file, bool whole);

/* `path` locates external data. The caller frees the model, also on failure. The fingerprint that the model
 * has already is continued over the external data. */
fg_status fg_onnx_read(fg_bytes file, const char *path, const fg_model_options *options, fg_role *role,
                       fg_model *model, fg_error *error);

#endif
