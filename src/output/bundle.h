/* One shard in every output. Its files are written together and get their names together. */
#ifndef FG_OUTPUT_BUNDLE_H
#define FG_OUTPUT_BUNDLE_H

#include "output/sink.h"

/* All zero is closed. */
typedef struct {
    fg_sink *sinks;
    size_t sink_count;
    fg_range left; /* the positions still to come */
} fg_bundle;

fg_status fg_bundle_open(const fg_output_job *job, uint64_t shard, fg_range positions, fg_bundle *bundle,
                         fg_error *error);

/* Takes its next images. */
fg_status fg_bundle_write(fg_bundle *bundle, fg_crew crew, fg_images images, fg_error *error);

/* After the last image. `also` is a further draft to commit with the rest, or NULL. */
fg_status fg_bundle_commit(fg_bundle *bundle, fg_crew crew, fg_atomic_file *also,
                           fg_checksum sums[FG_MAX_OUTPUTS], fg_error *error);
void fg_bundle_close(fg_bundle *bundle);

#endif
