/* A row of values for each image, for the scores that need more than sums. */
#ifndef FG_METRICS_ROWS_H
#define FG_METRICS_ROWS_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t position; /* of its image in the set */
    float values[];
} fg_feature_row;

/* Set `size`, and leave the rest zero. Rows may be added in any order. */
typedef struct {
    int size;
    size_t count, capacity;
    char *records; /* from malloc */
} fg_feature_rows;

static inline size_t fg_feature_row_bytes(int size) {
    return sizeof(fg_feature_row) + (size_t)(size + size % 2) * sizeof(float);
}

static inline fg_feature_row *fg_feature_row_at(const fg_feature_rows *rows, size_t index) {
    return (fg_feature_row *)(rows->records + index * fg_feature_row_bytes(rows->size));
}

fg_status fg_feature_rows_add(fg_feature_rows *rows, uint64_t position, const float *values, fg_error *error);

void fg_feature_rows_sort_by_position(fg_feature_rows *rows);

/* Into a random order that follows from the values alone, never from the order in which they came. */
void fg_feature_rows_shuffle(fg_feature_rows *rows);

/* The scores below take shuffled rows. Those that compare two sets never hold all their pairs. */

enum {
    FG_SCORE_GROUP = 5000, /* images that IS and KID take together, as ADM's IS does */
    FG_NEIGHBOUR = 3,      /* whose distance is an image's radius */
};

/* inception_score.c (Salimans et al. 2016). */
fg_status fg_inception_score(const fg_feature_rows *logits, double *score, fg_error *error);

/* pairs.c: KID (Binkowski et al. 2018), of two rows or more in each set. */
fg_status fg_kernel_distance(const fg_feature_rows *a, const fg_feature_rows *b, double *distance,
                             fg_error *error);

/* pairs.c: the share of the queries that lie within the radius of some member (Kynkaanniemi et al. 2019). It
 * is precision if the queries are the samples, and recall if the members are. */
fg_status fg_manifold_share(const fg_feature_rows *queries, const fg_feature_rows *members, double *share,
                            fg_error *error);

#endif
