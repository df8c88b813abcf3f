/* Reads a manifest as any JSON tool may have saved it: keys in any order, and unknown ones skipped. */
#include "output/manifest.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    MAX_MANIFEST_BYTES = 1 << 30,
    MAX_DEPTH = 32,
};

typedef struct {
    const uint8_t *at, *end;
    int depth;
    const char *expected; /* at the first place where it was not found */
} reader;

/* Reads the value of an object's member or, with an empty key, an element of an array. */
typedef bool member_reader(reader *json, const char *key, void *context);

static bool fail(reader *json, const char *expected) {
    json->expected = json->expected ? json->expected : expected;
    return false;
}

static bool is_one_of(int byte, const char *set) {
    return byte > 0 && strchr(set, byte);
}

/* The next byte that is not blank, or -1. */
static int peek(reader *json) {
    while (json->at < json->end && is_one_of(*json->at, " \t\r\n"))
        json->at++;
    return json->at < json->end ? *json->at : -1;
}

static bool take(reader *json, int byte) {
    bool found = peek(json) == byte;
    json->at += found;
    return found;
}

/* Escapes are kept as they are, and what does not fit is cut: the values that count are short and plain. */
static bool read_string(reader *json, char *text, size_t capacity) {
    if (!take(json, '"'))
        return fail(json, "a string");
    const uint8_t *start = json->at;
    while (json->at < json->end && *json->at != '"')
        json->at += *json->at == '\\' && json->at + 1 < json->end ? 2 : 1;
    size_t length = FG_MIN((size_t)(json->at - start), capacity - 1);
    memcpy(text, start, length);
    text[length] = '\0';
    return take(json, '"') || fail(json, "the end of a string");
}

static bool read_integer(reader *json, uint64_t most, uint64_t *value) {
    if (!is_one_of(peek(json), "0123456789"))
        return fail(json, "a whole number");
    for (*value = 0; json->at < json->end && is_one_of(*json->at, "0123456789"); json->at++) {
        *value = *value * 10 + (uint64_t)(*json->at - '0');
        if (*value > most)
            return fail(json, "a smaller number");
    }
    return true;
}

static bool read_members(reader *json, bool object, member_reader *read_member, void *context) {
    int closing = object ? '}' : ']';
    if (!take(json, object ? '{' : '['))
        return fail(json, object ? "an object" : "an array");
    if (take(json, closing))
        return true;
    if (++json->depth > MAX_DEPTH)
        return fail(json, "at most 32 levels of nesting");
    do {
        char key[sizeof(((fg_setting *)NULL)->name)] = "";
        if (object && !(read_string(json, key, sizeof key) && take(json, ':')))
            return fail(json, "a colon");
        if (!read_member(json, key, context))
            return false;
    } while (take(json, ','));
    json->depth--;
    return take(json, closing) || fail(json, "a comma or a closing bracket");
}

static bool skip_value(reader *json, const char *key, void *context) {
    (void)key;
    int first = peek(json);
    char ignored[1];
    if (first == '{' || first == '[')
        return read_members(json, first == '{', skip_value, context);
    if (first == '"')
        return read_string(json, ignored, sizeof ignored);
    const uint8_t *start = json->at;
    while (json->at < json->end && is_one_of(*json->at, "0123456789+-.Etruefalsn"))
        json->at++;
    return json->at > start || fail(json, "a value");
}

typedef struct {
    char format[32];
    uint64_t version;
} heading;

static bool read_heading(reader *json, const char *key, void *context) {
    heading *found = context;
    if (strcmp(key, "format") == 0)
        return read_string(json, found->format, sizeof found->format);
    if (strcmp(key, "version") == 0)
        return read_integer(json, UINT32_MAX, &found->version);
    return skip_value(json, key, NULL);
}

