/* The mean and the covariance of features, and the Frechet distance between two such Gaussians. */
#ifndef FG_METRICS_STATISTICS_H
#define FG_METRICS_STATISTICS_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

typedef struct {
    int size;
    uint64_t count; /* 0: a file did not tell */
    double *mean;   /* [size], and then the covariance, [size][size]; from malloc */
    double epsilon; /* of the type in which the covariance was stored */
} fg_statistics;

static inline double *fg_covariance(const fg_statistics *statistics) {
    return statistics->mean + statistics->size;
}

static inline size_t fg_statistics_length(int size) {
    return (size_t)size * ((size_t)size + 1);
}

/* Running sums in float64, where a product of two floats is exact. */
typedef struct {
    int size;
    uint64_t count;
    double *sums;    /* of the features, and then of their products: fg_statistics_length values */
    double *waiting; /* rows whose products are still to be added */
    int waiting_count;
} fg_moments;

fg_status fg_moments_start(fg_moments *moments, int size, fg_error *error);
void fg_moments_add(fg_moments *moments, const float *row);

/* Completes `sums`, which can then be added to those of other processes. */
void fg_moments_flush(fg_moments *moments);

/* Moves the sums of two rows or more into statistics, with the covariance divided by the count less 1. */
fg_statistics fg_moments_finish(fg_moments *moments);

void fg_moments_free(fg_moments *moments);

/* frechet.c: FID (Heusel et al. 2017), which is the square of the distance. Both have one size. */
fg_status fg_frechet_distance(const fg_statistics *a, const fg_statistics *b, double *distance,
                              fg_error *error);

#endif
