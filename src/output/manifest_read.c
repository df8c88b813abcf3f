/* Reads a manifest as any JSON tool may have saved it: keys in any order, and unknown ones skipped. */
#include "base/json_reader.h"
#include "base/text.h"
#include "output/manifest.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

bool fg_releases_has(const fg_releases *releases, const char *name) {
    for (size_t i = 0; i < releases->count; i++)
        if (strcmp(releases->names[i], name) == 0)
            return true;
    return false;
}

bool fg_releases_add(fg_releases *releases, const char *name) {
    if (!fg_releases_has(releases, name) && releases->count < FG_MAX_RELEASES)
        snprintf(releases->names[releases->count++], FG_RELEASE_BYTES, "%s", name);
    return fg_releases_has(releases, name);
}

enum {
    MAX_MANIFEST_BYTES = 1 << 30,
};

typedef struct {
    fg_stored_manifest *manifest;
    char format[32], writer[FG_RELEASE_BYTES];
    bool lists_releases;
    size_t entry_capacity;
    bool out_of_memory;
} manifest_parser;

typedef struct {
    fg_manifest_entry entry;
    char crc[16], file[FG_STORED_NAME_BYTES];
} entry_parser;

static bool read_setting(fg_json_reader *json, const char *key, void *context) {
    fg_settings *settings = context;
    fg_setting setting;
    if (settings->count == FG_MAX_SETTINGS || fg_settings_find(settings, key))
        return fg_json_expected(json, "fewer settings, each of them once");
    if (!fg_json_read_string(json, setting.value, sizeof setting.value))
        return false;
    fg_settings_add(settings, key, "%s", setting.value);
    return true;
}

static bool read_entry_member(fg_json_reader *json, const char *key, void *context) {
    entry_parser *parser = context;
    if (strcmp(key, "shard") == 0)
        return fg_json_read_integer(json, FG_MAX_SHARDS, &parser->entry.shard);
    if (strcmp(key, "count") == 0)
        return fg_json_read_integer(json, FG_MAX_IMAGES, &parser->entry.image_count);
    if (strcmp(key, "bytes") == 0)
        return fg_json_read_integer(json, INT64_MAX, &parser->entry.sum.bytes);
    if (strcmp(key, "crc32") == 0)
        return fg_json_read_string(json, parser->crc, sizeof parser->crc);
    if (strcmp(key, "file") == 0)
        return fg_json_read_string(json, parser->file, sizeof parser->file);
    return fg_json_skip_value(json);
}

static bool add_entry(manifest_parser *parser, fg_manifest_entry entry, const char *file) {
    fg_stored_manifest *manifest = parser->manifest;
    if (manifest->entry_count == parser->entry_capacity) {
        parser->entry_capacity = 2 * parser->entry_capacity + 16;
        fg_manifest_entry *entries = realloc(manifest->entries, parser->entry_capacity * sizeof *entries);
        if (!entries)
            return false;
        manifest->entries = entries;
    }
    entry.file = strdup(file);
    manifest->entries[manifest->entry_count++] = entry;
    return entry.file != NULL;
}

static bool read_entry(fg_json_reader *json, const char *key, void *context) {
    (void)key;
    manifest_parser *parser = context;
    entry_parser found = {.entry.shard = UINT64_MAX};
    if (parser->manifest->entry_count == FG_MAX_SHARDS)
        return fg_json_expected(json, "fewer shards");
    if (!fg_json_read_object(json, read_entry_member, &found))
        return false;
    if (strspn(found.crc, "0123456789abcdef") != 8 || found.crc[8])
        return fg_json_expected(json, "a shard with a crc32 of 8 digits");
    found.entry.sum.crc = (uint32_t)strtoul(found.crc, NULL, 16);
    parser->out_of_memory = !add_entry(parser, found.entry, found.file);
    return !parser->out_of_memory;
}

static bool read_release(fg_json_reader *json, const char *key, void *releases) {
    (void)key;
    char name[FG_RELEASE_BYTES];
    return fg_json_read_string(json, name, sizeof name) &&
           (fg_releases_add(releases, name) || fg_json_expected(json, "fewer versions"));
}