static bool read_setting(reader *json, const char *key, void *context) {
    fg_settings *settings = context;
    fg_setting setting;
    if (settings->count == FG_MAX_SETTINGS)
        return fail(json, "fewer settings");
    if (!read_string(json, setting.value, sizeof setting.value))
        return false;
    fg_settings_add(settings, key, "%s", setting.value);
    return true;
}

static bool read_outline(reader *json, const char *key, void *context) {
    fg_manifest *manifest = context;
    if (strcmp(key, "settings") == 0)
        return read_members(json, true, read_setting, &manifest->settings);
    if (strcmp(key, "shard_count") == 0)
        return read_integer(json, FG_MAX_SHARDS, &manifest->shard_count);
    return skip_value(json, key, NULL);
}

typedef struct {
    uint64_t shard, bytes;
    char crc[16];
} entry;

static bool read_entry_member(reader *json, const char *key, void *context) {
    entry *found = context;
    if (strcmp(key, "shard") == 0)
        return read_integer(json, FG_MAX_SHARDS, &found->shard);
    if (strcmp(key, "bytes") == 0)
        return read_integer(json, UINT64_MAX / 16, &found->bytes);
    if (strcmp(key, "crc32") == 0)
        return read_string(json, found->crc, sizeof found->crc);
    return skip_value(json, key, NULL);
}

static bool read_entry(reader *json, const char *key, void *context) {
    (void)key;
    fg_manifest *manifest = context;
    entry found = {.shard = UINT64_MAX};
    if (!read_members(json, true, read_entry_member, &found))
        return false;
    if (found.shard >= manifest->shard_count || strspn(found.crc, "0123456789abcdef") != 8 || found.crc[8])
        return fail(json, "a shard below shard_count, with a crc32 of 8 digits");
    manifest->shards[found.shard] = (fg_checksum){found.bytes, (uint32_t)strtoul(found.crc, NULL, 16)};
    return true;
}

static bool read_shards(reader *json, const char *key, void *context) {
    return strcmp(key, "shards") == 0 ? read_members(json, false, read_entry, context)
                                      : skip_value(json, key, NULL);
}

static fg_status read_pass(const char *path, fg_bytes file, member_reader *read_member, void *context,
                           fg_error *error) {
    reader json = {file.data, file.data + file.size, 0, NULL};
    if (read_members(&json, true, read_member, context) && (peek(&json) < 0 || fail(&json, "the end")))
        return FG_OK;
    size_t line = 1;
    for (const uint8_t *byte = file.data; byte < json.at; byte++)
        line += *byte == '\n';
    return FG_FAIL(error, FG_BAD_INPUT, "%s: line %zu: expected %s (delete the manifest to start again)",
                   path, line, json.expected);
}

/* The version decides what the rest means, and shard_count how many shards there can be: hence
 * three passes. */
static fg_status parse(const char *path, fg_bytes file, fg_manifest *manifest, fg_error *error) {
    heading found = {.version = 0};
    FG_TRY(read_pass(path, file, read_heading, &found, error));
    if (strcmp(found.format, FG_MANIFEST_FORMAT) != 0)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: is not a facegen manifest (choose another name for the shards)", path);
    if (found.version != FG_MANIFEST_VERSION)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: has manifest version %" PRIu64 " (expected %d; use the facegen that wrote it)",
                       path, found.version, FG_MANIFEST_VERSION);
    FG_TRY(read_pass(path, file, read_outline, manifest, error));
    manifest->shards = calloc(manifest->shard_count + 1, sizeof *manifest->shards);
    if (!manifest->shards)
        return FG_FAIL(error, FG_FAILURE, "%s: out of memory", path);
    return read_pass(path, file, read_shards, manifest, error);
}

fg_status fg_manifest_read(const char *path, fg_manifest *manifest, fg_error *error) {
    *manifest = (fg_manifest){0};
    fg_bytes file;
    FG_TRY(fg_file_read(path, MAX_MANIFEST_BYTES, &file, error));
    fg_status status = parse(path, file, manifest, error);
    fg_bytes_free(&file);
    return status;
}
