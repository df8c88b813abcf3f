/* A job in which the ranks write: each runs a pipeline of its own over the shards that rank 0 gives it. */
#include "base/allocate.h"
#include "cluster/cluster.h"
#include "cluster/shard_queue.h"
#include "cluster/stalls.h"
#include "job/stages.h"
#include "output/shared_folders.h"

#include <stdlib.h>

/* Shards that came together, kept until the writer is past them. */
typedef struct assignment {
    fg_shard_list list;
    fg_shard_plan plan;
    fg_range positions; /* in this rank's pipeline */
    struct assignment *_Atomic next;
} assignment;

typedef struct finished_shard {
    fg_shard_record record;
    struct finished_shard *next;
} finished_shard;

typedef struct {
    fg_job *job;
    fg_shard_queue queue;
    size_t taken; /* on rank 0: shards of the plan */
    fg_writer *writer;
    uint32_t token;              /* rank 0's */
    assignment *oldest, *newest; /* the writer's thread frees the first, the main thread adds to the last */
    finished_shard *_Atomic finished; /* from the writer's thread to the main one, which alone may use MPI */
} writing_rank;

static void take_shards(void *context, size_t wanted, fg_shard_list *list) {
    writing_rank *rank = context;
    const fg_shard_plan *plan = &rank->job->plan;
    /* Lists shrink towards the end, so that the ranks finish together. */
    size_t fair = FG_CEIL_DIV(plan->shard_count - rank->taken, (size_t)fg_cluster_size());
    for (list->count = 0; list->count < FG_MIN(wanted, fair); list->count++)
        list->shards[list->count] = plan->shards[rank->taken++];
}

static fg_status fill_from_files(void *context, const fg_range *ranges, size_t range_count, fg_rows rows,
                                 fg_error *error) {
    return fg_inputs_fill_rows(((writing_rank *)context)->job, ranges, range_count, rows, error);
}

static fg_status record_shard(void *context, const fg_shard_record *record, fg_error *error) {
    return fg_outputs_record(((writing_rank *)context)->job->outputs.files, record, error);
}

/* Enough shards to write side by side, and to fill a batch. */
static size_t wanted_shards(const fg_job *job) {
    const fg_shard_plan *plan = &job->plan;
    size_t for_batch = FG_CEIL_DIV(fg_engine_queue(job->engine, 0)->capacity.batch, plan->shard_size);
    return FG_MIN((size_t)FG_MAX_LISTED_SHARDS, FG_MAX(for_batch, plan->open_shards));
}

static fg_status add_assignment(void *context, uint64_t *count, fg_error *error) {
    writing_rank *rank = context;
    assignment *added;
    FG_TRY(FG_ALLOCATE(added, 1, "a list of shards", error));
    fg_status status = fg_shard_queue_take(&rank->queue, wanted_shards(rank->job), &added->list, error);
    added->plan = fg_shard_plan_for(rank->job->plan, added->list.shards, added->list.count);
    *count = added->list.count > 0 ? fg_shard_plan_steps(&added->plan) : 0;
    added->positions = (fg_range){rank->newest->positions.first + rank->newest->positions.count, *count};
    rank->newest->next = added;
    rank->newest = added;
    return status;
}

static fg_status fill_slot(void *context, fg_slot *slot, fg_error *error) {
    writing_rank *rank = context;
    fg_job *job = rank->job;
    fg_batch *batch = &slot->batch;
    uint64_t offset = slot->position - rank->newest->positions.first;
    size_t range_count = 0;
    FG_TRY(fg_job_find_ranges(job, &rank->newest->plan, offset, batch->count, &range_count, error));
    batch->seeding = job->inputs.options.seeding;
    if (job->inputs.latents)
        return fg_inputs_fill_slot(job, job->ranges, range_count, slot, error);
    FG_TRY(fg_shard_queue_fill(&rank->queue, job->ranges, range_count, slot->rows, error));
    batch->latents = slot->rows.latents;
    batch->labels = job->model.class_count > 0 ? slot->rows.labels : NULL;
    batch->indices = slot->rows.indices;
    batch->first = batch->indices[0];
    return FG_OK;
}

static void drop_oldest(writing_rank *rank) {
    assignment *next = rank->oldest->next;
    free(rank->oldest);
    rank->oldest = next;
}

