/* Reads a generator from an ONNX file. docs/your-model.md lists what it accepts.
 *
 *     wire, storage, graph    the file as it is written
 *     import                  walks the nodes, calling the table in operators.c
 *     fold, move, label       constants and shapes; rearrangements; the class label
 *     lower_*                 operators that become layers, which chain collects */
#ifndef FG_ONNX_ONNX_H
#define FG_ONNX_ONNX_H

#include "base/files.h"
#include "graph/model.h"

/* Whether the file is an ONNX model or, unless `whole` is asked for, the start of one. */
bool fg_onnx_recognize(fg_bytes file, bool whole);

/* Fills a zeroed model. `path` locates external data. The caller frees the model, also on failure. */
fg_status fg_onnx_read(fg_bytes file, const char *path, fg_model *model, fg_error *error);

#endif
