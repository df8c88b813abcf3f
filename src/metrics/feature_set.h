/* What is known of one set's features: sums and rows that a network gives, or what a file stores. */
#ifndef FG_METRICS_FEATURE_SET_H
#define FG_METRICS_FEATURE_SET_H

#include "base/atomic_file.h"
#include "import/onnx/feature_network.h"
#include "metrics/rows.h"
#include "metrics/statistics.h"

/* Names a network in the statistics that it made. */
typedef struct {
    bool is_known;
    uint32_t crc32;
    char convention[FG_CONVENTION_BYTES];
} fg_network_identity;

/* Each array has an entry for each output of the network. All zero is empty. */
typedef struct {
    bool needs_statistics[FG_FEATURE_OUTPUTS], needs_rows[FG_FEATURE_OUTPUTS];

    fg_statistics statistics[FG_FEATURE_OUTPUTS]; /* from a file, or from finished moments */
    fg_moments moments[FG_FEATURE_OUTPUTS];
    fg_feature_rows rows[FG_FEATURE_OUTPUTS];
    bool takes_rows[FG_FEATURE_OUTPUTS]; /* from the network, since no file gave them */
    int sizes[FG_FEATURE_OUTPUTS];       /* of the network's outputs; 0 before fg_feature_set_start */
    fg_network_identity network;         /* that a file records */
} fg_feature_set;

/* Makes room for what is needed and not in a file. A second call keeps what was added. */
fg_status fg_feature_set_start(fg_feature_set *set, const int sizes[FG_FEATURE_OUTPUTS], fg_error *error);

/* `outputs` is the network's result for one image. One thread at a time may add. */
fg_status fg_feature_set_add(fg_feature_set *set, uint64_t position, const float *outputs, fg_error *error);

void fg_feature_set_free(fg_feature_set *set);

/* feature_files.c */

/* Reads what is needed from an npz of statistics, or from an npy with a row of features for each image.
 * `*is_such` tells whether the path is one of those. */
fg_status fg_feature_set_read(fg_feature_set *set, const char *path, bool *is_such, fg_error *error);

fg_status fg_write_statistics(const fg_feature_set *set, const fg_network_identity *network,
                              const fg_atomic_file *file, fg_error *error);

/* An npy, in the rows' order. */
fg_status fg_write_feature_rows(const fg_feature_rows *rows, const fg_atomic_file *file, fg_error *error);

#endif
