/* Reads a model's file. */
#ifndef FG_IMPORT_READ_H
#define FG_IMPORT_READ_H

#include "import/role.h"

/* Reads a course network or an ONNX file, told by content. On failure nothing is left to free.
 * `options` may be NULL. */
fg_status fg_model_read(const char *path, const fg_model_options *options, fg_model *model, fg_error *error);

/* The same for a part of a sampler, which only ONNX can be. */
fg_status fg_model_read_as(const char *path, const fg_model_options *options, fg_role *role, fg_model *model,
                           fg_error *error);

#endif
