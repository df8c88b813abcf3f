/* Joins the pipeline to the latents at one end and to the outputs at the other. */
#include "cli/run.h"
#include "cli/signals.h"

#include <stdlib.h>

enum {
    IMAGES_PER_PIECE = 64, /* ranges are cut to this, so that threads can share a long one */
    PIECES_PER_THREAD = 4,
};

fg_status fg_run_fill_ranges(void *context, const fg_range *ranges, size_t range_count, float *latents,
                             int32_t *labels, fg_error *error) {
    const fg_run *run = context;
    size_t size = (size_t)run->facts.model.latent_size;
    size_t parts = FG_MIN((size_t)run->share.threads, FG_CEIL_DIV(range_count, PIECES_PER_THREAD));
    fg_status status = FG_OK;
#pragma omp parallel for num_threads(parts) if (latents != NULL)
    for (size_t part = 0; part < parts; part++) {
        size_t done = 0;
        for (size_t i = 0; i < range_count; done += ranges[i++].count) {
            fg_error cause;
            if (i * parts / range_count != part)
                continue;
            fg_status filled = fg_latents_fill(run->latents, ranges[i].first, ranges[i].count,
                                               latents ? latents + done * size : NULL,
                                               labels ? labels + done : NULL, &cause);
            if (filled != FG_OK) {
#pragma omp critical
                status = FG_FAIL(error, filled, "%s", cause.message);
            }
        }
    }
    return status;
}

/* Lists the steps' positions in run->ranges. `*consecutive` tells whether they form one range. */
static fg_status find_ranges(fg_run *run, const fg_plan *plan, fg_range steps, size_t *range_count,
                             bool *consecutive, fg_error *error) {
    if (steps.count > run->range_room) {
        free(run->ranges);
        run->ranges = malloc(steps.count * sizeof *run->ranges);
        run->range_room = run->ranges ? steps.count : 0;
    }
    if (!run->ranges)
        return FG_FAIL(error, FG_FAILURE, "out of memory for a batch's positions");
    *range_count = 0;
    *consecutive = true;
    for (uint64_t done = 0; done < steps.count;) {
        fg_range range =
            fg_plan_positions(plan, steps.first + done, FG_MIN(steps.count - done, IMAGES_PER_PIECE));
        run->ranges[(*range_count)++] = range;
        *consecutive &= range.first == run->ranges[0].first + done;
        done += range.count;
    }
    return FG_OK;
}

/* Gives the batch its images' indices one by one. Returns whether a device can make them all from those. */
static bool list_indices(const fg_run *run, size_t range_count, fg_slot *slot) {
    bool seeded = true;
    uint64_t *index = slot->indices;
    for (const fg_range *range = run->ranges; range < run->ranges + range_count; range++)
        for (uint64_t i = 0; i < range->count; i++)
            seeded &= fg_latents_seeded(run->latents, range->first + i, 1, index++);
    slot->batch.indices = slot->indices;
    return seeded;
}

fg_status fg_run_fill_slot(fg_run *run, const fg_plan *plan, uint64_t step, fg_slot *slot,
                           fg_range_filler *fill, void *context, fg_error *error) {
    fg_batch *batch = &slot->batch;
    size_t range_count = 0;
    bool consecutive = true;
    FG_TRY(find_ranges(run, plan, (fg_range){step, batch->count}, &range_count, &consecutive, error));
    batch->first = run->ranges[0].first;
    batch->seeding = run->latent_options.seeding;
    bool seeded = run->latents &&
                  fg_latents_seeded(run->latents, batch->first, batch->count, &batch->first) && consecutive;
    if (run->latents && !seeded)
        seeded = list_indices(run, range_count, slot);
    bool labelled = run->facts.model.class_count > 0;
    if (seeded && !labelled)
        return FG_OK;
    batch->latents = seeded ? NULL : slot->latents;
    batch->labels = !seeded && labelled ? slot->labels : NULL;
    return fill(context, run->ranges, range_count, seeded ? NULL : slot->latents, slot->labels, error);
}

fg_status fg_run_watch(void *context, uint64_t delivered, fg_error *error) {
    fg_run *run = context;
    fg_progress_update(&run->progress, delivered);
    return delivered < run->facts.steps ? fg_signals_check(error) : FG_OK;
}

static fg_status fill_slot(void *context, fg_slot *slot, fg_error *error) {
    fg_run *run = context;
    return fg_run_fill_slot(run, &run->facts.plan, slot->position, slot, fg_run_fill_ranges, run, error);
}

static fg_status write_slot(void *context, const fg_slot *slot, bool may_linger, fg_error *error) {
    fg_run *run = context;
    fg_chunk chunk = {slot->position, slot->batch.count, slot->images, slot->labels, may_linger};
    return fg_outputs_write(run->outputs, &chunk, error);
}

fg_status fg_run_gathered(fg_run *run, fg_error *error) {
    fg_job job = {.context = run,
                  .count = run->facts.steps,
                  .fill = fill_slot,
                  .deliver = run->options->discard ? NULL : write_slot,
                  .watch = fg_run_watch,
                  .holds_back = run->holds_back,
                  .trace = run->trace};
    return fg_gather_run(run->gather, run->engine, &job, &run->result, error);
}
