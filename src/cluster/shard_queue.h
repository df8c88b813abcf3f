/* A job in which every rank writes its own shards. Rank 0 alone knows which are missing: it gives them to the
 * ranks that ask, supplies rows that only it has read, and records what the ranks finish. */
#ifndef FG_CLUSTER_SHARD_QUEUE_H
#define FG_CLUSTER_SHARD_QUEUE_H

#include "output/outputs.h"
#include "runtime/pipeline.h"

enum {
    FG_MAX_LISTED_SHARDS = 64,
};

/* The shards that a rank gets at once. */
typedef struct {
    size_t count; /* 0: there are no more */
    uint64_t shards[FG_MAX_LISTED_SHARDS];
} fg_shard_list;

/* What rank 0 does for all ranks. */
typedef struct {
    void *context;
    void (*take)(void *context, size_t wanted, fg_shard_list *list);
    fg_status (*fill)(void *context, const fg_range *ranges, size_t range_count, fg_rows rows,
                      fg_error *error);
    fg_status (*record)(void *context, const fg_shard_record *record, fg_error *error);
} fg_shard_services;

/* Every rank keeps a queue. Its calls return FG_STOPPED once any rank has left with a failure. */
typedef struct {
    fg_shard_services services;
    int row_size;

    fg_work_done done, reported; /* by this rank */
    fg_work_done of_all;         /* on rank 0: by all ranks */
    double reported_at;
    int ranks_left;
    bool stopping;
    fg_status status; /* of the services */
    fg_error error;
} fg_shard_queue;

fg_status fg_shard_queue_take(fg_shard_queue *queue, size_t wanted, fg_shard_list *list, fg_error *error);

/* On a rank other than 0. Fills all three arrays. */
fg_status fg_shard_queue_fill(fg_shard_queue *queue, const fg_range *ranges, size_t range_count, fg_rows rows,
                              fg_error *error);

/* If rank 0 fails to record the shard, the queue's next call returns that failure. */
void fg_shard_queue_record(fg_shard_queue *queue, const fg_shard_record *record);

/* Tells how far this rank is. */
fg_status fg_shard_queue_report(fg_shard_queue *queue, fg_work_done done, fg_error *error);

/* Runs this rank's pipeline, while rank 0 answers the others. */
fg_status fg_shard_queue_run(fg_shard_queue *queue, fg_engine *engine, const fg_workload *work,
                             fg_pipeline_result *result, fg_error *error);

/* Every rank calls it last, with how its part went. Rank 0 goes on answering, and calling the workload's
 * `report`, until all have left. */
fg_status fg_shard_queue_leave(fg_shard_queue *queue, const fg_workload *work, fg_status status,
                               fg_error *error);

#endif
