/* What a sharded output holds, kept as JSON beside its shards. docs/formats.md describes the file. */
#ifndef FG_OUTPUT_MANIFEST_H
#define FG_OUTPUT_MANIFEST_H

#include "output/job.h"

enum {
    FG_MANIFEST_VERSION = 1,
};

#define FG_MANIFEST_FORMAT "facegen-manifest"

typedef struct {
    fg_settings settings;
    fg_checksum *shards; /* from calloc; no bytes: not finished */
    uint64_t shard_count;
} fg_manifest;

fg_status fg_manifest_write(const fg_manifest *manifest, const fg_target *target, const fg_plan *plan,
                            const char *program_version, fg_error *error);

/* Free `shards` afterwards, also on failure. */
fg_status fg_manifest_read(const char *path, fg_manifest *manifest, fg_error *error);

#endif
