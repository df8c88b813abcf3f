#include "output/preflight.h"

#include "base/allocate.h"
#include "base/files.h"
#include "base/opened_files.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    const fg_output_config *config;
    const fg_output_owner *owner;
    uint64_t shard_count;
    fg_preflight *preflight;
    char (*real_paths)[PATH_MAX]; /* of all that has been checked but the shards */
    size_t path_count;
    fg_opened_file *inputs;
} path_checker;

static fg_status make_parents(const path_checker *checker, const char *path, fg_error *error) {
    fg_preflight *preflight = checker->preflight;
    fg_made_folders *made = &preflight->made[preflight->made_count++];
    for (const char *slash = path && *path ? strchr(path + 1, '/') : NULL; slash;
         slash = strchr(slash + 1, '/')) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        if (access(folder, F_OK) == 0)
            continue;
        if (mkdir(folder, 0777) != 0 && errno != EEXIST)
            return fg_cannot_write(folder, errno, FG_BAD_INPUT, error);
        memcpy(made->deepest, folder, sizeof folder);
        made->count++;
        if (!checker->config->options.no_flush)
            FG_TRY(fg_flush_name(folder, error));
    }
    return FG_OK;
}

/* Checks what already lies at the path. */
static fg_status check_existing(const path_checker *checker, const char *path, bool folder, fg_error *error) {
    struct stat output, other;
    if ((strcmp(path, "-") == 0 ? fstat(STDOUT_FILENO, &output) : stat(path, &output)) != 0)
        return errno == ENOENT ? FG_OK : fg_cannot_write(path, errno, FG_BAD_INPUT, error);
    if (S_ISDIR(output.st_mode) != folder)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: is a %s", path,
                       folder ? "file (expected a directory)" : "directory (expected a file name)");
    const char *input = S_ISREG(output.st_mode) ? fg_opened_files_find(checker->inputs, &output) : NULL;
    if (input)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: would replace the input %s (choose another name)", path,
                       input);
    bool is_log =
        !S_ISCHR(output.st_mode) && fstat(STDERR_FILENO, &other) == 0 && fg_is_same_file(&other, &output);
    if (is_log)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: is also standard error, so messages would damage it", path);
    bool writable = strcmp(path, "-") == 0 || access(path, W_OK) == 0;
    return writable ? FG_OK : fg_cannot_write(path, errno, FG_BAD_INPUT, error);
}

/* One spelling for each place, whether or not a file is there yet. It is empty for a device. */
static fg_status find_real_path(const char *path, char real[PATH_MAX], fg_error *error) {
    struct stat file;
    bool is_device = stat(path, &file) == 0 && !S_ISREG(file.st_mode) && !S_ISDIR(file.st_mode);
    snprintf(real, PATH_MAX, "%s", fg_path_is_stream(path) ? path : "");
    if (*real || is_device || realpath(path, real))
        return FG_OK;
    char folder[PATH_MAX];
    fg_path_folder(path, folder);
    if (!realpath(folder, real) || access(folder, W_OK) != 0)
        return fg_cannot_write(path, errno, FG_BAD_INPUT, error);
    size_t length = strlen(real);
    snprintf(real + length, PATH_MAX - length, "/%s", fg_path_name(path));
    return FG_OK;
}

/* Refuses a path that is also a shard of one of the first `target_count` outputs. */
static fg_status check_not_a_shard(const path_checker *checker, const char *path, size_t target_count,
                                   fg_error *error) {
    for (const fg_target *other = checker->config->targets; other < checker->config->targets + target_count;
         other++)
        if (fg_target_has_shard(other, path, checker->shard_count))
            return FG_FAIL(error, FG_BAD_INPUT, "%s: is named as an output twice", path);
    return FG_OK;
}

/* Checks one path that is not a shard. */
static fg_status check_path(path_checker *checker, const char *path, bool folder, fg_error *error) {
    char *real = checker->real_paths[checker->path_count];
    FG_TRY(check_existing(checker, path, folder, error));
    FG_TRY(find_real_path(path, real, error));
    for (size_t i = 0; i < checker->path_count; i++)
        if (*real && strcmp(checker->real_paths[i], real) == 0)
            return FG_FAIL(error, FG_BAD_INPUT, "%s: is named as an output twice", path);
    checker->path_count++;
    return check_not_a_shard(checker, path, checker->config->target_count, error);
}

/* A folder is locked only for this run's images, so that the jobs of an array can fill it together. */
static fg_status check_and_lock(path_checker *checker, const char *path, const char *name, bool folder,
                                fg_error *error) {
    const char *real = checker->real_paths[checker->path_count];
    FG_TRY(check_path(checker, path, folder, error));
    if (!*real || fg_path_is_stream(path))
        return FG_OK;
    fg_range numbers = folder ? fg_selection_span(&checker->config->numbers) : (fg_range){0, 1};
    return fg_lock_take(real, name, numbers, &checker->preflight->locks[checker->preflight->lock_count++],
                        error);
}

