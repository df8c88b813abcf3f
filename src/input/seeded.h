/* Latents and labels that the host makes from seeds. */
#ifndef FG_INPUT_SEEDED_H
#define FG_INPUT_SEEDED_H

#include "shared/seeding.h"

#include <stdbool.h>
#include <stddef.h>

/* Latents `first` to `first + count - 1` of the sequence that the devices make too, as [count][size]. */
void fg_seeded_latents(fg_seeding seeding, uint64_t first, size_t count, size_t size, float *values);

/* numpy.random.RandomState(seed).randn(size) as float32, which is the latent of StyleGAN's scripts. */
void fg_numpy_latent(uint32_t seed, size_t size, float *values);

/* The label of an image that is given none: its index modulo the classes, or one that is drawn from the seed.
 * Users rely on these values. */
int32_t fg_default_label(bool is_random, uint64_t seed, uint64_t index, int class_count);

void fg_scale_latents(float *values, size_t count, float scale);

#endif
