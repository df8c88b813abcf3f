#include "output/claims.h"

#include "output/format.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* Leaves in `deepest` the last folder that it made, and counts them. */
static fg_status make_folders(const char *path, char deepest[PATH_MAX], int *count, fg_error *error) {
    char folder[PATH_MAX];
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        if (access(folder, F_OK) == 0)
            continue;
        if (mkdir(folder, 0777) != 0 && errno != EEXIST)
            return fg_cannot_write(folder, errno, FG_BAD_INPUT, error);
        memcpy(deepest, folder, sizeof folder);
        ++*count;
    }
    return FG_OK;
}

static bool is_same_file(const char *input, const struct stat *output) {
    struct stat facts;
    return input && (strcmp(input, "-") == 0 ? fstat(STDIN_FILENO, &facts) : stat(input, &facts)) == 0 &&
           facts.st_dev == output->st_dev && facts.st_ino == output->st_ino;
}

/* Checks what already lies at the path. */
static fg_status check_path(const char *path, bool folder, const fg_owner_options *owner, fg_error *error) {
    struct stat facts;
    if (stat(path, &facts) != 0)
        return errno == ENOENT ? FG_OK : fg_cannot_write(path, errno, FG_BAD_INPUT, error);
    if (S_ISDIR(facts.st_mode) != folder)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: is a %s", path,
                       folder ? "file (expected a directory)" : "directory (expected a file name)");
    for (size_t i = 0; i < owner->input_count; i++)
        if (S_ISREG(facts.st_mode) && is_same_file(owner->inputs[i], &facts))
            return FG_FAIL(error, FG_BAD_INPUT, "%s: would replace the input %s (choose another name)", path,
                           owner->inputs[i]);
    return access(path, W_OK) == 0 ? FG_OK : fg_cannot_write(path, errno, FG_BAD_INPUT, error);
}

/* One spelling for each place, whether or not a file is there yet. Empty for a device. */
static fg_status find_real_path(const char *path, char real[PATH_MAX], fg_error *error) {
    struct stat facts;
    real[0] = '\0';
    if ((stat(path, &facts) == 0 && !S_ISREG(facts.st_mode) && !S_ISDIR(facts.st_mode)) ||
        realpath(path, real))
        return FG_OK;
    char folder[PATH_MAX];
    fg_path_folder(path, folder);
    if (!realpath(folder, real) || access(folder, W_OK) != 0)
        return fg_cannot_write(path, errno, FG_BAD_INPUT, error);
    size_t length = strlen(real);
    snprintf(real + length, PATH_MAX - length, "/%s", fg_path_name(path));
    return FG_OK;
}

/* The real paths seen so far. */
typedef struct {
    const fg_owner_options *owner;
    char (*paths)[PATH_MAX];
    size_t count;
} census;

static fg_status enter(census *seen, const char *path, bool folder, fg_error *error) {
    char *real = seen->paths[seen->count];
    FG_TRY(check_path(path, folder, seen->owner, error));
    FG_TRY(find_real_path(path, real, error));
    for (size_t i = 0; i < seen->count; i++)
        if (*real && strcmp(seen->paths[i], real) == 0)
            return FG_FAIL(error, FG_BAD_INPUT, "%s: is named as an output twice", path);
    seen->count++;
    return FG_OK;
}

static fg_status lock_last(const census *seen, const char *name, fg_lock *lock, fg_error *error) {
    const char *real = seen->paths[seen->count - 1];
    return *real ? fg_lock_take(real, name, lock, error) : FG_OK;
}

/* A sharded output is locked by its manifest. */
static fg_status claim_target(census *seen, const fg_target *target, const char *name, uint64_t shard_count,
                              fg_lock *lock, fg_error *error) {
    bool folder = target->format == &fg_folder_format;
    char path[PATH_MAX];
    for (uint64_t shard = 0; shard < shard_count; shard++) {
        fg_target_path(target, shard, path);
        FG_TRY(shard + 1 < shard_count ? check_path(path, folder, seen->owner, error)
                                       : enter(seen, path, folder, error));
    }
    if (target->digits) {
        fg_target_manifest_path(target, path);
        FG_TRY(enter(seen, path, false, error));
    }
    return lock_last(seen, name, lock, error);
}

static bool lies_in(const char *path, const char *folder) {
    return path && strncmp(path, folder, strlen(folder)) == 0 && path[strlen(folder)] == '/';
}

/* A new folder of PNGs appears only when it is whole, unless other outputs need it earlier. */
static bool holds_other_outputs(const fg_output_job *job, const fg_owner_options *owner,
                                const fg_target *target) {
    bool holds = lies_in(owner->latents_path, target->before);
    for (size_t i = 0; i < job->options.name_count; i++)
        holds |= lies_in(job->targets[i].before, target->before);
    for (size_t i = 0; i < owner->other_count; i++)
        holds |= lies_in(owner->others[i], target->before);
    return holds && !target->digits;
}

static fg_status claim_all(const fg_output_job *job, uint64_t shard_count, census *seen, fg_claims *claims,
                           fg_error *error) {
    const fg_owner_options *owner = seen->owner;
    for (size_t i = 0; i < job->options.name_count; i++) {
        const fg_target *target = &job->targets[i];
        const char *path =
            holds_other_outputs(job, owner, target) ? job->options.names[i].path : target->before;
        if (*path && (target->digits || target->format == &fg_folder_format))
            FG_TRY(
                make_folders(path, claims->made_folders[i].deepest, &claims->made_folders[i].count, error));
    }
    for (size_t i = 0; i < job->options.name_count; i++)
        FG_TRY(claim_target(seen, &job->targets[i], job->options.names[i].path, shard_count,
                            &claims->locks[i], error));
    if (owner->latents_path) {
        FG_TRY(enter(seen, owner->latents_path, false, error));
        FG_TRY(lock_last(seen, owner->latents_path, &claims->locks[FG_MAX_OUTPUTS], error));
    }
    for (size_t i = 0; i < owner->other_count; i++)
        if (owner->others[i])
            FG_TRY(enter(seen, owner->others[i], false, error));
    return FG_OK;
}

fg_status fg_claims_take(const fg_output_job *job, const fg_owner_options *owner, uint64_t shard_count,
                         fg_claims *claims, fg_error *error) {
    census seen = {owner, calloc(2 * job->options.name_count + 1 + owner->other_count, PATH_MAX), 0};
    if (!seen.paths)
        return FG_FAIL(error, FG_FAILURE, "out of memory for the outputs");
    fg_status status = claim_all(job, shard_count, &seen, claims, error);
    free(seen.paths);
    return status;
}

void fg_claims_release(fg_claims *claims) {
    for (size_t i = 0; i < FG_LENGTH(claims->locks); i++)
        fg_lock_release(&claims->locks[i]);
    for (size_t i = FG_MAX_OUTPUTS; i-- > 0;) {
        char *folder = claims->made_folders[i].deepest, parent[PATH_MAX];
        for (int *left = &claims->made_folders[i].count; *left > 0 && rmdir(folder) == 0; --*left) {
            fg_path_folder(folder, parent);
            memcpy(folder, parent, sizeof parent);
        }
    }
}
