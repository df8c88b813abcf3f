#include "output/bundle.h"

#include "output/format.h"

#include <inttypes.h>
#include <stdlib.h>

fg_status fg_bundle_open(const fg_output_job *job, uint64_t shard, fg_range positions, fg_bundle *bundle,
                         fg_error *error) {
    *bundle = (fg_bundle){calloc(job->options.name_count + 1, sizeof(fg_sink)), 0, positions};
    if (!bundle->sinks)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the outputs");
    for (size_t i = 0; i < job->options.name_count; i++) {
        fg_sink *sink = &bundle->sinks[bundle->sink_count++];
        sink->job = job;
        sink->format = job->targets[i].format;
        sink->positions = positions;
        char path[PATH_MAX];
        fg_target_path(&job->targets[i], shard, path);
        FG_TRY(sink->format == &fg_folder_format ? fg_staging_open(path, &sink->staging, error)
                                                 : fg_atomic_file_open(path, &sink->draft, error));
        if (sink->format->begin)
            FG_TRY(sink->format->begin(sink, error));
    }
    return FG_OK;
}

fg_status fg_bundle_write(fg_bundle *bundle, fg_crew crew, fg_images images, fg_error *error) {
    if (images.position != bundle->left.first || images.count > bundle->left.count)
        return FG_FAIL(error, FG_FAILURE,
                       "image %" PRIu64 " reached the writer out of turn (expected %" PRIu64 ")",
                       images.position, bundle->left.first);
    for (size_t i = 0; i < bundle->sink_count; i++)
        FG_TRY(bundle->sinks[i].format->write(&bundle->sinks[i], crew, images, error));
    bundle->left = (fg_range){bundle->left.first + images.count, bundle->left.count - images.count};
    return FG_OK;
}

/* Folders cannot be taken back, so they move once no file can run out of space any more. */
fg_status fg_bundle_commit(fg_bundle *bundle, fg_crew crew, fg_atomic_file *also,
                           fg_checksum sums[FG_MAX_OUTPUTS], fg_error *error) {
    if (bundle->sink_count && bundle->left.count)
        return FG_FAIL(error, FG_FAILURE, "%" PRIu64 " images never reached the writer", bundle->left.count);
    fg_atomic_file *drafts[FG_MAX_OUTPUTS + 1] = {also};
    size_t draft_count = also != NULL;
    for (size_t i = 0; i < bundle->sink_count; i++) {
        fg_sink *sink = &bundle->sinks[i];
        if (sink->format->finish)
            FG_TRY(sink->format->finish(sink, crew, error));
        if (sink->draft.open)
            drafts[draft_count++] = &sink->draft;
        sums[i] = sink->sum;
    }
    for (size_t i = 0; i < draft_count; i++)
        FG_TRY(fg_atomic_file_seal(drafts[i], error));
    for (size_t i = 0; i < bundle->sink_count; i++)
        if (bundle->sinks[i].staging.open)
            FG_TRY(fg_staging_commit(&bundle->sinks[i].staging, error));
    return fg_atomic_files_commit(drafts, draft_count, error);
}

void fg_bundle_close(fg_bundle *bundle) {
    for (size_t i = 0; i < bundle->sink_count; i++) {
        fg_atomic_file_close(&bundle->sinks[i].draft);
        fg_staging_close(&bundle->sinks[i].staging);
        free(bundle->sinks[i].state);
    }
    free(bundle->sinks);
    *bundle = (fg_bundle){0};
}
