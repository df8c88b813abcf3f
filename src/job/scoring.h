/* A scorer on all ranks. Each extracts the features of a part of the images, and rank 0 computes the scores
 * from their sum. Every rank calls each of these, and all get the same status. */
#ifndef FG_JOB_SCORING_H
#define FG_JOB_SCORING_H

#include "job/devices.h"
#include "metrics/scorer.h"

typedef struct {
    fg_scorer scorer;
    int threads;
    bool has_network; /* this rank sees the network's file */

    /* Told on rank 0 how many of a set's images are done, and at the end that all are. */
    void (*progress)(void *context, uint64_t done, uint64_t total);
    void *progress_context;
    uint64_t total;
    int parts;
} fg_scoring;

/* The struct starts as all zero. Close its scorer afterwards, also on failure. */
fg_status fg_scoring_open(fg_scoring *scoring, const fg_score_options *options, bool has_reference,
                          fg_error *error);

/* Before any source is added. The resources must outlive the scoring. */
void fg_scoring_set_devices(fg_scoring *scoring, const fg_device_settings *settings,
                            const fg_resources *resources);

/* Calls `list` on every rank, to give a set its source. Where some rank cannot see the same files as rank 0,
 * rank 0 reads them all. `*parts` gets the number of ranks that share the work. */
typedef fg_status fg_set_lister(void *context, fg_side side, fg_error *error);
fg_status fg_scoring_list(fg_scoring *scoring, fg_side side, fg_set_lister *list, void *context, int *parts,
                          fg_error *error);

/* The same for a path. */
fg_status fg_scoring_add_path(fg_scoring *scoring, fg_side side, const char *path, int *parts,
                              fg_error *error);

/* Checks the sets, and opens the files to be saved. */
fg_status fg_scoring_check(fg_scoring *scoring, fg_error *error);

fg_status fg_scoring_extract(fg_scoring *scoring, fg_side side, int parts, fg_error *error);

/* Adds up on rank 0 what every rank holds of a set. */
void fg_scoring_reduce(fg_scoring *scoring, fg_side side);

/* Rank 0 computes the scores and saves the files. */
fg_status fg_scoring_finish(fg_scoring *scoring, fg_error *error);

#endif
