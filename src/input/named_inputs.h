/* Matches what a user gives with a model's named inputs, and checks their values and a latent's. The
 * program and the library both do it here. */
#ifndef FG_INPUT_NAMED_INPUTS_H
#define FG_INPUT_NAMED_INPUTS_H

#include "graph/model.h"

enum {
    FG_MAX_CLASSES = 1 << 24, /* labels are checked as float32 */
};

/* Refuses a number of classes that the user has stated, unless the model that was read has just these. */
fg_status fg_check_stated_classes(const fg_model *model, int stated, fg_error *error);

/* Stores, for each of the model's named inputs, the position of its name among `names`. Refuses a name that
 * is unknown, repeated or missing; `how` tells the user how a missing value is given. */
fg_status fg_match_inputs(const fg_model *model, const char *const *names, int count, const char *how,
                          int positions[FG_MAX_INPUTS], fg_error *error);

/* The latent as an input without a name. */
fg_model_input fg_latent_input(const fg_model *model);

/* Refuses a value that is not finite, not whole where the input takes integers, or no row of the table that
 * the input picks from. `*bad` is then its position. */
fg_status fg_check_input_values(const fg_model_input *input, const float *values, size_t count, size_t *bad,
                                fg_error *error);

/* Refuses a latent that the model cannot take, or a scale that would change no image. `is_given` says that
 * the latents are the user's own, not seeded. */
fg_status fg_check_latent_source(const fg_model *model, bool is_given, float scale, fg_error *error);

/* The position of sample `i` of `count`, spread evenly over `total` rows. */
static inline uint64_t fg_sample_position(uint64_t i, uint64_t count, uint64_t total) {
    return i * total / count;
}

#endif
