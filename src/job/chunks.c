/* Joins the pipeline to the inputs at one end and to rank 0's outputs at the other. */
#include "base/allocate.h"
#include "cluster/stalls.h"
#include "job/signals.h"
#include "job/stages.h"

enum {
    MAX_RANGE_IMAGES = 64, /* ranges are cut to this, so that threads can share a long one */
};

fg_status fg_job_find_ranges(fg_job *job, const fg_shard_plan *plan, uint64_t offset, size_t count,
                             size_t *range_count, fg_error *error) {
    if (count > job->range_capacity) {
        free(job->ranges);
        job->ranges = fg_allocate(count, sizeof *job->ranges, "a batch's positions", error);
        job->range_capacity = job->ranges ? count : 0;
    }
    if (!job->ranges)
        return FG_FAILURE;
    *range_count = 0;
    for (uint64_t done = 0; done < count;) {
        fg_range range = fg_shard_plan_positions(plan, offset + done, FG_MIN(count - done, MAX_RANGE_IMAGES));
        job->ranges[(*range_count)++] = range;
        done += range.count;
    }
    return FG_OK;
}

fg_chunk fg_job_chunk(const fg_slot *slot, uint64_t offset, bool deferred_release) {
    return (fg_chunk){offset,
                      slot->batch.count,
                      .images = slot->images,
                      .labels = slot->rows.labels,
                      .deferred_release = deferred_release,
                      .encoded = slot->outcome.encoded ? slot->images : NULL,
                      .latents = slot->rows.latents};
}

fg_status fg_job_report(void *context, fg_work_done done, fg_error *error) {
    fg_job *job = context;
    fg_stalls_poll();
    job->progress(job->progress_context, done.delivered,
                  (double)done.invocations / job->model.invocations.count);
    return done.delivered < job->image_count ? fg_signals_check(error) : FG_OK;
}

static fg_status fill_slot(void *context, fg_slot *slot, fg_error *error) {
    fg_job *job = context;
    size_t range_count = 0;
    FG_TRY(fg_job_find_ranges(job, &job->plan, slot->position, slot->batch.count, &range_count, error));
    slot->batch.seeding = job->inputs.options.seeding;
    return fg_inputs_fill_slot(job, job->ranges, range_count, slot, error);
}

static fg_status write_slot(void *context, const fg_slot *slot, bool deferred_release, fg_error *error) {
    fg_job *job = context;
    fg_chunk chunk = fg_job_chunk(slot, slot->position, deferred_release);
    return fg_outputs_write(job->outputs.files, &chunk, error);
}

fg_status fg_job_write_on_root(fg_job *job, fg_error *error) {
    fg_workload work = {.context = job,
                        .count = job->image_count,
                        .fill = fill_slot,
                        .deliver = job->settings->output.discard ? NULL : write_slot,
                        .report = fg_job_report,
                        .trace = job->trace};
    return fg_gather_run(job->gather, job->engine, &work, &job->result, error);
}