static fg_status write_slot(void *context, const fg_slot *slot, bool deferred_release, fg_error *error) {
    writing_rank *rank = context;
    while (slot->position - rank->oldest->positions.first >= rank->oldest->positions.count)
        drop_oldest(rank);
    fg_chunk chunk = fg_job_chunk(slot, slot->position - rank->oldest->positions.first, deferred_release);
    return fg_writer_write(rank->writer, &rank->oldest->plan, &chunk, error);
}

static fg_status note_finished(void *context, const fg_shard_record *record, fg_error *error) {
    writing_rank *rank = context;
    finished_shard *shard;
    FG_TRY(FG_ALLOCATE(shard, 1, "a shard's record", error));
    *shard = (finished_shard){*record, rank->finished};
    while (!atomic_compare_exchange_weak(&rank->finished, &shard->next, shard)) {
    }
    return FG_OK;
}

/* Finished shards are recorded even when the job is stopping. */
static void report_finished(writing_rank *rank) {
    for (finished_shard *shard = atomic_exchange(&rank->finished, NULL); shard;) {
        finished_shard *next = shard->next;
        fg_shard_queue_record(&rank->queue, &shard->record);
        free(shard);
        shard = next;
    }
}

static fg_status report(void *context, fg_work_done done, fg_error *error) {
    writing_rank *rank = context;
    report_finished(rank);
    FG_TRY(fg_shard_queue_report(&rank->queue, done, error));
    return fg_job_report(rank->job, rank->queue.of_all, error);
}

/* Rank 0 marks its folders, and the others look for the marks. */
static fg_status visit_folders(void *context, fg_error *error) {
    const writing_rank *rank = context;
    const fg_output_config *config = fg_writer_config(rank->writer);
    return fg_cluster_rank() == 0 ? fg_shared_folders_mark(config, rank->token, error)
                                  : fg_shared_folders_check(config, rank->token, error);
}

static fg_status open_writer(writing_rank *rank, fg_error *error) {
    static const char activity[] = "opening the files";
    bool is_root = fg_cluster_rank() == 0;
    rank->token = fg_process_token();
    fg_cluster_broadcast(&rank->token, sizeof rank->token);
    fg_status status = FG_ALLOCATE(rank->oldest, 1, "a list of shards", error); /* an empty one to add to */
    rank->newest = rank->oldest;
    if (status == FG_OK)
        status = fg_writer_open(&rank->job->outputs.options, note_finished, rank, &rank->writer, error);
    if (status == FG_OK && is_root)
        status = fg_stalls_run(activity, visit_folders, rank, error);
    status = fg_cluster_agree(status, error);
    if (status == FG_OK)
        status =
            fg_cluster_agree(is_root ? FG_OK : fg_stalls_run(activity, visit_folders, rank, error), error);
    if (is_root && rank->writer)
        fg_shared_folders_unmark(fg_writer_config(rank->writer), rank->token);
    return status;
}

static fg_status finish_shards(void *writer, fg_error *error) {
    return fg_writer_finish(writer, error);
}

/* Shards that are written are committed even when the job is stopping. */
static fg_status write_shards(writing_rank *rank, const fg_workload *work, fg_error *error) {
    fg_status status = fg_shard_queue_run(&rank->queue, rank->job->engine, work, &rank->job->result, error);
    fg_error later;
    fg_status finished =
        fg_stalls_run("finishing the files", finish_shards, rank->writer, status == FG_OK ? error : &later);
    return status == FG_OK ? finished : status;
}

fg_status fg_job_write_on_ranks(fg_job *job, fg_error *error) {
    writing_rank rank = {.job = job};
    rank.queue = (fg_shard_queue){.services = {&rank, take_shards, fill_from_files, record_shard},
                                  .row_size = job->model.row_size};
    fg_workload work = {.context = &rank,
                        .more = add_assignment,
                        .fill = fill_slot,
                        .deliver = write_slot,
                        .report = report,
                        .trace = job->trace};
    fg_status status = open_writer(&rank, error);
    bool opened = status == FG_OK;
    if (opened)
        status = write_shards(&rank, &work, error);
    fg_writer_close(rank.writer);
    report_finished(&rank);
    while (rank.oldest)
        drop_oldest(&rank);
    return opened ? fg_shard_queue_leave(&rank.queue, &work, status, error) : status;
}
