/* The scores over pairs of images. Their dot products are made one tile at a time. */
#include "base/allocate.h"
#include "metrics/lapack.h"
#include "metrics/rows.h"
#include "shared/portable.h"

#include <math.h>
#include <stdbool.h>

enum {
    TILE = 1024,
};

/* Relative to the squared norms, a squared distance is known only to about this. Equal rows, and a row that
 * lies exactly at a radius, then count as within it however the products were rounded. */
static const double distance_noise = 1e-13;

/* Some consecutive rows in float64. */
typedef struct {
    size_t first;
    int count;
    double *values;
    double squared_norms[TILE];
} block;

typedef struct {
    block rows, columns;
    bool is_symmetric; /* both are of one set, and only the pairs with row < column count */
    double products[TILE * TILE];
} tile;

typedef void tile_visitor(const tile *pairs, void *context);

static void widen(const fg_feature_rows *set, size_t first, block *to) {
    to->first = first;
    to->count = (int)FG_MIN(set->count - first, TILE);
    double *wide = to->values;
    for (int i = 0; i < to->count; i++, wide += set->size) {
        const float *values = fg_feature_row_at(set, first + (size_t)i)->values;
        double sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int k = 0; k < set->size; k++) {
            wide[k] = values[k];
            sum += wide[k] * wide[k];
        }
        to->squared_norms[i] = sum;
    }
}

static fg_status visit_pairs(const fg_feature_rows *a, const fg_feature_rows *b, tile_visitor *visit,
                             void *context, fg_error *error) {
    tile *pairs;
    FG_TRY(FG_ALLOCATE(pairs, 1, "a tile of distances", error));
    size_t block_size = TILE * (size_t)a->size;
    fg_status status = FG_ALLOCATE(pairs->rows.values, 2 * block_size, "a tile of features", error);
    pairs->is_symmetric = a == b;
    for (size_t row = 0; status == FG_OK && row < a->count; row += TILE) {
        pairs->columns.values = pairs->rows.values + block_size;
        widen(a, row, &pairs->rows);
        for (size_t column = a == b ? row : 0; column < b->count; column += TILE) {
            widen(b, column, &pairs->columns);
            fg_dot_products(pairs->rows.values, pairs->rows.count, pairs->columns.values,
                            pairs->columns.count, a->size, pairs->products);
            visit(pairs, context);
        }
    }
    free(pairs->rows.values);
    free(pairs);
    return status;
}

static int first_column(const tile *pairs, int row) {
    return pairs->is_symmetric && pairs->rows.first == pairs->columns.first ? row + 1 : 0;
}

/* KID is a small difference of three means near 1, so the kernel's 1 is left out of all three. */
typedef struct {
    double size;
    long double sum, count;
} kernel_mean;

static void add_kernels(const tile *pairs, void *context) {
    kernel_mean *mean = context;
    for (int i = 0; i < pairs->rows.count; i++) {
        double sum = 0;
        for (int j = first_column(pairs, i); j < pairs->columns.count; j++) {
            double x = pairs->products[i * pairs->columns.count + j] / mean->size;
            sum += ((x + 3) * x + 3) * x;
        }
        mean->sum += sum;
        mean->count += pairs->columns.count - first_column(pairs, i);
    }
}

static fg_feature_rows group_of(const fg_feature_rows *set, size_t group, size_t groups) {
    size_t first = group * set->count / groups;
    return (fg_feature_rows){set->size, (group + 1) * set->count / groups - first,
                             .records = (char *)fg_feature_row_at(set, first)};
}

fg_status fg_kernel_distance(const fg_feature_rows *a, const fg_feature_rows *b, double *distance,
                             fg_error *error) {
    size_t groups =
        FG_MIN(FG_CEIL_DIV(FG_MAX(a->count, b->count), FG_SCORE_GROUP), FG_MIN(a->count, b->count) / 2);
    *distance = 0;
    for (size_t group = 0; group < groups; group++) {
        fg_feature_rows x = group_of(a, group, groups), y = group_of(b, group, groups);
        kernel_mean xx = {.size = a->size}, yy = xx, xy = xx;
        FG_TRY(visit_pairs(&x, &x, add_kernels, &xx, error));
        FG_TRY(visit_pairs(&y, &y, add_kernels, &yy, error));
        FG_TRY(visit_pairs(&x, &y, add_kernels, &xy, error));
        *distance += (double)((xx.sum / xx.count + yy.sum / yy.count - 2 * xy.sum / xy.count) / groups);
    }
    return FG_OK;
}

typedef struct {
    double (*nearest)[FG_NEIGHBOUR]; /* each member's smallest squared distances, rising */
    bool *is_inside;                 /* of each query */
} manifold;

static double squared_distance(const tile *pairs, int i, int j) {
    return pairs->rows.squared_norms[i] + pairs->columns.squared_norms[j] -
           2 * pairs->products[i * pairs->columns.count + j];
}

static void note_neighbour(double nearest[FG_NEIGHBOUR], double distance) {
    for (int k = FG_NEIGHBOUR - 1; k >= 0 && distance < nearest[k]; k--)
        nearest[k] = k > 0 ? FG_MAX(distance, nearest[k - 1]) : distance;
}

static void find_neighbours(const tile *pairs, void *context) {
    const manifold *found = context;
    for (int i = 0; i < pairs->rows.count; i++)
        for (int j = first_column(pairs, i); j < pairs->columns.count; j++) {
            double distance = squared_distance(pairs, i, j);
            note_neighbour(found->nearest[pairs->rows.first + (size_t)i], distance);
            note_neighbour(found->nearest[pairs->columns.first + (size_t)j], distance);
        }
}

static void find_inside(const tile *pairs, void *context) {
    const manifold *found = context;
    for (int i = 0; i < pairs->rows.count; i++) {
        bool *is_inside = &found->is_inside[pairs->rows.first + (size_t)i];
        for (int j = 0; j < pairs->columns.count && !*is_inside; j++) {
            double slack = distance_noise * (pairs->rows.squared_norms[i] + pairs->columns.squared_norms[j]);
            double radius = found->nearest[pairs->columns.first + (size_t)j][FG_NEIGHBOUR - 1];
            *is_inside = squared_distance(pairs, i, j) <= radius + slack;
        }
    }
}

fg_status fg_manifold_share(const fg_feature_rows *queries, const fg_feature_rows *members, double *share,
                            fg_error *error) {
    manifold found = {0};
    FG_TRY(FG_ALLOCATE(found.nearest, members->count, "the radii", error));
    for (size_t i = 0; i < members->count; i++)
        for (int k = 0; k < FG_NEIGHBOUR; k++)
            found.nearest[i][k] = INFINITY;
    fg_status status = FG_ALLOCATE(found.is_inside, queries->count, "the radii", error);
    if (status == FG_OK)
        status = visit_pairs(members, members, find_neighbours, &found, error);
    if (status == FG_OK)
        status = visit_pairs(queries, members, find_inside, &found, error);
    size_t inside = 0;
    for (size_t i = 0; status == FG_OK && i < queries->count; i++)
        inside += found.is_inside[i];
    *share = (double)inside / (double)queries->count;
    free(found.nearest);
    free(found.is_inside);
    return status;
}
