#include "metrics/statistics.h"

#include "base/allocate.h"
#include "metrics/lapack.h"

#include <float.h>

enum {
    BLOCK_ROWS = 512,
};

fg_status fg_moments_start(fg_moments *moments, int size, fg_error *error) {
    *moments = (fg_moments){.size = size};
    FG_TRY(FG_ALLOCATE(moments->sums, fg_statistics_length(size), "a covariance", error));
    return FG_ALLOCATE(moments->waiting, BLOCK_ROWS * size, "a block of features", error);
}

void fg_moments_add(fg_moments *moments, const float *row) {
    double *wide = moments->waiting + (size_t)moments->waiting_count * (size_t)moments->size;
    for (int i = 0; i < moments->size; i++)
        moments->sums[i] += wide[i] = row[i];
    moments->count++;
    if (++moments->waiting_count == BLOCK_ROWS)
        fg_moments_flush(moments);
}

void fg_moments_flush(fg_moments *moments) {
    if (moments->waiting_count > 0)
        fg_add_outer_products(moments->waiting, moments->waiting_count, moments->size,
                              moments->sums + moments->size);
    moments->waiting_count = 0;
}

fg_statistics fg_moments_finish(fg_moments *moments) {
    fg_moments_flush(moments);
    fg_statistics made = {moments->size, moments->count, moments->sums, DBL_EPSILON};
    size_t size = (size_t)made.size;
    double count = (double)made.count, *covariance = fg_covariance(&made);
    for (size_t i = 0; i < size; i++)
        made.mean[i] /= count;
    for (size_t i = 0; i < size; i++)
        for (size_t j = i; j < size; j++)
            covariance[j * size + i] = covariance[i * size + j] =
                (covariance[i * size + j] - count * made.mean[i] * made.mean[j]) / (count - 1);
    moments->sums = NULL;
    fg_moments_free(moments);
    return made;
}

void fg_moments_free(fg_moments *moments) {
    free(moments->sums);
    free(moments->waiting);
    *moments = (fg_moments){0};
}
