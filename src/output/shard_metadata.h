/* What each shard says about itself. It is stored before the shard gets its name, so a resumed run can verify
 * and keep a shard that no manifest lists: one that finished just before a kill, or while the owner was
 * stalled, or whose manifest was lost.
 *
 * It is the extended attribute user.facegen.shard. On a file system without those it is the hidden file
 * .NAME.facegen-metadata, which the owner removes once the manifest lists the shard. */
#ifndef FG_OUTPUT_SHARD_METADATA_H
#define FG_OUTPUT_SHARD_METADATA_H

#include "base/crc32.h"
#include "output/config.h"
#include "output/run_record.h"
#include "output/shard_plan.h"

typedef struct {
    fg_provenance provenance;
    fg_range positions;
    fg_checksum sum;
} fg_shard_metadata;

/* Extends the run's provenance by what decides one output's bytes. */
fg_provenance fg_shard_provenance(const fg_output_config *config, const fg_target *target, fg_provenance run);

/* The like for a folder that is not sharded. */
fg_run_record fg_folder_record(const fg_output_config *config, const fg_target *target, fg_provenance run);

/* `path` is the shard's final name, and `current_path` where it lies now. */
fg_status fg_shard_metadata_write(const char *path, const char *current_path,
                                  const fg_shard_metadata *metadata, fg_error *error);
bool fg_shard_metadata_read(const char *path, const char *current_path, fg_shard_metadata *metadata);

/* Removes the hidden file, if there is one. */
void fg_shard_metadata_remove_file(const char *path);

#endif
