/* A folder that cannot be listed is not checked: writing to it may still work. */
#include "output/other_runs.h"

#include "base/allocate.h"
#include "output/manifest.h"

#include <dirent.h>
#include <stdio.h>
#include <unistd.h>

/* The manifest of another run. */
typedef struct neighbour {
    struct neighbour *next;
    char path[PATH_MAX];
    fg_stored_manifest manifest;
    fg_target planned; /* its `digits` are 0 for a manifest of version 1, which has no pattern */
} neighbour;

static void free_neighbours(neighbour *list) {
    for (neighbour *next; list; list = next) {
        next = list->next;
        fg_stored_manifest_free(&list->manifest);
        free(list);
    }
}

/* A file that is no manifest of ours is left out. */
static fg_status add_neighbour(const char *beside, const char *name, neighbour **list, fg_error *error) {
    neighbour *added;
    FG_TRY(FG_ALLOCATE(added, 1, "another run's manifest", error));
    fg_path_beside(beside, name, added->path);
    fg_error ignored;
    if (fg_path_is_stream(added->path) ||
        fg_manifest_read(added->path, &added->manifest, &ignored) != FG_OK) {
        free_neighbours(added);
        return FG_OK;
    }
    (void)fg_target_parse(added->manifest.pattern, &fg_raw_format, true, &added->planned, &ignored);
    added->next = *list;
    *list = added;
    return FG_OK;
}

static DIR *open_folder_of(const char *path) {
    char folder[PATH_MAX];
    fg_path_folder(path, folder);
    return opendir(folder);
}

/* The manifests in the folder that holds `path`, but for the one named `own`. */
static fg_status read_neighbours(const char *path, const char *own, neighbour **list, fg_error *error) {
    DIR *folder = open_folder_of(path);
    fg_status status = FG_OK;
    for (struct dirent *entry; folder && status == FG_OK && (entry = readdir(folder));)
        if (fg_path_ends_with(entry->d_name, "manifest.json") && strcmp(entry->d_name, own) != 0)
            status = add_neighbour(path, entry->d_name, list, error);
    if (folder)
        closedir(folder);
    return status;
}

static bool is_shard_of(const fg_target *target, uint64_t shard_count, const char *name) {
    bool is_shard;
    return fg_target_matches(target, name, shard_count, &is_shard) && is_shard;
}

/* The manifest that lists or plans a shard of this name, or NULL. */
static const neighbour *find_owner(const neighbour *list, const char *name) {
    for (; list; list = list->next) {
        if (list->planned.digits && is_shard_of(&list->planned, list->manifest.shard_count, name))
            return list;
        for (size_t i = 0; !list->planned.digits && i < list->manifest.entry_count; i++)
            if (strcmp(list->manifest.entries[i].file, name) == 0)
                return list;
    }
    return NULL;
}

static fg_status check_no_common_shard(const fg_target *target, uint64_t shard_count, const neighbour *list,
                                       fg_error *error) {
    for (uint64_t shard = 0; list && shard < shard_count; shard++) {
        char path[PATH_MAX];
        fg_target_path(target, shard, path);
        const neighbour *owner = find_owner(list, fg_path_name(path));
        if (owner)
            return FG_FAIL(error, FG_BAD_INPUT,
                           "%s: would overwrite %s, a shard of %s (choose another name, such as one with a - "
                           "before the %%d)",
                           target->name, fg_path_name(path), owner->path);
    }
    return FG_OK;
}

static fg_status check_no_stale_shard(const fg_target *target, uint64_t shard_count, const neighbour *list,
                                      fg_error *error) {
    DIR *folder = open_folder_of(target->before);
    fg_status status = FG_OK;
    for (struct dirent *entry; folder && status == FG_OK && (entry = readdir(folder));) {
        bool is_own;
        if (fg_target_matches(target, entry->d_name, shard_count, &is_own) && !is_own &&
            !find_owner(list, entry->d_name))
            status =
                FG_FAIL(error, FG_BAD_INPUT,
                        "%s: %s would stay among this run's shards, and be taken for one of them (delete the "
                        "old shards, or choose another name)",
                        target->name, entry->d_name);
    }
    if (folder)
        closedir(folder);
    return status;
}

fg_status fg_check_other_shards(const fg_target *target, uint64_t shard_count, fg_error *error) {
    char own[PATH_MAX];
    fg_target_manifest_path(target, own);
    neighbour *list = NULL;
    fg_status status = read_neighbours(own, fg_path_name(own), &list, error);
    if (status == FG_OK)
        status = check_no_common_shard(target, shard_count, list, error);
    if (status == FG_OK)
        status = check_no_stale_shard(target, shard_count, list, error);
    free_neighbours(list);
    return status;
}

/* `path` is the output's own path, or a folder that holds it. */
static fg_status check_path(const char *output, const char *path, fg_error *error) {
    neighbour *list = NULL;
    fg_status status = read_neighbours(path, "", &list, error);
    const neighbour *owner = find_owner(list, fg_path_name(path));
    if (owner)
        status = FG_FAIL(error, FG_BAD_INPUT, "%s: would change %s, a shard of %s (choose another name)",
                         output, fg_path_name(path), owner->path);
    for (const neighbour *each = list; each; each = each->next)
        if (strcmp(fg_path_name(each->path), fg_path_name(path)) == 0 && each->manifest.version)
            status =
                FG_FAIL(error, FG_BAD_INPUT, "%s: would replace a manifest (choose another name)", output);
    free_neighbours(list);
    return status;
}

fg_status fg_check_not_in_a_manifest(const char *path, fg_error *error) {
    if (!path || fg_path_is_stream(path))
        return FG_OK;
    FG_TRY(check_path(path, path, error));
    char real[PATH_MAX];
    if (!realpath(path, real))
        return FG_OK;
    /* The path may be a link to a shard, or an image within a shard's folder, perhaps in that of its class.
     */
    const int levels = 3;
    for (int level = 0; level < levels && strchr(real, '/'); level++) {
        FG_TRY(check_path(path, real, error));
        *strrchr(real, '/') = '\0';
    }
    return FG_OK;
}
