/* What a sharded output holds, kept as JSON beside its shards. docs/formats.md describes the file. */
#ifndef FG_OUTPUT_MANIFEST_H
#define FG_OUTPUT_MANIFEST_H

#include "base/crc32.h"
#include "output/config.h"
#include "output/plan.h"

enum {
    FG_MANIFEST_VERSION = 2,
};

#define FG_MANIFEST_FORMAT "facegen-manifest"

/* This run's manifest for one output. */
typedef struct {
    fg_settings settings;
    fg_checksum *shards; /* from calloc; a shard that is not finished has no bytes */
    uint64_t shard_count;
} fg_manifest;

fg_status fg_manifest_write(const fg_manifest *manifest, const fg_target *target, const fg_plan *plan,
                            const char *program_version, fg_error *error);

typedef struct {
    uint64_t shard, image_count;
    fg_checksum sum;
    char *file;
} fg_manifest_entry;

/* A manifest as an earlier run left it. */
typedef struct {
    uint64_t version, shard_count;
    char pattern[NAME_MAX + 1]; /* of the shards' names; empty in version 1 */
    fg_settings settings;
    fg_manifest_entry *entries;
    size_t entry_count;
} fg_stored_manifest;

/* A file that is empty or all zeros, as a power cut can leave it, gives version 0 and no entries.
 * Free the result afterwards, also on failure. */
fg_status fg_manifest_read(const char *path, fg_stored_manifest *manifest, fg_error *error);
void fg_stored_manifest_free(fg_stored_manifest *manifest);

#endif
