#include "base/json.h"
#include "output/manifest.h"

#include <inttypes.h>
#include <stdlib.h>

static void write_shards(fg_json *json, const fg_manifest *manifest, const fg_target *target,
                         const fg_shard_plan *plan) {
    bool complete = true;
    fg_json_begin_array(json, "shards");
    for (uint64_t shard = 0; shard < manifest->shard_count; shard++) {
        fg_checksum sum = manifest->shards[shard];
        complete &= sum.bytes != 0;
        if (sum.bytes == 0)
            continue;
        char path[PATH_MAX], crc[16];
        fg_target_path(target, shard, path);
        snprintf(crc, sizeof crc, "%08" PRIx32, sum.crc);
        fg_range positions = fg_shard_plan_range(plan, shard);
        fg_json_begin_object(json, NULL);
        fg_json_integer(json, "shard", shard);
        fg_json_string(json, "file", fg_path_name(path));
        fg_json_integer(json, "first", positions.first);
        fg_json_integer(json, "count", positions.count);
        fg_json_integer(json, "bytes", sum.bytes);
        fg_json_string(json, "crc32", crc);
        fg_json_end_object(json);
    }
    fg_json_end_array(json);
    fg_json_boolean(json, "complete", complete);
}

static void write_json(FILE *stream, const fg_manifest *manifest, const fg_target *target,
                       const fg_shard_plan *plan) {
    fg_json json = {.stream = stream, .indented_depth = 2};
    fg_json_begin_object(&json, NULL);
    fg_json_string(&json, "format", FG_MANIFEST_FORMAT);
    fg_json_integer(&json, "version", FG_MANIFEST_VERSION);
    fg_json_string(&json, "program_version", plan->provenance.release);
    fg_json_begin_array(&json, "shard_versions");
    for (size_t i = 0; i < manifest->releases.count; i++)
        fg_json_string(&json, NULL, manifest->releases.names[i]);
    fg_json_end_array(&json);
    char pattern[PATH_MAX];
    fg_target_pattern(target, pattern);
    fg_json_string(&json, "pattern", pattern);
    fg_json_begin_object(&json, "settings");
    for (size_t i = 0; i < manifest->settings.count; i++)
        fg_json_string(&json, manifest->settings.items[i].name, manifest->settings.items[i].value);
    fg_json_end_object(&json);
    for (size_t i = 0; i < FG_MAX_SETTINGS_OBJECTS; i++)
        if (manifest->objects[i].name)
            fg_json_verbatim(&json, manifest->objects[i].name, manifest->objects[i].json);
    fg_json_integer(&json, "image_count", plan->image_count);
    fg_json_integer(&json, "shard_count", manifest->shard_count);
    write_shards(&json, manifest, target, plan);
    fg_json_end_object(&json);
}

/* Where locks do not work, this is how a run learns of a second one. A deleted manifest is written again. */
static fg_status check_still_own(const char *path, fg_checksum written, fg_error *error) {
    fg_bytes file;
    fg_error ignored;
    if (written.bytes == 0 || fg_file_read(path, INT64_MAX, &file, &ignored) != FG_OK)
        return FG_OK;
    fg_checksum found = fg_checksum_of(file.data, file.size);
    fg_bytes_free(&file);
    if (found.bytes == written.bytes && found.crc == written.crc)
        return FG_OK;
    return FG_FAIL(error, FG_FAILURE, "%s: was changed by another run while this one was writing its shards",
                   path);
}

fg_status fg_manifest_write(const fg_manifest *manifest, const fg_target *target, const fg_shard_plan *plan,
                            bool flush, fg_checksum *written, fg_error *error) {
    char path[PATH_MAX], *text = NULL;
    size_t size = 0;
    fg_target_manifest_path(target, path);
    FG_TRY(check_still_own(path, *written, error));
    FILE *stream = open_memstream(&text, &size);
    bool whole = false;
    if (stream) {
        write_json(stream, manifest, target, plan);
        whole = !ferror(stream);
        whole &= fclose(stream) == 0;
    }
    fg_status status = whole ? fg_file_write(path, text, size, flush, error)
                             : FG_FAIL(error, FG_FAILURE, "%s: out of memory", path);
    if (status == FG_OK)
        *written = fg_checksum_of(text, size);
    free(text);
    return status;
}
