/* A group's score is exp(H(mean p) - mean H(p)), where p is the softmax of an image's logits and H the
 * entropy. The result is the mean over the groups. */
#include "base/allocate.h"
#include "metrics/rows.h"
#include "shared/portable.h"

#include <math.h>
#include <string.h>

/* Adds the image's probabilities to `sums`, and returns their entropy. */
static double add_softmax(const float *logits, int classes, double *sums) {
    double largest = logits[0], total = 0, entropy = 0;
    for (int i = 0; i < classes; i++)
        largest = fmax(largest, logits[i]);
    for (int i = 0; i < classes; i++)
        total += exp(logits[i] - largest);
    double log_total = largest + log(total);
    for (int i = 0; i < classes; i++) {
        double log_p = logits[i] - log_total, p = exp(log_p);
        sums[i] += p;
        entropy -= p * log_p;
    }
    return entropy;
}

fg_status fg_inception_score(const fg_feature_rows *logits, double *score, fg_error *error) {
    double *sums;
    FG_TRY(FG_ALLOCATE(sums, logits->size, "the classes", error));
    size_t groups = FG_CEIL_DIV(logits->count, FG_SCORE_GROUP);
    *score = 0;
    for (size_t group = 0; group < groups; group++) {
        size_t first = group * logits->count / groups, end = (group + 1) * logits->count / groups;
        double count = (double)(end - first), divergence = 0;
        memset(sums, 0, (size_t)logits->size * sizeof *sums);
        for (size_t i = first; i < end; i++)
            divergence -= add_softmax(fg_feature_row_at(logits, i)->values, logits->size, sums) / count;
        for (int i = 0; i < logits->size; i++)
            divergence -= sums[i] > 0 ? sums[i] / count * log(sums[i] / count) : 0;
        *score += exp(divergence) / (double)groups;
    }
    free(sums);
    return FG_OK;
}
