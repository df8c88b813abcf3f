/* The path from one latent to the next. */
#ifndef FG_INPUT_WALK_H
#define FG_INPUT_WALK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    FG_INTERPOLATION_LINEAR,
    FG_INTERPOLATION_SPHERICAL,
} fg_interpolation;

typedef struct {
    uint64_t steps; /* images from each latent to the next; 0: the latents are not interpolated */
    fg_interpolation interpolation;
    bool loops; /* the last latent walks back to the first, and each walk stops a step short of its end */
} fg_walk;

/* How much of the way a step has gone, from 0 to 1. */
static inline double fg_walk_share(fg_walk walk, uint64_t step) {
    return (double)step / (double)(walk.loops ? walk.steps : walk.steps - 1);
}

/* Meets `from` exactly at share 0, and `to` at 1. */
void fg_interpolate(fg_interpolation interpolation, const float *from, const float *to, size_t size,
                    double share, float *values);

#endif
