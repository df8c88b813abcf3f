#include "output/target.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_SHARD_DIGITS = 20,
};

static const char decimal_digits[] = "0123456789";

/* The length of the %d or %06d that starts here, or 0. */
static size_t number_length(const char *text) {
    if (text[0] != '%')
        return 0;
    size_t digits = text[1] == '0' ? strspn(text + 1, decimal_digits) : 0;
    return text[1 + digits] == 'd' ? digits + 2 : 0;
}

static const char *find_number(const char *text) {
    while (*text && !number_length(text))
        text++;
    return *text ? text : NULL;
}

static size_t length_without_closing_slashes(const char *path) {
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    return length;
}

bool fg_output_is_pattern(const char *path) {
    const char *name = path + length_without_closing_slashes(path);
    while (name > path && name[-1] != '/')
        name--;
    return find_number(name) != NULL;
}

static fg_status split_at_number(fg_target *target, fg_error *error) {
    const char *number = find_number(fg_path_name(target->before));
    const char *after = number ? number + number_length(number) : NULL;
    long digits = number ? strtol(number + 1, NULL, 10) : 0;
    if (!number || find_number(after) || digits > MAX_SHARD_DIGITS)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: the name of shards needs one %%d or %%06d, as in out/faces-%%06d.tar",
                       target->name);
    if (strlen(after) >= sizeof target->after)
        return fg_cannot_write(target->name, ENAMETOOLONG, FG_BAD_INPUT, error);
    snprintf(target->after, sizeof target->after, "%s", after);
    target->digits = (int)FG_MAX(digits, 1);
    target->before[number - target->before] = '\0';
    return FG_OK;
}

fg_status fg_target_parse(const char *name, const fg_format *format, bool sharded, fg_target *target,
                          fg_error *error) {
    *target = (fg_target){.name = name, .format = format};
    if (strlen(name) >= sizeof target->before)
        return fg_cannot_write(name, ENAMETOOLONG, FG_BAD_INPUT, error);
    memcpy(target->before, name,
           fg_target_is(target, FG_FORMAT_IS_FOLDER) ? length_without_closing_slashes(name) : strlen(name));
    return sharded ? split_at_number(target, error) : FG_OK;
}

void fg_target_path(const fg_target *target, uint64_t shard, char path[PATH_MAX]) {
    if (target->digits)
        snprintf(path, PATH_MAX, "%s%0*" PRIu64 "%s", target->before,
                 FG_MIN(target->digits, MAX_SHARD_DIGITS), shard, target->after);
    else
        snprintf(path, PATH_MAX, "%s", target->before);
}

void fg_target_manifest_path(const fg_target *target, char path[PATH_MAX]) {
    static const char separators[] = "-_.";
    size_t name_start = (size_t)(fg_path_name(target->before) - target->before), end = strlen(target->before);
    while (end > name_start && strchr(separators, target->before[end - 1]))
        end--;
    const char *after = target->after + (end == name_start ? strspn(target->after, separators) : 0);
    snprintf(path, PATH_MAX, "%.*s%s%smanifest.json", (int)end, target->before, after,
             end > name_start || *after ? "." : "");
}

void fg_target_pattern(const fg_target *target, char pattern[PATH_MAX]) {
    char width[16] = "";
    if (target->digits > 1)
        snprintf(width, sizeof width, "0%d", target->digits);
    snprintf(pattern, PATH_MAX, "%s%%%sd%s", fg_path_name(target->before), width, target->after);
}

bool fg_target_matches(const fg_target *target, const char *file_name, uint64_t shard_count, bool *is_shard) {
    const char *before = fg_path_name(target->before);
    size_t start = strlen(before), length = strlen(file_name), after_length = strlen(target->after);
    *is_shard = false;
    if (length <= start + after_length || strncmp(file_name, before, start) != 0 ||
        strcmp(file_name + length - after_length, target->after) != 0)
        return false;
    size_t digits = length - start - after_length;
    if (strspn(file_name + start, decimal_digits) < digits)
        return false;
    uint64_t shard = 0;
    for (size_t i = 0; i < digits && shard < shard_count; i++)
        shard = 10 * shard + (uint64_t)(file_name[start + i] - '0');
    size_t width = (size_t)target->digits;
    *is_shard = shard < shard_count && (digits == width || (digits > width && file_name[start] != '0'));
    return true;
}

bool fg_target_has_shard(const fg_target *target, const char *path, uint64_t shard_count) {
    bool is_shard;
    if (!target->digits || !fg_target_matches(target, fg_path_name(path), shard_count, &is_shard) ||
        !is_shard)
        return false;
    char folder[PATH_MAX], own_folder[PATH_MAX];
    fg_path_folder(path, folder);
    fg_path_folder(target->before, own_folder);
    return fg_path_is_same(folder, own_folder);
}
