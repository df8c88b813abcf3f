/* What a sharded output holds, kept as JSON beside its shards. docs/formats.md describes the file. */
#ifndef FG_OUTPUT_MANIFEST_H
#define FG_OUTPUT_MANIFEST_H

#include "base/crc32.h"
#include "output/config.h"
#include "output/shard_plan.h"

enum {
    FG_MANIFEST_VERSION = 2,
    FG_STORED_NAME_BYTES = 3 * NAME_MAX + 1, /* a byte that is not UTF-8 is stored as three */
    FG_MAX_RELEASES = 64,
    FG_MAX_SETTINGS_OBJECTS = 4,
};

#define FG_MANIFEST_FORMAT "facegen-manifest"

/* The releases that made a manifest's shards, in the order in which they came. */
typedef struct {
    size_t count;
    char names[FG_MAX_RELEASES][FG_RELEASE_BYTES];
} fg_releases;

bool fg_releases_has(const fg_releases *releases, const char *name);

/* Lists a name only once. False if there is no room for it. */
bool fg_releases_add(fg_releases *releases, const char *name);

/* This run's manifest for one output. */
typedef struct {
    fg_settings settings;
    fg_settings_object objects[FG_MAX_SETTINGS_OBJECTS];
    fg_releases releases;
    fg_checksum *shards; /* from calloc; a shard that is not finished has no bytes */
    uint64_t shard_count;
} fg_manifest;

/* `*written` is the checksum of what this run last wrote there, at first all zero. If the file holds
 * something else by now, another run has taken the output over, and this one fails. */
fg_status fg_manifest_write(const fg_manifest *manifest, const fg_target *target, const fg_shard_plan *plan,
                            bool flush, fg_checksum *written, fg_error *error);

typedef struct {
    uint64_t shard, image_count;
    fg_checksum sum;
    char *file;
} fg_manifest_entry;

/* A manifest as an earlier run left it. */
typedef struct {
    uint64_t version, shard_count;
    char pattern[FG_STORED_NAME_BYTES]; /* of the shards' names; empty in version 1 */
    fg_settings settings;
    fg_releases releases;
    fg_manifest_entry *entries;
    size_t entry_count;
} fg_stored_manifest;

/* A file that is empty or all zeros, as a power cut can leave it, gives version 0 and no entries.
 * Free the result afterwards, also on failure. */
fg_status fg_manifest_read(const char *path, fg_stored_manifest *manifest, fg_error *error);
void fg_stored_manifest_free(fg_stored_manifest *manifest);

#endif
