/* --write ranks: each rank runs a pipeline of its own over the hands of shards that rank 0 deals it. */
#include "cluster/cluster.h"
#include "cluster/dealer.h"
#include "job/stages.h"

#include <stdlib.h>

/* A hand, from when it is dealt until the writer is past it. */
typedef struct held_hand {
    fg_hand hand;
    fg_plan plan;
    fg_range positions; /* in this rank's job */
    struct held_hand *_Atomic next;
} held_hand;

typedef struct finished_shard {
    fg_shard_record record;
    struct finished_shard *next;
} finished_shard;

typedef struct {
    fg_job *run;
    fg_dealer dealer;
    size_t dealt; /* on rank 0: shards of the plan */
    fg_writer *writer;
    held_hand *oldest, *newest; /* the writer's thread frees the first, the main thread adds to the last */
    finished_shard *_Atomic finished; /* from the writer's thread to the main one, which alone may use MPI */
} dealt_run;

static void deal(void *context, size_t wanted, fg_hand *hand) {
    dealt_run *job = context;
    const fg_plan *plan = &job->run->plan;
    /* Hands shrink towards the end, so that the ranks finish together. */
    size_t fair = FG_CEIL_DIV(plan->shard_count - job->dealt, (size_t)fg_cluster_size());
    for (hand->count = 0; hand->count < FG_MIN(wanted, fair); hand->count++)
        hand->shards[hand->count] = plan->shards[job->dealt++];
}

static fg_status fill_from_files(void *context, const fg_range *ranges, size_t range_count, fg_rows rows,
                                 fg_error *error) {
    return fg_inputs_fill_rows(((dealt_run *)context)->run, ranges, range_count, rows, error);
}

static fg_status record_shard(void *context, const fg_shard_record *record, fg_error *error) {
    return fg_outputs_record(((dealt_run *)context)->run->outputs.files, record, error);
}

/* Enough shards to write side by side, and to fill a batch. */
static size_t wanted_shards(const fg_job *run) {
    const fg_plan *plan = &run->plan;
    size_t for_batch = FG_CEIL_DIV(fg_engine_station(run->engine, 0)->capacity.batch, plan->shard_size);
    return FG_MIN((size_t)FG_MAX_HAND, FG_MAX(for_batch, plan->open_shards));
}

static fg_status take_hand(void *context, uint64_t *count, fg_error *error) {
    dealt_run *job = context;
    held_hand *held = calloc(1, sizeof *held);
    if (!held)
        return FG_FAIL(error, FG_FAILURE, "out of memory for a list of shards");
    fg_status status = fg_dealer_ask(&job->dealer, wanted_shards(job->run), &held->hand, error);
    held->plan = fg_plan_for(job->run->plan, held->hand.shards, held->hand.count);
    *count = held->hand.count > 0 ? fg_plan_steps(&held->plan) : 0;
    held->positions = (fg_range){job->newest->positions.first + job->newest->positions.count, *count};
    job->newest->next = held;
    job->newest = held;
    return status;
}

static fg_status fill_slot(void *context, fg_slot *slot, fg_error *error) {
    dealt_run *job = context;
    fg_job *run = job->run;
    fg_batch *batch = &slot->batch;
    uint64_t offset = slot->position - job->newest->positions.first;
    size_t range_count = 0;
    FG_TRY(fg_job_find_ranges(run, &job->newest->plan, offset, batch->count, &range_count, error));
    batch->seeding = run->inputs.options.seeding;
    if (run->inputs.latents)
        return fg_inputs_fill_slot(run, run->ranges, range_count, slot, error);
    FG_TRY(fg_dealer_fill(&job->dealer, run->ranges, range_count, slot->rows, error));
    batch->latents = slot->rows.latents;
    batch->labels = run->model.class_count > 0 ? slot->rows.labels : NULL;
    batch->indices = slot->rows.indices;
    batch->first = batch->indices[0];
    return FG_OK;
}

static void drop_oldest_hand(dealt_run *job) {
    held_hand *next = job->oldest->next;
    free(job->oldest);
    job->oldest = next;
}

static fg_status write_slot(void *context, const fg_slot *slot, bool may_linger, fg_error *error) {
    dealt_run *job = context;
    while (slot->position - job->oldest->positions.first >= job->oldest->positions.count)
        drop_oldest_hand(job);
    fg_chunk chunk = {slot->position - job->oldest->positions.first, slot->batch.count, slot->images,
                      slot->rows.labels, may_linger};
    return fg_writer_write(job->writer, &job->oldest->plan, &chunk, error);
}

static fg_status note_finished(void *context, const fg_shard_record *record, fg_error *error) {
    dealt_run *job = context;
    finished_shard *shard = malloc(sizeof *shard);
    if (!shard)
        return FG_FAIL(error, FG_FAILURE, "out of memory for a shard's record");
    *shard = (finished_shard){*record, job->finished};
    while (!atomic_compare_exchange_weak(&job->finished, &shard->next, shard)) {
    }
    return FG_OK;
}

/* Finished shards are recorded even when the job is stopping. */
static void report_finished(dealt_run *job) {
    for (finished_shard *shard = atomic_exchange(&job->finished, NULL); shard;) {
        finished_shard *next = shard->next;
        fg_dealer_record(&job->dealer, &shard->record);
        free(shard);
        shard = next;
    }
}

static fg_status watch(void *context, uint64_t written, fg_error *error) {
    dealt_run *job = context;
    report_finished(job);
    FG_TRY(fg_dealer_tell(&job->dealer, written, error));
    return fg_job_watch(job->run, job->dealer.delivered, error);
}

fg_status fg_job_write_on_ranks(fg_job *run, fg_error *error) {
    dealt_run job = {.run = run};
    job.dealer =
        (fg_dealer){.services = {&job, deal, fill_from_files, record_shard}, .row_size = run->model.row_size};
    fg_workload pipeline = {.context = &job,
                            .more = take_hand,
                            .fill = fill_slot,
                            .deliver = write_slot,
                            .watch = watch,
                            .trace = run->trace};
    job.oldest = job.newest = calloc(1, sizeof *job.oldest); /* an empty hand to add to */
    fg_status status = job.oldest
                           ? fg_writer_open(&run->outputs.options, note_finished, &job, &job.writer, error)
                           : FG_FAIL(error, FG_FAILURE, "out of memory for a list of shards");
    if (status == FG_OK)
        status = fg_dealer_run(&job.dealer, run->engine, &pipeline, &run->result, error);
    fg_writer_close(job.writer);
    report_finished(&job);
    while (job.oldest)
        drop_oldest_hand(&job);
    return fg_dealer_leave(&job.dealer, &pipeline, status, error);
}
