#include "output/atomic_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FOLDER_FLAGS = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
    NO_FOLDER = -1,
};

void fg_atomic_folder_hidden(const char *path, uint64_t run_number, bool inside, char hidden[PATH_MAX]) {
    char role[32] = "partial";
    if (run_number)
        snprintf(role, sizeof role, "partial-%" PRIu64, run_number);
    if (inside)
        snprintf(hidden, PATH_MAX, "%s/.facegen-%s", path, role);
    else
        fg_path_hidden(path, role, hidden);
}

static int empty_folder(int parent, const char *name, int destination);

/* Like empty_folder, for one entry of a folder. */
static int move_entry(int folder, const char *name, int destination) {
    if (destination == NO_FOLDER) {
        if (unlinkat(folder, name, 0) == 0)
            return 0;
        return errno == EISDIR || errno == EPERM ? empty_folder(folder, name, NO_FOLDER) : errno;
    }
    if (renameat(folder, name, destination, name) == 0)
        return 0;
    int existing = errno == ENOTEMPTY || errno == EEXIST ? openat(destination, name, FOLDER_FLAGS) : -1;
    if (existing < 0)
        return errno;
    int cause = empty_folder(folder, name, existing);
    close(existing);
    return cause;
}

/* Moves a folder's entries into `destination`, or deletes them if that is NO_FOLDER, and removes the folder.
 * Returns 0 or an errno. */
static int empty_folder(int parent, const char *name, int destination) {
    int descriptor = openat(parent, name, FOLDER_FLAGS | O_NOFOLLOW);
    if (descriptor < 0)
        return errno;
    DIR *folder = fdopendir(descriptor);
    int cause = folder ? 0 : errno;
    for (struct dirent *entry; folder && !cause && (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            cause = move_entry(descriptor, entry->d_name, destination);
    if (folder)
        closedir(folder);
    else
        close(descriptor);
    return cause || unlinkat(parent, name, AT_REMOVEDIR) == 0 ? cause : errno;
}

void fg_atomic_folder_remove(const char *hidden) {
    empty_folder(AT_FDCWD, hidden, NO_FOLDER);
}

fg_status fg_atomic_folder_open(const char *path, uint64_t run_number, fg_atomic_folder *folder,
                                fg_error *error) {
    *folder = (fg_atomic_folder){.merges = access(path, F_OK) == 0};
    snprintf(folder->path, sizeof folder->path, "%s", path);
    fg_atomic_folder_hidden(path, run_number, folder->merges, folder->hidden);
    fg_path_add_token(folder->hidden, fg_process_token());
    if (mkdir(folder->hidden, 0777) != 0)
        return fg_cannot_write(path, errno, errno == ENOSPC ? FG_FAILURE : FG_BAD_INPUT, error);
    folder->open = true;
    folder->descriptor = open(folder->hidden, FOLDER_FLAGS);
    return folder->descriptor >= 0 ? FG_OK : fg_cannot_write(path, errno, FG_FAILURE, error);
}

static int create_file(int folder, const char *name) {
    const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    int descriptor = openat(folder, name, flags, 0666);
    if (descriptor >= 0 || errno != ENOENT)
        return descriptor;
    char subfolder[PATH_MAX];
    for (const char *slash = name; (slash = strchr(slash, '/')); slash++) {
        snprintf(subfolder, sizeof subfolder, "%.*s", (int)(slash - name), name);
        if (mkdirat(folder, subfolder, 0777) != 0 && errno != EEXIST)
            return -1;
    }
    return openat(folder, name, flags, 0666);
}

fg_status fg_atomic_folder_write(const fg_atomic_folder *folder, const char *name, const void *data,
                                 size_t size, fg_error *error) {
    int descriptor = create_file(folder->descriptor, name);
    int cause = descriptor < 0 ? errno : fg_write_and_close(descriptor, data, size);
    return cause ? FG_FAIL(error, FG_FAILURE, "%s/%s: cannot write: %s", folder->path, name, strerror(cause))
                 : FG_OK;
}

/* Flushing the whole file system is much quicker than flushing each small file. */
fg_status fg_atomic_folder_flush(const fg_atomic_folder *folder, fg_error *error) {
    return syncfs(folder->descriptor) == 0 ? FG_OK : fg_cannot_write(folder->path, errno, FG_FAILURE, error);
}

/* Returns 0 or an errno. */
static int merge(const fg_atomic_folder *folder, const fg_run_record *record) {
    int existing = open(folder->path, FOLDER_FLAGS);
    if (existing < 0)
        return errno;
    int cause = record ? fg_run_record_add(folder->path, *record) : 0;
    if (!cause)
        cause = empty_folder(AT_FDCWD, folder->hidden, existing);
    close(existing);
    return cause;
}

fg_status fg_atomic_folder_commit(fg_atomic_folder *folder, const fg_run_record *record, bool flush,
                                  fg_error *error) {
    int cause = record ? fg_run_record_add(folder->hidden, *record) : 0;
    if (cause)
        return fg_cannot_publish(folder->path, cause, error);
    if (flush)
        FG_TRY(fg_atomic_folder_flush(folder, error));
    /* Another run may make the folder at any time. */
    if (access(folder->path, F_OK) != 0) {
        if (rename(folder->hidden, folder->path) == 0)
            return flush ? fg_flush_name(folder->path, error) : FG_OK;
        if (errno != ENOTEMPTY && errno != EEXIST)
            return fg_cannot_publish(folder->path, errno, error);
    }
    cause = merge(folder, record);
    if (cause)
        return fg_cannot_publish(folder->path, cause, error);
    return flush ? fg_atomic_folder_flush(folder, error) : FG_OK;
}

void fg_atomic_folder_close(fg_atomic_folder *folder) {
    if (folder->open && folder->descriptor >= 0)
        close(folder->descriptor);
    if (folder->open)
        fg_atomic_folder_remove(folder->hidden);
    folder->open = false;
}
