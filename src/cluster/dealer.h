/* A job in which every rank writes its own shards. Rank 0 alone knows which are missing: it deals them to the
 * ranks that ask, supplies latents that only it has read, and records what the ranks finish. */
#ifndef FG_CLUSTER_DEALER_H
#define FG_CLUSTER_DEALER_H

#include "output/outputs.h"
#include "runtime/pipeline.h"

enum {
    FG_MAX_HAND = 64,
};

/* The shards that a rank gets at once. */
typedef struct {
    size_t count; /* 0: there are no more */
    uint64_t shards[FG_MAX_HAND];
} fg_hand;

/* What rank 0 does for the others. */
typedef struct {
    void *context;
    void (*deal)(void *context, size_t wanted, fg_hand *hand);
    fg_status (*fill)(void *context, const fg_range *ranges, size_t range_count, fg_rows rows,
                      fg_error *error);
    fg_status (*record)(void *context, const fg_shard_record *record, fg_error *error);
} fg_dealer_services;

/* Every rank keeps one, and all its calls work on rank 0 too. They return FG_STOPPED once any rank has left
 * with a failure. */
typedef struct {
    fg_dealer_services services;
    int row_size;

    uint64_t written, told; /* images of this rank */
    uint64_t delivered;     /* on rank 0: images of all ranks */
    double told_at;
    int ranks_left;
    bool stopping;
    fg_status status; /* of the services */
    fg_error error;
} fg_dealer;

fg_status fg_dealer_ask(fg_dealer *dealer, size_t wanted, fg_hand *hand, fg_error *error);
fg_status fg_dealer_fill(fg_dealer *dealer, const fg_range *ranges, size_t range_count, fg_rows rows,
                         fg_error *error);
void fg_dealer_record(fg_dealer *dealer,
                      const fg_shard_record *record); /* the next call tells of a failure */

/* Tells how many images this rank has written. */
fg_status fg_dealer_tell(fg_dealer *dealer, uint64_t written, fg_error *error);

/* Runs this rank's job, while rank 0 answers the others. */
fg_status fg_dealer_run(fg_dealer *dealer, fg_engine *engine, const fg_workload *job,
                        fg_pipeline_result *result, fg_error *error);

/* Every rank calls it last, with how its part went. Rank 0 goes on answering, and calling the job's `watch`,
 * until all have left. */
fg_status fg_dealer_leave(fg_dealer *dealer, const fg_workload *job, fg_status status, fg_error *error);

#endif
