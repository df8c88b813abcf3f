/* FID is |m1 - m2|^2 + tr S1 + tr S2 - 2 tr sqrt(S1 S2). With S1 = A^T A and S2 = B^T B, the last trace is
 * the sum of the singular values of A B^T.
 *
 * No square root is taken of an eigenvalue that is only rounding error, which would turn an error of 1e-16
 * into one of 1e-8. So the result is real, and keeps its digits whatever the order of the sums, also where
 * there are fewer images than features. */
#include "base/allocate.h"
#include "metrics/lapack.h"
#include "metrics/statistics.h"
#include "shared/portable.h"

#include <math.h>

/* Relative to the features' mean squares, this much is taken for the rounding error of float64 sums. */
static const double noise = 1e-12;

typedef struct {
    int rank;
    double *rows; /* [rank][size] */
} factor;

/* Each feature is first divided by its root mean square, so that one tolerance serves them all. */
static fg_status factorise_in(const fg_statistics *statistics, double *matrix, int *order, factor *made,
                              fg_error *error) {
    size_t size = (size_t)statistics->size;
    const double *covariance = fg_covariance(statistics);
    double *scales = matrix + size * size, largest = 0;
    for (size_t i = 0; i < size; i++) {
        double square = covariance[i * size + i] + statistics->mean[i] * statistics->mean[i];
        scales[i] = square > 0 ? sqrt(square) : 1;
    }
    for (size_t i = 0; i < size; i++) {
        for (size_t j = i; j < size; j++)
            matrix[i * size + j] = covariance[i * size + j] / (scales[i] * scales[j]);
        largest = fmax(largest, matrix[i * size + i]);
    }
    double tolerance = fmax(noise, 4 * statistics->epsilon * largest);
    if (largest > tolerance)
        FG_TRY(fg_pivoted_cholesky(matrix, statistics->size, tolerance, order, &made->rank, error));
    if (statistics->count > 0)
        made->rank = (int)FG_MIN((uint64_t)made->rank, statistics->count - 1);
    FG_TRY(FG_ALLOCATE(made->rows, (size_t)made->rank * size, "a covariance's factor", error));
    for (size_t i = 0; i < (size_t)made->rank; i++)
        for (size_t j = i; j < size; j++)
            made->rows[i * size + (size_t)order[j]] = matrix[i * size + j] * scales[order[j]];
    return FG_OK;
}

static fg_status factorise(const fg_statistics *statistics, double *matrix, factor *made, fg_error *error) {
    int *order;
    FG_TRY(FG_ALLOCATE(order, statistics->size, "the pivots", error));
    fg_status status = factorise_in(statistics, matrix, order, made, error);
    free(order);
    return status;
}

static fg_status trace_of_root(const fg_statistics *a, const fg_statistics *b, double *trace,
                               fg_error *error) {
    double *matrix;
    FG_TRY(FG_ALLOCATE(matrix, fg_statistics_length(a->size), "a covariance", error));
    factor left = {0}, right = {0};
    fg_status status = factorise(a, matrix, &left, error);
    if (status == FG_OK)
        status = factorise(b, matrix, &right, error);
    if (status == FG_OK && left.rank > 0 && right.rank > 0) {
        fg_dot_products(left.rows, left.rank, right.rows, right.rank, a->size, matrix);
        status = fg_sum_singular_values(matrix, left.rank, right.rank, trace, error);
    }
    free(left.rows);
    free(right.rows);
    free(matrix);
    return status;
}

fg_status fg_frechet_distance(const fg_statistics *a, const fg_statistics *b, double *distance,
                              fg_error *error) {
    double root = 0, total = 0, squares = 0;
    FG_TRY(trace_of_root(a, b, &root, error));
    for (size_t i = 0, size = (size_t)a->size; i < size; i++) {
        double variances = fg_covariance(a)[i * size + i] + fg_covariance(b)[i * size + i];
        total += (a->mean[i] - b->mean[i]) * (a->mean[i] - b->mean[i]) + variances;
        squares += variances + a->mean[i] * a->mean[i] + b->mean[i] * b->mean[i];
    }
    if (!isfinite(total - 2 * root))
        return FG_FAIL(error, FG_BAD_INPUT, "the statistics are too large for float64");
    *distance = total - 2 * root > noise * squares ? total - 2 * root : 0;
    return FG_OK;
}
