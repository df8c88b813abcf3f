/* The routines of BLAS and LAPACK that scores need. Matrices are float64, and stored row by row.
 *
 * The library is loaded when it is first needed, because OpenBLAS starts a thread for each core as it loads,
 * which no other work should pay for. */
#ifndef FG_METRICS_LAPACK_H
#define FG_METRICS_LAPACK_H

#include "base/error.h"

/* Comes before the rest. Any thread may call it, again and again. */
fg_status fg_lapack_load(fg_error *error);

/* Where the library has a way to be told. It holds for the whole process. */
void fg_lapack_set_threads(int threads);

/* Adds the sum of x x^T over the rows x to the upper triangle of `sums`, which is [size][size]. */
void fg_add_outer_products(const double *rows, int count, int size, double *sums);

/* products[i][j] is row i of `a` times row j of `b`. */
void fg_dot_products(const double *a, int a_count, const double *b, int b_count, int size, double *products);

/* Cholesky's method with pivoting, on the upper triangle. It ends at the first pivot under the tolerance. Row
 * i of the matrix, for i below `*rank`, then holds row i of U from its diagonal on, where U^T U is the matrix
 * with its rows and columns in the order `order`. */
fg_status fg_pivoted_cholesky(double *matrix, int size, double tolerance, int *order, int *rank,
                              fg_error *error);

/* Destroys the matrix. */
fg_status fg_sum_singular_values(double *matrix, int rows, int columns, double *sum, fg_error *error);

#endif
