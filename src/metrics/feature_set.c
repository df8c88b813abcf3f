#include "metrics/feature_set.h"

#include <stdlib.h>

static bool lacks_statistics(const fg_feature_set *set, fg_feature_output output) {
    return set->needs_statistics[output] && !set->statistics[output].mean;
}

static bool lacks_rows(const fg_feature_set *set, fg_feature_output output) {
    return set->needs_rows[output] && (set->takes_rows[output] || set->rows[output].count == 0);
}

fg_status fg_feature_set_start(fg_feature_set *set, const int sizes[FG_FEATURE_OUTPUTS], fg_error *error) {
    for (fg_feature_output i = 0; i < FG_FEATURE_OUTPUTS; i++) {
        set->sizes[i] = sizes[i];
        set->takes_rows[i] = lacks_rows(set, i);
        if (set->takes_rows[i])
            set->rows[i].size = sizes[i];
        if (lacks_statistics(set, i) && !set->moments[i].sums)
            FG_TRY(fg_moments_start(&set->moments[i], sizes[i], error));
    }
    return FG_OK;
}

fg_status fg_feature_set_add(fg_feature_set *set, uint64_t position, const float *outputs, fg_error *error) {
    for (int i = 0; i < FG_FEATURE_OUTPUTS; outputs += set->sizes[i++]) {
        if (set->moments[i].sums)
            fg_moments_add(&set->moments[i], outputs);
        if (set->takes_rows[i])
            FG_TRY(fg_feature_rows_add(&set->rows[i], position, outputs, error));
    }
    return FG_OK;
}

void fg_feature_set_free(fg_feature_set *set) {
    for (int i = 0; i < FG_FEATURE_OUTPUTS; i++) {
        free(set->statistics[i].mean);
        fg_moments_free(&set->moments[i]);
        free(set->rows[i].records);
    }
    *set = (fg_feature_set){0};
}
