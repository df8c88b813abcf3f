/* A folder that cannot be listed is not checked: writing to it may still work. */
#include "output/other_runs.h"

#include "output/manifest.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    const fg_output_config *config;
    const fg_output_owner *owner;
    const fg_target *target;
    uint64_t shard_count;
    char found[PATH_MAX]; /* the first file of another run; empty while there is none */
} folder_search;

fg_status fg_find_image_path(const fg_output_config *config, const fg_output_owner *owner, uint64_t position,
                             char path[FG_IMAGE_NAME_BYTES], fg_error *error) {
    int32_t label = 0;
    if (config->options.class_folders)
        FG_TRY(owner->find_label(owner->context, position, &label, error));
    fg_output_image_path(config, position, label, path);
    return FG_OK;
}

static bool find_position(const fg_selection *numbers, uint64_t number, uint64_t *position) {
    for (const fg_selection_part *part = numbers->parts; part < numbers->parts + numbers->part_count;
         part++) {
        *position = part->position + number - part->indices.first;
        if (number - part->indices.first < part->indices.count)
            return true;
    }
    return false;
}

/* `name` is the image's path within the output. */
static fg_status check_image(folder_search *search, const char *name, fg_error *error) {
    uint64_t position;
    char own[FG_IMAGE_NAME_BYTES] = "";
    if (find_position(&search->config->numbers, strtoull(fg_path_name(name), NULL, 10), &position))
        FG_TRY(fg_find_image_path(search->config, search->owner, position, own, error));
    if (strcmp(own, name) != 0)
        snprintf(search->found, sizeof search->found, "%s", name);
    return FG_OK;
}

/* Images and the folders of classes are named by numbers. `subfolder` is empty or ends in a slash. */
static fg_status search_images(folder_search *search, const char *subfolder, fg_error *error) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", search->target->before, subfolder);
    DIR *folder = opendir(path);
    fg_status status = FG_OK;
    for (struct dirent *entry; folder && status == FG_OK && !search->found[0] && (entry = readdir(folder));) {
        const char *ending = entry->d_name + strspn(entry->d_name, "0123456789");
        if (ending == entry->d_name)
            continue;
        char name[2 * NAME_MAX + 4];
        snprintf(name, sizeof name, "%.*s%s%s", NAME_MAX + 1, subfolder, entry->d_name, *ending ? "" : "/");
        if (strcmp(ending, ".png") == 0 || strcmp(ending, ".jpg") == 0)
            status = check_image(search, name, error);
        else if (!*ending && !*subfolder)
            status = search_images(search, name, error);
    }
    if (folder)
        closedir(folder);
    return status;
}

static bool is_own_shard(const folder_search *search, const char *file_name) {
    bool is_shard;
    return fg_target_matches(search->target, file_name, search->shard_count, &is_shard) && is_shard;
}

/* Finds a shard of this run that the manifest lists or plans. A version 1 manifest has no pattern. */
static bool find_common_shard(const folder_search *search, const fg_stored_manifest *other,
                              char name[PATH_MAX]) {
    fg_target planned;
    fg_error ignored;
    bool has_pattern =
        fg_target_parse(other->pattern, search->target->format, true, &planned, &ignored) == FG_OK;
    for (uint64_t i = 0; i < (has_pattern ? other->shard_count : other->entry_count); i++) {
        if (has_pattern)
            fg_target_path(&planned, i, name);
        else
            snprintf(name, PATH_MAX, "%s", other->entries[i].file);
        if (is_own_shard(search, name))
            return true;
    }
    return false;
}

/* A file that is no manifest of ours is no concern here. */
static fg_status check_other_manifest(const folder_search *search, const char *name, fg_error *error) {
    const char *before = search->target->before;
    char path[PATH_MAX], shard[PATH_MAX];
    snprintf(path, sizeof path, "%.*s%s", (int)(fg_path_name(before) - before), before, name);
    fg_stored_manifest other = {0};
    fg_error ignored;
    bool overlaps = !fg_path_is_stream(path) && fg_manifest_read(path, &other, &ignored) == FG_OK &&
                    find_common_shard(search, &other, shard);
    fg_stored_manifest_free(&other);
    if (!overlaps)
        return FG_OK;
    return FG_FAIL(
        error, FG_BAD_INPUT,
        "%s: would overwrite %s, a shard of %s (choose another name, such as one with a - before the %%d)",
        search->target->name, shard, path);
}

static fg_status search_shards(folder_search *search, fg_error *error) {
    char path[PATH_MAX], own_manifest[PATH_MAX];
    fg_target_manifest_path(search->target, own_manifest);
    fg_path_folder(own_manifest, path);
    DIR *folder = opendir(path);
    fg_status status = FG_OK;
    for (struct dirent *entry; folder && status == FG_OK && (entry = readdir(folder));) {
        const char *name = entry->d_name;
        bool is_shard;
        if (fg_path_ends_with(name, "manifest.json") && strcmp(name, fg_path_name(own_manifest)) != 0)
            status = check_other_manifest(search, name, error);
        else if (fg_target_matches(search->target, name, search->shard_count, &is_shard) && !is_shard)
            snprintf(search->found, sizeof search->found, "%s", name);
    }
    if (folder)
        closedir(folder);
    return status;
}

fg_status fg_check_other_runs(const fg_output_config *config, const fg_output_owner *owner,
                              const fg_target *target, uint64_t shard_count, fg_error *error) {
    folder_search search = {config, owner, target, shard_count, ""};
    if (target->digits)
        FG_TRY(search_shards(&search, error));
    else if (fg_target_is(target, FG_FORMAT_IS_FOLDER))
        FG_TRY(search_images(&search, "", error));
    if (search.found[0])
        config->options.warn(
            "%s: the folder already holds %s of another run, such as %s; they stay, so a tool "
            "that reads the folder will mix them with this run's",
            target->name, target->digits ? "shards" : "images", search.found);
    return FG_OK;
}
