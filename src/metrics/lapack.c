/* Fortran stores a matrix column by column, so each routine sees the transpose of ours. It also takes the
 * lengths of its strings as last arguments. */
#include "metrics/lapack.h"

#include "base/allocate.h"
#include "shared/portable.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

static struct {
    void (*dsyrk)(const char *, const char *, const int *, const int *, const double *, const double *,
                  const int *, const double *, double *, const int *, size_t, size_t);
    void (*dgemm)(const char *, const char *, const int *, const int *, const int *, const double *,
                  const double *, const int *, const double *, const int *, const double *, double *,
                  const int *, size_t, size_t);
    void (*dpstrf)(const char *, const int *, double *, const int *, int *, int *, const double *, double *,
                   int *, size_t);
    void (*dgesvd)(const char *, const char *, const int *, const int *, double *, const int *, double *,
                   double *, const int *, double *, const int *, double *, const int *, int *, size_t,
                   size_t);
    void (*set_threads)(int);
} routines;

static fg_error load_failure;

static void load(void) {
    char names[] = FG_LAPACK_LIBRARIES, *rest = names;
    void *library = NULL;
    fg_error_set(&load_failure, "this build has LAPACK_LIBRARIES empty");
    for (char *name; !library && (name = strtok_r(rest, " ", &rest));)
        if (!(library = dlopen(name, RTLD_NOW | RTLD_LOCAL)))
            fg_error_set(&load_failure, "%s", dlerror());
    if (!library)
        return;
    routines.dsyrk = dlsym(library, "dsyrk_");
    routines.dgemm = dlsym(library, "dgemm_");
    routines.dpstrf = dlsym(library, "dpstrf_");
    routines.dgesvd = dlsym(library, "dgesvd_");
    routines.set_threads = dlsym(library, "openblas_set_num_threads");
    fg_error_set(&load_failure, "the library lacks one of dsyrk, dgemm, dpstrf and dgesvd");
}

fg_status fg_lapack_load(fg_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (pthread_once(&once, load) == 0 && routines.dsyrk && routines.dgemm && routines.dpstrf &&
        routines.dgesvd)
        return FG_OK;
    return FG_FAIL(error, FG_BAD_INPUT,
                   "scores need BLAS and LAPACK (install OpenBLAS, or load its module): %s",
                   load_failure.message);
}

void fg_lapack_set_threads(int threads) {
    if (routines.set_threads)
        routines.set_threads(threads);
}

static const double one = 1, zero = 0;

void fg_add_outer_products(const double *rows, int count, int size, double *sums) {
    routines.dsyrk("L", "N", &size, &count, &one, rows, &size, &one, sums, &size, 1, 1);
}

void fg_dot_products(const double *a, int a_count, const double *b, int b_count, int size, double *products) {
    routines.dgemm("T", "N", &b_count, &a_count, &size, &one, b, &size, a, &size, &zero, products, &b_count,
                   1, 1);
}

fg_status fg_pivoted_cholesky(double *matrix, int size, double tolerance, int *order, int *rank,
                              fg_error *error) {
    double *work;
    FG_TRY(FG_ALLOCATE(work, 2 * size, "Cholesky's method", error));
    int info = 0;
    routines.dpstrf("L", &size, matrix, &size, order, rank, &tolerance, work, &info, 1);
    free(work);
    for (int i = 0; i < size; i++)
        order[i]--;
    return info >= 0 ? FG_OK : FG_FAIL(error, FG_FAILURE, "LAPACK's dpstrf failed with %d", info);
}

fg_status fg_sum_singular_values(double *matrix, int rows, int columns, double *sum, fg_error *error) {
    int count = FG_MIN(rows, columns), work_size = -1, info = 0, unused = 1;
    double wanted = 0, *values;
    routines.dgesvd("N", "N", &columns, &rows, matrix, &columns, NULL, NULL, &unused, NULL, &unused, &wanted,
                    &work_size, &info, 1, 1);
    work_size = (int)wanted;
    FG_TRY(FG_ALLOCATE(values, count + work_size, "the singular values", error));
    routines.dgesvd("N", "N", &columns, &rows, matrix, &columns, values, NULL, &unused, NULL, &unused,
                    values + count, &work_size, &info, 1, 1);
    *sum = 0;
    for (int i = count; i-- > 0;)
        *sum += values[i];
    free(values);
    return info == 0 ? FG_OK : FG_FAIL(error, FG_FAILURE, "LAPACK's dgesvd failed with %d", info);
}
