/* Fills each chunk's rows from the job's latents, labels and named inputs. */
#include "base/threads.h"
#include "job/job.h"

enum {
    RANGES_PER_THREAD = 4,
};

/* The team has one size throughout, since OpenMP would end spare threads and start them again unchecked. */
fg_status fg_inputs_fill_rows(const fg_job *job, const fg_range *ranges, size_t range_count, fg_rows rows,
                              fg_error *error) {
    static _Thread_local bool has_team;
    int threads = job->resources.threads;
    bool is_shared = rows.latents && !job->inputs.options.source; /* a source uses all threads itself */
    size_t parts = is_shared ? FG_MIN((size_t)threads, FG_CEIL_DIV(range_count, RANGES_PER_THREAD)) : 1;
    if (parts > 1 && !has_team)
        FG_TRY(fg_thread_start_team(threads, error));
    has_team |= parts > 1;
    size_t row_size = (size_t)job->model.row_size;
    fg_status status = FG_OK;
#pragma omp parallel for num_threads(threads) if (parts > 1)
    for (size_t part = 0; part < parts; part++) {
        size_t done = 0;
        for (size_t i = 0; i < range_count; done += ranges[i++].count) {
            fg_error cause;
            if (i * parts / range_count != part)
                continue;
            for (uint64_t k = 0; rows.indices && k < ranges[i].count; k++)
                rows.indices[done + k] = fg_latents_index_at(job->inputs.latents, ranges[i].first + k).first;
            fg_status filled = fg_latents_fill(job->inputs.latents, ranges[i].first, ranges[i].count,
                                               rows.latents ? rows.latents + done * row_size : NULL,
                                               rows.labels ? rows.labels + done : NULL, &cause);
            if (filled != FG_OK) {
#pragma omp critical
                status = FG_FAIL(error, filled, "%s", cause.message);
            }
        }
    }
    return status;
}

static bool are_consecutive(const fg_range *ranges, size_t range_count) {
    for (size_t i = 1; i < range_count; i++)
        if (ranges[i].first != ranges[i - 1].first + ranges[i - 1].count)
            return false;
    return true;
}

fg_status fg_inputs_fill_slot(const fg_job *job, const fg_range *ranges, size_t range_count, fg_slot *slot,
                              fg_error *error) {
    const fg_latents *latents = job->inputs.latents;
    fg_batch *batch = &slot->batch;
    fg_range indices = fg_latents_index_at(latents, ranges[0].first);
    bool follow_first = indices.count >= batch->count && are_consecutive(ranges, range_count);
    bool seeded = fg_latents_are_seeded(latents) && !job->outputs.needs.latents;
    fg_rows rows = {.latents = seeded ? NULL : slot->rows.latents,
                    .labels = job->model.class_count > 0 ? slot->rows.labels : NULL,
                    .indices = follow_first ? NULL : slot->rows.indices};
    batch->first = indices.first;
    batch->latents = rows.latents;
    batch->labels = seeded ? NULL : rows.labels;
    batch->indices = rows.indices;
    if (!rows.latents && !rows.labels && !rows.indices)
        return FG_OK;
    return fg_inputs_fill_rows(job, ranges, range_count, rows, error);
}
