/* Scores a set of samples against a reference, within one process.
 *
 * A scorer's life is open, add the sources, check, extract each set's features, finish, close. Several
 * processes may each extract a part, and add their feature sets up before one of them finishes. */
#ifndef FG_METRICS_SCORER_H
#define FG_METRICS_SCORER_H

#include "base/json.h"
#include "metrics/extractor.h"
#include "metrics/options.h"

typedef enum {
    FG_METRIC_FID,
    FG_METRIC_SFID,
    FG_METRIC_IS,
    FG_METRIC_KID,
    FG_METRIC_PRECISION,
    FG_METRIC_RECALL,
    FG_METRIC_COUNT,
} fg_metric;

typedef struct {
    const char *name;
    fg_feature_output output; /* that it reads */
    bool needs_rows;          /* else statistics */
    bool needs_reference;
    uint64_t fewest_images;
} fg_metric_kind;

extern const fg_metric_kind fg_metrics[FG_METRIC_COUNT];

typedef enum {
    FG_SAMPLES,
    FG_REFERENCE,
    FG_SIDES,
} fg_side;

typedef struct {
    const char *name;    /* for messages; not owned */
    fg_image_set images; /* whose features are still lacking; there may be none */
    fg_feature_set features;
    bool is_stored; /* its source is a file of statistics or features */
    uint64_t count; /* of the images that are scored; 0: a file of statistics does not tell */
} fg_scored_set;

typedef struct {
    fg_score_options options;
    bool wants[FG_METRIC_COUNT];
    fg_scored_set sets[FG_SIDES];

    char network_path[PATH_MAX];
    fg_bytes network_file;
    fg_feature_interface interface;
    fg_network_identity network;   /* known once it has been read, or from statistics */
    int sizes[FG_FEATURE_OUTPUTS]; /* of its outputs, once it has been read */

    fg_extractor_settings settings; /* for the caller to set before it adds sources */
    fg_extractor extractor;
    fg_atomic_file statistics_file, features_file;
    double scores[FG_METRIC_COUNT];
} fg_scorer;

/* The scorer starts as all zero, and is closed also after a failure. The options' strings must outlive it. */
fg_status fg_scorer_open(fg_scorer *scorer, const fg_score_options *options, bool has_reference,
                         fg_error *error);

/* Finds and maps the network's file, if the options name one. It comes before any source is added. */
fg_status fg_scorer_find_network(fg_scorer *scorer, fg_error *error);

/* Reads a file of statistics or features, or lists images. */
fg_status fg_scorer_add_path(fg_scorer *scorer, fg_side side, const char *path, fg_error *error);

/* Opens the files that the options ask to save, unless one would replace a source or a manifest's shard. */
fg_status fg_scorer_open_files(fg_scorer *scorer, fg_error *error);

/* Reads the network for RGB images of this size, and checks the statistics against it. The caller frees the
 * network, also on failure. */
fg_status fg_scorer_read_network(fg_scorer *scorer, fg_shape image, fg_network *network, fg_error *error);

/* Refuses sets that are too small or lie within each other, or whose statistics do not belong together. */
fg_status fg_scorer_check(fg_scorer *scorer, fg_error *error);

/* Adds the features of part `part` of `parts` of the set's images. */
fg_status fg_scorer_extract(fg_scorer *scorer, fg_side side, int part, int parts, fg_error *error);

void fg_scorer_close(fg_scorer *scorer);

/* scores.c */

/* Computes `scores`, and saves the files. */
fg_status fg_scorer_finish(fg_scorer *scorer, fg_error *error);

/* The scores with their counts, network and convention: as lines, and as members of an object. */
void fg_scorer_print(const fg_scorer *scorer, FILE *stream);
void fg_scorer_write_json(const fg_scorer *scorer, fg_json *json);

#endif
