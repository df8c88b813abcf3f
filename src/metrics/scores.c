/* From a scorer's features to its scores, its files and its report. */
#include "base/text.h"
#include "metrics/scorer.h"

#include <inttypes.h>

static fg_status save_files(fg_scorer *scorer, fg_error *error) {
    fg_feature_set *samples = &scorer->sets[FG_SAMPLES].features;
    fg_atomic_file *files[2];
    size_t count = 0;
    if (scorer->statistics_file.open) {
        files[count++] = &scorer->statistics_file;
        FG_TRY(fg_write_statistics(samples, &scorer->network, &scorer->statistics_file, error));
    }
    if (scorer->features_file.open) {
        files[count++] = &scorer->features_file;
        fg_feature_rows_sort_by_position(&samples->rows[FG_OUTPUT_FEATURES]);
        FG_TRY(fg_write_feature_rows(&samples->rows[FG_OUTPUT_FEATURES], &scorer->features_file, error));
    }
    return count ? fg_atomic_files_commit(files, count, error) : FG_OK;
}

static fg_status compute(fg_scorer *scorer, fg_metric metric, fg_error *error) {
    const fg_feature_set *samples = &scorer->sets[FG_SAMPLES].features,
                         *reference = &scorer->sets[FG_REFERENCE].features;
    fg_feature_output output = fg_metrics[metric].output;
    double *score = &scorer->scores[metric];
    switch (metric) {
    case FG_METRIC_FID:
    case FG_METRIC_SFID:
        return fg_frechet_distance(&samples->statistics[output], &reference->statistics[output], score,
                                   error);
    case FG_METRIC_IS:
        return fg_inception_score(&samples->rows[output], score, error);
    case FG_METRIC_KID:
        return fg_kernel_distance(&samples->rows[output], &reference->rows[output], score, error);
    case FG_METRIC_PRECISION:
        return fg_manifold_share(&samples->rows[output], &reference->rows[output], score, error);
    case FG_METRIC_RECALL:
        return fg_manifold_share(&reference->rows[output], &samples->rows[output], score, error);
    case FG_METRIC_COUNT:
        break;
    }
    return FG_FAIL(error, FG_FAILURE, "a fault in facegen: metric %d", (int)metric);
}

static fg_status finish_features(fg_scored_set *set, fg_error *error) {
    fg_feature_set *features = &set->features;
    uint64_t count = set->is_stored ? set->images.count : set->count;
    for (int i = 0; i < FG_FEATURE_OUTPUTS; i++) {
        if ((features->moments[i].sums && features->moments[i].count != count) ||
            (features->takes_rows[i] && features->rows[i].count != count))
            return FG_FAIL(error, FG_FAILURE,
                           "a fault in facegen: the features of %s are not those of %" PRIu64 " images",
                           set->name, count);
        if (features->moments[i].sums)
            features->statistics[i] = fg_moments_finish(&features->moments[i]);
    }
    return FG_OK;
}

fg_status fg_scorer_finish(fg_scorer *scorer, fg_error *error) {
    FG_TRY(fg_scorer_check(scorer, error));
    for (fg_scored_set *set = scorer->sets; set < scorer->sets + FG_SIDES; set++)
        FG_TRY(finish_features(set, error));
    FG_TRY(save_files(scorer, error));
    for (fg_scored_set *set = scorer->sets; set < scorer->sets + FG_SIDES; set++)
        for (int i = 0; i < FG_FEATURE_OUTPUTS; i++)
            fg_feature_rows_shuffle(&set->features.rows[i]);
    for (fg_metric metric = 0; metric < FG_METRIC_COUNT; metric++)
        if (scorer->wants[metric])
            FG_TRY(compute(scorer, metric, error));
    return FG_OK;
}

static const char *const side_names[] = {"samples", "reference"};

void fg_scorer_print(const fg_scorer *scorer, FILE *stream) {
    for (fg_metric metric = 0; metric < FG_METRIC_COUNT; metric++)
        if (scorer->wants[metric])
            fprintf(stream, "%-10s %.9g\n", fg_metrics[metric].name, scorer->scores[metric]);
    for (fg_side side = 0; side < FG_SIDES; side++) {
        const fg_scored_set *set = &scorer->sets[side];
        if (!set->name)
            continue;
        fprintf(stream, "%-10s %s: ", side_names[side], fg_printable(set->name).text);
        if (set->count)
            fprintf(stream, "%" PRIu64 " images", set->count);
        else
            fputs("statistics of an unknown count", stream);
        if (set->is_stored && set->images.count)
            fprintf(stream, ", and %" PRIu64 " images", set->images.count);
        fputs(set->is_stored && !set->features.network.is_known ? "; it does not record its network\n" : "\n",
              stream);
    }
    const fg_network_identity *network = &scorer->network;
    if (!network->is_known)
        return;
    fprintf(stream, "%-10s %s%scrc32 %08" PRIx32 "\n", "network",
            scorer->sizes[FG_OUTPUT_FEATURES] ? fg_printable(scorer->network_path).text : "",
            scorer->sizes[FG_OUTPUT_FEATURES] ? ", " : "", network->crc32);
    fprintf(stream, "%-10s %s\n", "convention",
            *network->convention ? fg_printable(network->convention).text : "none is named");
}

static void write_count(fg_json *json, const char *key, uint64_t count) {
    if (count)
        fg_json_integer(json, key, count);
    else
        fg_json_string(json, key, NULL);
}

void fg_scorer_write_json(const fg_scorer *scorer, fg_json *json) {
    char text[32];
    for (fg_metric metric = 0; metric < FG_METRIC_COUNT; metric++) {
        snprintf(text, sizeof text, "%.16e", scorer->scores[metric]);
        if (scorer->wants[metric])
            fg_json_verbatim(json, fg_metrics[metric].name, text);
    }
    write_count(json, "count", scorer->sets[FG_SAMPLES].count);
    write_count(json, "reference_count", scorer->sets[FG_REFERENCE].count);
    const fg_network_identity *network = &scorer->network;
    snprintf(text, sizeof text, "%08" PRIx32, network->crc32);
    fg_json_string(json, "network", scorer->sizes[FG_OUTPUT_FEATURES] ? scorer->network_path : NULL);
    fg_json_string(json, "network_crc32", network->is_known ? text : NULL);
    fg_json_string(json, "convention", *network->convention ? network->convention : NULL);
}
