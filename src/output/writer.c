/* Deals chunks to their shards. Where a chunk meets many shards, threads take turns at them, one to a shard,
 * so that none waits for a file; where it meets few, all threads encode for one shard after another. */
#include "output/bundle.h"
#include "output/format.h"

#include <stdlib.h>

enum {
    MOST_PIECES = 64, /* that one shard is dealt at once */
    TURN_PIECES = 4,  /* that a thread writes before it looks for other work */
};

typedef struct {
    fg_bundle bundle;
    fg_range positions; /* of its shard; none if the slot is free */
    fg_shard_record record;
    fg_images pieces[MOST_PIECES];
    size_t piece_count;
    bool done;
} slot;

struct fg_writer {
    fg_output_job job;
    fg_crew crew;
    fg_shard_done done;
    void *context;
    slot slots[FG_MAX_OPEN_SHARDS];
    slot *busy[FG_MAX_OPEN_SHARDS]; /* those that have pieces */
    size_t busy_count;
};

fg_status fg_writer_open(const fg_output_options *options, fg_shard_done done, void *context,
                         fg_writer **opened, fg_error *error) {
    fg_writer *writer = *opened = calloc(1, sizeof *writer);
    if (!writer)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the outputs");
    writer->done = done;
    writer->context = context;
    fg_status status = fg_output_job_open(options, &writer->job, error);
    if (status == FG_OK)
        status = fg_crew_open(writer->job.options.threads, &writer->crew, error);
    if (status != FG_OK) {
        fg_writer_close(writer);
        *opened = NULL;
    }
    return status;
}

void fg_writer_close(fg_writer *writer) {
    if (!writer)
        return;
    for (size_t i = 0; i < FG_MAX_OPEN_SHARDS; i++)
        fg_bundle_close(&writer->slots[i].bundle);
    fg_crew_close(&writer->crew);
    fg_output_job_close(&writer->job);
    free(writer);
}

/* Writes the slot's pieces from `first` on, at most `most` of them. */
static fg_status write_slot(const fg_writer *writer, slot *owner, size_t first, size_t most, fg_crew crew,
                            fg_error *error) {
    fg_bundle *bundle = &owner->bundle;
    if (first >= owner->piece_count)
        return FG_OK;
    if (!bundle->sinks &&
        fg_bundle_open(&writer->job, owner->record.shard, owner->positions, bundle, error) != FG_OK)
        return FG_FAILURE; /* the path was writable when the run began */
    size_t left = owner->piece_count - first;
    FG_TRY(fg_bundle_write(bundle, crew, owner->pieces + first, FG_MIN(most, left), left > most, error));
    if (bundle->left.count == 0) {
        FG_TRY(fg_bundle_commit(bundle, crew, NULL, owner->record.files, error));
        fg_bundle_close(bundle);
        owner->done = true;
    }
    return FG_OK;
}

static fg_status take_turn(void *context, size_t index, fg_crew_member *worker, fg_error *error) {
    const fg_writer *writer = context;
    return write_slot(writer, writer->busy[index % writer->busy_count],
                      index / writer->busy_count * TURN_PIECES, TURN_PIECES, (fg_crew){worker, 1}, error);
}

static size_t turn_count(const fg_writer *writer) {
    size_t pieces = 0;
    for (size_t i = 0; i < writer->busy_count; i++)
        pieces = FG_MAX(pieces, writer->busy[i]->piece_count);
    return writer->busy_count * FG_PARTS(pieces, TURN_PIECES);
}

/* Shards that finished beside a failure are still reported, so that a resumed run keeps them. */
static fg_status write_pieces(fg_writer *writer, fg_error *error) {
    fg_status status = FG_OK;
    if (fg_output_job_gains_from_threads_apart(&writer->job, writer->busy_count))
        status = fg_crew_run_chained(writer->crew, turn_count(writer), writer->busy_count, take_turn, writer,
                                     error);
    else
        for (size_t i = 0; i < writer->busy_count && status == FG_OK; i++)
            status = write_slot(writer, writer->busy[i], 0, MOST_PIECES, writer->crew, error);
    for (size_t i = 0; i < writer->busy_count; i++) {
        fg_error later;
        writer->busy[i]->piece_count = 0;
        if (!writer->busy[i]->done)
            continue;
        fg_status noted =
            writer->done(writer->context, &writer->busy[i]->record, status == FG_OK ? error : &later);
        status = status == FG_OK ? noted : status;
        *writer->busy[i] = (slot){0};
    }
    writer->busy_count = 0;
    return status;
}

/* NULL if all are taken by other shards. */
static slot *claim_slot(fg_writer *writer, const fg_plan *plan, uint64_t shard) {
    slot *free_slot = NULL;
    for (slot *each = writer->slots; each < writer->slots + FG_MAX_OPEN_SHARDS; each++) {
        if (each->positions.count == 0)
            free_slot = each;
        else if (each->record.shard == shard)
            return each;
    }
    if (free_slot)
        *free_slot = (slot){.positions = fg_plan_shard(plan, shard), .record.shard = shard};
    return free_slot;
}

static void add_piece(fg_writer *writer, slot *owner, fg_images images) {
    if (owner->piece_count == 0)
        writer->busy[writer->busy_count++] = owner;
    owner->pieces[owner->piece_count++] = images;
}

fg_status fg_writer_write(fg_writer *writer, const fg_plan *plan, const fg_chunk *chunk, fg_error *error) {
    fg_images all = fg_chunk_images(&writer->job, chunk);
    for (size_t done = 0; done < chunk->count;) {
        fg_range positions = fg_plan_positions(plan, chunk->step + done, chunk->count - done);
        slot *owner = claim_slot(writer, plan, positions.first / plan->shard_size);
        if (!owner && writer->busy_count == 0)
            return FG_FAIL(error, FG_FAILURE, "more than %d shards were begun at once", FG_MAX_OPEN_SHARDS);
        if (owner) {
            fg_images images = fg_images_part(&writer->job, all, done, (size_t)positions.count);
            images.position = positions.first;
            add_piece(writer, owner, images);
            done += images.count;
        }
        if (!owner || owner->piece_count == MOST_PIECES || done == chunk->count)
            FG_TRY(write_pieces(writer, error));
    }
    return FG_OK;
}