static bool read_member(fg_json_reader *json, const char *key, void *context) {
    manifest_parser *parser = context;
    fg_stored_manifest *manifest = parser->manifest;
    if (strcmp(key, "format") == 0)
        return fg_json_read_string(json, parser->format, sizeof parser->format);
    if (strcmp(key, "version") == 0)
        return fg_json_read_integer(json, UINT32_MAX, &manifest->version);
    if (strcmp(key, "program_version") == 0)
        return fg_json_read_string(json, parser->writer, sizeof parser->writer);
    if (strcmp(key, "shard_versions") == 0) {
        parser->lists_releases = true;
        return fg_json_read_array(json, read_release, &manifest->releases);
    }
    if (strcmp(key, "pattern") == 0)
        return fg_json_read_string(json, manifest->pattern, sizeof manifest->pattern);
    if (strcmp(key, "settings") == 0)
        return fg_json_read_object(json, read_setting, &manifest->settings);
    if (strcmp(key, "shard_count") == 0)
        return fg_json_read_integer(json, FG_MAX_SHARDS, &manifest->shard_count);
    if (strcmp(key, "shards") == 0)
        return fg_json_read_array(json, read_entry, parser);
    return fg_json_skip_value(json);
}

static size_t line_number(fg_bytes file, const uint8_t *place) {
    size_t line = 1;
    for (const uint8_t *byte = file.data; byte < place; byte++)
        line += *byte == '\n';
    return line;
}

/* JSON holds U+FFFD for each byte of a name that is not UTF-8. The manifest's own name has the same bytes in
 * the same order, so they are taken from there. */
static void restore_bytes(char *stored, const char *manifest_name) {
    static const char replacement[] = "\xef\xbf\xbd";
    for (const char *at = manifest_name; *at && (stored = strstr(stored, replacement));) {
        uint32_t code;
        int length = fg_utf8_decode(at, &code);
        if (length == 0) {
            *stored++ = *at;
            memmove(stored, stored + 2, strlen(stored + 2) + 1);
        } else if (code == 0xfffd) {
            stored += length;
        }
        at += FG_MAX(length, 1);
    }
}

static fg_status parse(const char *path, fg_bytes file, fg_stored_manifest *manifest, fg_error *error) {
    static const char advice[] =
        "delete the manifest: a resumed run then keeps the shards that it can verify";
    manifest_parser parser = {.manifest = manifest, .writer = FG_FIRST_RELEASE};
    fg_json_reader json = {.at = file.data, .end = file.data + file.size};
    bool valid = fg_json_read_object(&json, read_member, &parser) && fg_json_read_end(&json);
    bool ours = strcmp(parser.format, FG_MANIFEST_FORMAT) == 0;
    if (parser.out_of_memory)
        return FG_FAIL(error, FG_FAILURE, "%s: out of memory", path);
    if (ours && (manifest->version > FG_MANIFEST_VERSION || (valid && manifest->version == 0)))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: has manifest version %" PRIu64
                       " (expected 1 to %d; use the facegen that wrote it)",
                       path, manifest->version, FG_MANIFEST_VERSION);
    if (!valid)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: line %zu: expected %s (%s)", path,
                       line_number(file, json.at), json.expected, advice);
    if (!ours)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: is not a facegen manifest (choose another name for the shards)", path);
    for (size_t i = 0; i < manifest->entry_count; i++)
        if (manifest->entries[i].shard >= manifest->shard_count)
            return FG_FAIL(error, FG_BAD_INPUT, "%s: entry %zu: expected a shard below shard_count (%s)",
                           path, i + 1, advice);
    if (!parser.lists_releases)
        fg_releases_add(&manifest->releases, parser.writer);
    restore_bytes(manifest->pattern, fg_path_name(path));
    for (size_t i = 0; i < manifest->entry_count; i++)
        restore_bytes(manifest->entries[i].file, fg_path_name(path));
    return FG_OK;
}

static bool is_all_zeros(fg_bytes file) {
    size_t zeros = 0;
    while (zeros < file.size && file.data[zeros] == 0)
        zeros++;
    return zeros == file.size;
}

fg_status fg_manifest_read(const char *path, fg_stored_manifest *manifest, fg_error *error) {
    *manifest = (fg_stored_manifest){0};
    fg_bytes file;
    FG_TRY(fg_file_read(path, MAX_MANIFEST_BYTES, &file, error));
    fg_status status = is_all_zeros(file) ? FG_OK : parse(path, file, manifest, error);
    fg_bytes_free(&file);
    return status;
}

void fg_stored_manifest_free(fg_stored_manifest *manifest) {
    for (size_t i = 0; i < manifest->entry_count; i++)
        free(manifest->entries[i].file);
    free(manifest->entries);
    *manifest = (fg_stored_manifest){0};
}