/* Pictures written into a folder that the run reads would replace its own, or be read by the next run. */
static fg_status check_apart_from_sources(const fg_output_owner *owner, const fg_target *target,
                                          const char *path, fg_error *error) {
    bool is_folder = fg_target_is(target, FG_FORMAT_IS_FOLDER);
    if (!is_folder && !(fg_target_is(target, FG_FORMAT_IS_SHEET) && !fg_path_is_stream(path)))
        return FG_OK;
    for (size_t i = 0; i < FG_LENGTH(owner->image_sources); i++) {
        const char *source = owner->image_sources[i];
        if (source && fg_is_folder(source) &&
            (fg_path_lies_within(path, source) || (is_folder && fg_path_lies_within(source, path))))
            return FG_FAIL(error, FG_BAD_INPUT,
                           "%s: overlaps %s, which this run reads, so their pictures would be mixed (choose "
                           "another folder)",
                           target->name, source);
    }
    return FG_OK;
}

/* A sharded output is locked by its manifest. */
static fg_status check_target(path_checker *checker, size_t index, fg_error *error) {
    const fg_target *target = &checker->config->targets[index];
    bool folder = fg_target_is(target, FG_FORMAT_IS_FOLDER);
    if (!target->digits && !folder && fg_path_is_stream(target->before) &&
        !fg_target_is(target, FG_FORMAT_STREAMS))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: is a pipe, and %s is not written from start to end (use .npy, .tar or .png)",
                       target->name, target->format->ending);
    if (!target->digits) {
        FG_TRY(check_apart_from_sources(checker->owner, target, target->before, error));
        return check_and_lock(checker, target->before, target->name, folder, error);
    }
    char path[PATH_MAX];
    for (uint64_t shard = 0; shard < checker->shard_count; shard++) {
        fg_target_path(target, shard, path);
        FG_TRY(check_apart_from_sources(checker->owner, target, path, error));
        FG_TRY(check_existing(checker, path, folder, error));
        FG_TRY(check_not_a_shard(checker, path, index, error));
        if (fg_path_is_stream(path))
            return FG_FAIL(error, FG_BAD_INPUT, "%s: is a pipe (expected a file name, as it is a shard)",
                           path);
    }
    fg_target_manifest_path(target, path);
    return check_and_lock(checker, path, target->name, false, error);
}

static fg_status check_all(path_checker *checker, fg_error *error) {
    const fg_output_config *config = checker->config;
    const fg_output_owner *owner = checker->owner;
    const char *latents_path = fg_output_latents_file(&config->options);
    for (size_t i = 0; i < config->target_count; i++)
        FG_TRY(make_parents(checker, config->targets[i].before, error));
    FG_TRY(make_parents(checker, latents_path, error));
    for (size_t i = 0; i < owner->other_count; i++)
        FG_TRY(make_parents(checker, owner->others[i], error));

    for (size_t i = 0; i < config->target_count; i++)
        FG_TRY(check_target(checker, i, error));
    if (latents_path)
        FG_TRY(check_and_lock(checker, latents_path, latents_path, false, error));
    for (size_t i = 0; i < owner->other_count; i++)
        if (owner->others[i])
            FG_TRY(check_path(checker, owner->others[i], false, error));
    return FG_OK;
}

fg_status fg_preflight_run(const fg_output_config *config, const fg_output_owner *owner, uint64_t shard_count,
                           fg_preflight *preflight, fg_error *error) {
    size_t path_count = config->target_count + 1 + owner->other_count;
    path_checker checker = {config, owner, shard_count, preflight, NULL, 0, NULL};
    FG_TRY(FG_ALLOCATE(preflight->made, path_count, "the outputs' paths", error));
    FG_TRY(FG_ALLOCATE(checker.real_paths, path_count, "the outputs' paths", error));
    checker.inputs = fg_opened_files_take();
    fg_status status = check_all(&checker, error);
    fg_opened_files_free(checker.inputs);
    free(checker.real_paths);
    return status;
}

void fg_preflight_release(fg_preflight *preflight) {
    for (size_t i = 0; i < preflight->lock_count; i++)
        fg_lock_release(&preflight->locks[i]);
    for (size_t i = preflight->made_count; i-- > 0;) {
        for (fg_made_folders *made = &preflight->made[i]; made->count > 0 && rmdir(made->deepest) == 0;
             made->count--) {
            char parent[PATH_MAX];
            fg_path_folder(made->deepest, parent);
            memcpy(made->deepest, parent, sizeof parent);
        }
    }
    free(preflight->made);
}
