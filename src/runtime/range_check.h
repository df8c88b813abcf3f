/* Confirms by sample images a range that the model's graph does not settle, before any bytes are made. */
#ifndef FG_RUNTIME_RANGE_CHECK_H
#define FG_RUNTIME_RANGE_CHECK_H

#include "runtime/devices.h"

/* How many images the check wants. It depends on the model alone, and is 0 if there is nothing to check. */
size_t fg_range_sample_count(const fg_model *model);

typedef struct {
    const float *rows; /* [count][row_size]; they must not depend on the part of a run that is being made */
    size_t count;
    bool latents_are_given; /* they are the user's own, not seeded */
    fg_device_id device;    /* makes the images if the model is too large for the CPU to be quick */
    int threads;
    const char *how; /* the way to state a range, for the message */
} fg_range_sample;

/* Gives FG_BAD_INPUT, with the values seen, unless they fit the model's `low` and `high`. */
fg_status fg_check_range(const fg_model *model, const fg_range_sample *sample, fg_error *error);

#endif
