#include "job/scoring.h"

#include "cluster/cluster.h"
#include "cluster/stalls.h"
#include "job/log.h"
#include "job/signals.h"
#include "metrics/lapack.h"

#include <stdlib.h>

static bool is_root(void) {
    return fg_cluster_rank() == 0;
}

static fg_status find_network(void *scorer, fg_error *error) {
    return fg_scorer_find_network(scorer, error);
}

fg_status fg_scoring_open(fg_scoring *scoring, const fg_score_options *options, bool has_reference,
                          fg_error *error) {
    fg_scorer *scorer = &scoring->scorer;
    FG_TRY(fg_cluster_agree(fg_scorer_open(scorer, options, has_reference, error), error));
    fg_status status = fg_stalls_run("reading the feature network", find_network, scorer, error);
    scoring->has_network = status == FG_OK;
    FG_TRY(fg_cluster_agree(is_root() ? status : FG_OK, error));
    fg_cluster_broadcast(scorer->sets[FG_SAMPLES].features.needs_statistics,
                         FG_FEATURE_OUTPUTS * sizeof(bool));
    return FG_OK;
}

static fg_status report(void *context, uint64_t done, fg_error *error) {
    const fg_scoring *scoring = context;
    fg_stalls_poll();
    scoring->progress(scoring->progress_context, FG_MIN(done * (uint64_t)scoring->parts, scoring->total - 1),
                      scoring->total);
    return fg_signals_check(error);
}

void fg_scoring_set_devices(fg_scoring *scoring, const fg_device_settings *settings,
                            const fg_resources *resources) {
    static const fg_model any_range = {.high = 1};
    scoring->scorer.settings = (fg_extractor_settings){
        .devices = resources->devices,
        .options = fg_device_options_for(settings, resources, &any_range, FG_DTYPE_FLOAT32),
        .while_waiting = fg_stalls_poll,
        .report = report,
        .context = scoring};
    scoring->scorer.settings.options.memory = FG_MEMORY_PINNED;
    bool is_stated = settings->threads > 0 || getenv("OMP_NUM_THREADS");
    scoring->threads = is_stated ? resources->threads : FG_MAX(resources->threads, resources->cores);
    fg_lapack_set_threads(resources->threads);
}

typedef struct {
    fg_set_lister *list;
    void *context;
    fg_side side;
} listing;

static fg_status run_lister(void *context, fg_error *error) {
    const listing *call = context;
    return call->list(call->context, call->side, error);
}

fg_status fg_scoring_list(fg_scoring *scoring, fg_side side, fg_set_lister *list, void *context, int *parts,
                          fg_error *error) {
    fg_scored_set *set = &scoring->scorer.sets[side];
    fg_status status =
        fg_stalls_run("listing the images", run_lister, &(listing){list, context, side}, error);
    FG_TRY(fg_cluster_agree(is_root() ? status : FG_OK, error));
    uint64_t own[] = {set->images.count, fg_image_set_checksum(&set->images),
                      scoring->scorer.network_file.size};
    uint64_t roots[FG_LENGTH(own)];
    memcpy(roots, own, sizeof own);
    fg_cluster_broadcast(roots, sizeof roots);
    bool all_see =
        fg_cluster_min(status == FG_OK && scoring->has_network && memcmp(own, roots, sizeof own) == 0);
    *parts = all_see && set->images.count > 0 ? fg_cluster_size() : 1;
    if (!all_see && set->images.count > 0)
        fg_log_note("some ranks do not see the images or the feature network, so rank 0 reads all of %s",
                    set->name);
    return FG_OK;
}

typedef struct {
    fg_scorer *scorer;
    const char *path;
} source;

static fg_status list_path(void *context, fg_side side, fg_error *error) {
    const source *named = context;
    return fg_scorer_add_path(named->scorer, side, named->path, error);
}

fg_status fg_scoring_add_path(fg_scoring *scoring, fg_side side, const char *path, int *parts,
                              fg_error *error) {
    return fg_scoring_list(scoring, side, list_path, &(source){&scoring->scorer, path}, parts, error);
}

fg_status fg_scoring_check(fg_scoring *scoring, fg_error *error) {
    fg_status status = is_root() ? fg_scorer_check(&scoring->scorer, error) : FG_OK;
    if (is_root() && status == FG_OK)
        status = fg_scorer_open_files(&scoring->scorer, error);
    return fg_cluster_agree(status, error);
}

fg_status fg_scoring_extract(fg_scoring *scoring, fg_side side, int parts, fg_error *error) {
    fg_scorer *scorer = &scoring->scorer;
    scoring->total = scorer->sets[side].images.count;
    scoring->parts = parts;
    bool takes_part = fg_cluster_rank() < parts && scoring->total > 0;
    fg_status status = takes_part ? fg_scorer_extract(scorer, side, fg_cluster_rank(), parts, error) : FG_OK;
    status = fg_cluster_agree(status, error);
    if (takes_part)
        scoring->progress(scoring->progress_context, scoring->total, scoring->total);
    FG_TRY(status);
    bool agrees = parts == 1 || fg_cluster_min(scorer->network.crc32) == scorer->network.crc32;
    return fg_cluster_agree(
        agrees ? FG_OK : FG_FAIL(error, FG_BAD_INPUT, "%s: differs between the ranks", scorer->network_path),
        error);
}

void fg_scoring_reduce(fg_scoring *scoring, fg_side side) {
    fg_feature_set *set = &scoring->scorer.sets[side].features;
    for (int i = 0; i < FG_FEATURE_OUTPUTS && fg_cluster_size() > 1; i++) {
        fg_moments *moments = &set->moments[i];
        if (moments->sums) {
            double count = (double)moments->count;
            fg_moments_flush(moments);
            fg_cluster_sum(&count, 1);
            fg_cluster_sum(moments->sums, (int)fg_statistics_length(moments->size));
            moments->count = (uint64_t)count;
        }
        fg_feature_rows *rows = &set->rows[i];
        if (set->takes_rows[i]) {
            int total = 0;
            char *all =
                fg_cluster_collect(rows->records, (int)rows->count, fg_feature_row_bytes(rows->size), &total);
            free(rows->records);
            *rows = (fg_feature_rows){rows->size, all ? (size_t)total : 0, all ? (size_t)total : 0, all};
        }
    }
}

static fg_status compute_scores(void *scorer, fg_error *error) {
    return fg_scorer_finish(scorer, error);
}

/* The other ranks only wait, so rank 0 takes all the cores that it may run on. */
fg_status fg_scoring_finish(fg_scoring *scoring, fg_error *error) {
    fg_extractor_close(&scoring->scorer.extractor);
    if (!is_root())
        return fg_cluster_agree(FG_OK, error);
    fg_lapack_set_threads(scoring->threads);
    return fg_cluster_agree(fg_stalls_run("computing the scores", compute_scores, &scoring->scorer, error),
                            error);
}
