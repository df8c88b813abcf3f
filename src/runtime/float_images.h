/* Makes a few images in plain float32, apart from any engine, for checks that need the model's own values. */
#ifndef FG_RUNTIME_FLOAT_IMAGES_H
#define FG_RUNTIME_FLOAT_IMAGES_H

#include "runtime/devices.h"

/* Opens the device, loads the model, and closes the device again. The batch has its latents. `values` takes
 * [count][height][width][channels]. `threads` is that of fg_device_options. */
fg_status fg_make_float_images(const fg_model *model, fg_device_id device, int threads, const fg_batch *batch,
                               float *values, fg_error *error);

#endif
