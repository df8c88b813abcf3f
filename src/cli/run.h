/* One job, as `generate` and the course's form run it on every rank. */
#ifndef FG_CLI_RUN_H
#define FG_CLI_RUN_H

#include "cli/messages.h"
#include "cli/setup.h"
#include "cluster/gather.h"
#include "input/latents.h"
#include "output/outputs.h"

/* What rank 0 learns from the files and tells the others. */
typedef struct {
    fg_model model; /* `parameters` is each rank's own */
    fg_plan plan;   /* only rank 0 has `shards` */
    uint64_t steps; /* images to make */
} fg_facts;

typedef struct {
    const fg_options *options;
    bool for_course, holds_back;
    fg_latent_options latent_options;
    fg_output_options output_options;
    fg_dtype dtype; /* in which images leave the devices */
    fg_facts facts;

    fg_share share;
    fg_trace *trace;
    fg_engine *engine;
    fg_gather *gather;

    /* Rank 0's; with --write ranks, every rank also has seeded latents. */
    char model_path[PATH_MAX];
    fg_latents *latents;
    fg_outputs *outputs;
    fg_atomic_file trace_file;

    fg_range *ranges; /* scratch: where a chunk's images lie */
    size_t range_room;
    fg_progress progress;
    fg_job_result result;
    double started_at, loading_at, computing_at, finished_at;
} fg_run;

/* run.c. The course's form differs in its formats, its timer and in holding back the writer. */
fg_status fg_run_job(const fg_options *options, bool for_course, fg_error *error);

/* run_files.c */
fg_status fg_run_check_names(fg_run *run, fg_error *error);
fg_status fg_run_open_files(fg_run *run, fg_error *error);  /* on rank 0 */
fg_status fg_run_apply_facts(fg_run *run, fg_error *error); /* on the other ranks */

/* run_chunks.c */

/* Fetches the latents and labels of these positions. Either array may be NULL. */
typedef fg_status fg_range_filler(void *context, const fg_range *ranges, size_t range_count, float *latents,
                                  int32_t *labels, fg_error *error);
fg_range_filler fg_run_fill_ranges; /* from the latents of the run that is its context */

/* Completes the slot's batch for the plan's steps from `step` on. */
fg_status fg_run_fill_slot(fg_run *run, const fg_plan *plan, uint64_t step, fg_slot *slot,
                           fg_range_filler *fill, void *context, fg_error *error);

/* Shows progress, and stops an unfinished job after a signal. The context is the run. */
fg_status fg_run_watch(void *context, uint64_t delivered, fg_error *error);

/* Every rank calls these. */
fg_status fg_run_gathered(fg_run *run, fg_error *error);
fg_status fg_run_dealt(fg_run *run, fg_error *error); /* run_dealt.c */
void fg_run_show_placement(const fg_run *run);        /* summary.c */
void fg_run_summarize(const fg_run *run, fg_status status);
fg_status fg_run_write_trace(fg_run *run, fg_error *error); /* timeline.c */

#endif
