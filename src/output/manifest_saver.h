/* Keeps a run's manifests on the disk up to date. A manifest is rewritten whole and flushed, which can take
 * long, so during the run that is done on another thread and only now and then. Nothing is lost by the delay:
 * a shard that is not listed yet has its own metadata. */
#ifndef FG_OUTPUT_MANIFEST_SAVER_H
#define FG_OUTPUT_MANIFEST_SAVER_H

#include "output/manifest.h"

typedef struct fg_manifest_saver fg_manifest_saver;

/* `manifests` has one for each target. The arguments must outlive the saver. */
fg_status fg_manifest_saver_open(const fg_output_config *config, const fg_shard_plan *plan,
                                 const fg_manifest *manifests, fg_manifest_saver **opened, fg_error *error);

/* After the caller has entered a shard in all the manifests. */
void fg_manifest_saver_note_shard(fg_manifest_saver *saver, uint64_t shard);

/* Does not wait, and so may report the failure of an earlier call. */
fg_status fg_manifest_saver_save_when_due(fg_manifest_saver *saver, fg_error *error);

/* Returns when the manifests on the disk are up to date. */
fg_status fg_manifest_saver_save(fg_manifest_saver *saver, fg_error *error);

/* Saves nothing more. Safe on NULL. */
void fg_manifest_saver_close(fg_manifest_saver *saver);

#endif
