/* Opens the model that a user names, or the bundled one. */
#ifndef FG_IMPORT_OPEN_H
#define FG_IMPORT_OPEN_H

#include "import/read.h"

#include <limits.h>

/* Looks beside the program or shared library that holds this code, in an installation and in a checkout. */
fg_status fg_model_find_bundled(char path[PATH_MAX], fg_error *error);

/* States the range of the model's values. */
fg_status fg_model_set_range(fg_model *model, float low, float high, fg_error *error);

/* Reads a flat output as an image of this shape. With too many channels last, it is read as C, H, W. */
fg_status fg_model_set_image(fg_model *model, fg_shape image, fg_error *error);

/* Refuses an output that is still flat. */
fg_status fg_model_check_image(const fg_model *model, fg_error *error);

#endif
