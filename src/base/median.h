/* The median of repeated measurements. */
#ifndef FG_BASE_MEDIAN_H
#define FG_BASE_MEDIAN_H

#include <stdlib.h>

static inline int fg_ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Of an odd number of values, which it leaves sorted. */
static inline double fg_median(double *values, size_t count) {
    qsort(values, count, sizeof *values, fg_ascending);
    return values[count / 2];
}

#endif
