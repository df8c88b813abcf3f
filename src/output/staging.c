#include "output/staging.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* An existing folder may be a mount point, or in one that is read-only, so its staging lies inside it. */
static void hidden_path(const char *path, bool inside, char hidden[PATH_MAX]) {
    if (inside)
        snprintf(hidden, PATH_MAX, "%s/.facegen-partial", path);
    else
        fg_path_hidden(path, "partial", hidden);
}

/* Moves the folder's files to the folder `destination` or, if that is negative, deletes them; then removes
 * the folder. Returns 0 or an errno. */
static int empty_folder(const char *path, int destination) {
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0)
        return errno;
    DIR *folder = fdopendir(descriptor);
    int cause = folder ? 0 : errno;
    for (struct dirent *entry; folder && !cause && (entry = readdir(folder));) {
        const char *name = entry->d_name;
        if (name[0] != '.' && (destination < 0 ? unlinkat(descriptor, name, 0)
                                               : renameat(descriptor, name, destination, name)) != 0)
            cause = errno;
    }
    if (folder)
        closedir(folder);
    else
        close(descriptor);
    return cause || rmdir(path) == 0 ? cause : errno;
}

void fg_staging_sweep(const char *path) {
    for (int inside = 0; inside < 2; inside++) {
        char hidden[PATH_MAX];
        hidden_path(path, inside, hidden);
        empty_folder(hidden, -1);
    }
}

fg_status fg_staging_open(const char *path, fg_staging *staging, fg_error *error) {
    *staging = (fg_staging){0};
    snprintf(staging->path, sizeof staging->path, "%s", path);
    fg_staging_sweep(path);
    hidden_path(path, access(path, F_OK) == 0, staging->hidden);
    if (mkdir(staging->hidden, 0777) != 0)
        return fg_cannot_write(path, errno, errno == ENOSPC ? FG_FAILURE : FG_BAD_INPUT, error);
    staging->open = true;
    staging->descriptor = open(staging->hidden, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return staging->descriptor >= 0 ? FG_OK : fg_cannot_write(path, errno, FG_FAILURE, error);
}

fg_status fg_staging_write(const fg_staging *staging, const char *name, const void *data, size_t size,
                           fg_error *error) {
    int descriptor = openat(staging->descriptor, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    int cause = descriptor < 0 ? errno : fg_write_at(descriptor, 0, data, size);
    if (descriptor >= 0 && close(descriptor) != 0 && !cause)
        cause = errno;
    return cause ? FG_FAIL(error, FG_FAILURE, "%s/%s: cannot write: %s", staging->path, name, strerror(cause))
                 : FG_OK;
}

fg_status fg_staging_commit(fg_staging *staging, fg_error *error) {
    int existing = open(staging->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC), cause = 0;
    if (existing >= 0) {
        cause = empty_folder(staging->hidden, existing);
        close(existing);
    } else if (rename(staging->hidden, staging->path) != 0) {
        cause = errno;
    }
    return cause ? fg_cannot_write(staging->path, cause, FG_FAILURE, error) : FG_OK;
}

void fg_staging_close(fg_staging *staging) {
    if (staging->open && staging->descriptor >= 0)
        close(staging->descriptor);
    if (staging->open)
        empty_folder(staging->hidden, -1);
    staging->open = false;
}
