/* One output: its format, and the names of its shards and its manifest. */
#ifndef FG_OUTPUT_TARGET_H
#define FG_OUTPUT_TARGET_H

#include "base/atomic_file.h"
#include "output/format.h"

typedef struct {
    const char *name; /* as the user wrote it */
    const fg_format *format;
    char before[PATH_MAX / 2]; /* the path, or its part before the shard's number; no closing slash */
    char after[NAME_MAX + 1];
    int digits; /* the fewest digits of the shard's number; 0: not sharded */
} fg_target;

fg_status fg_target_parse(const char *name, const fg_format *format, bool sharded, fg_target *target,
                          fg_error *error);

static inline bool fg_target_is(const fg_target *target, unsigned trait) {
    return target->format->traits & trait;
}

void fg_target_path(const fg_target *target, uint64_t shard, char path[PATH_MAX]);

/* The rest are for sharded outputs. */

/* out/faces.tar.manifest.json for out/faces-%06d.tar. */
void fg_target_manifest_path(const fg_target *target, char path[PATH_MAX]);

/* faces-%06d.tar for out/faces-%06d.tar. */
void fg_target_pattern(const fg_target *target, char pattern[PATH_MAX]);

/* Whether a file's name has the form of the shards' names, with any number of digits. If so, `*is_shard`
 * tells whether one of the first `shard_count` shards has that very name. */
bool fg_target_matches(const fg_target *target, const char *file_name, uint64_t shard_count, bool *is_shard);

/* Whether the path, however it is spelled, is one of the first `shard_count` shards. */
bool fg_target_has_shard(const fg_target *target, const char *path, uint64_t shard_count);

#endif
