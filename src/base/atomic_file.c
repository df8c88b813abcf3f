#include "base/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    PATH_ROOM = 64,             /* what a hidden name may add to a path */
    WRITEBACK_BYTES = 64 << 20, /* shorter stretches make the disk slower */
};

static void remove_private(const fg_atomic_file *file, const char *role) {
    char hidden[PATH_MAX];
    fg_path_private(file->path, role, hidden);
    unlink(hidden);
}

static fg_status open_device(fg_atomic_file *file, const struct stat *existing, fg_error *error) {
    if (S_ISCHR(existing->st_mode)) {
        file->descriptor = open(file->path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
        file->open = file->in_place = file->descriptor >= 0;
        if (file->open && lseek(file->descriptor, 0, SEEK_CUR) >= 0)
            return FG_OK;
        fg_atomic_file_close(file);
    }
    return FG_FAIL(error, FG_BAD_INPUT, "%s: is a %s (expected a file name)", file->path,
                   S_ISDIR(existing->st_mode) ? "directory" : "pipe or device");
}

static fg_status create(fg_atomic_file *file, fg_error *error) {
    char path[PATH_MAX];
    fg_path_folder(file->path, path);
    bool can_name_later = access("/proc/self/fd", X_OK) == 0;
    file->descriptor = can_name_later ? open(path, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666) : -1;
    if (file->descriptor < 0) {
        fg_path_private(file->path, "partial", path);
        file->descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (file->descriptor < 0)
            return fg_cannot_write(file->path, errno, errno == ENOSPC ? FG_FAILURE : FG_BAD_INPUT, error);
        file->hidden_name = true;
    }
    file->open = true;
    return FG_OK;
}

fg_status fg_atomic_file_open(const char *path, fg_atomic_file *file, fg_error *error) {
    *file = (fg_atomic_file){0};
    if (strlen(path) >= PATH_MAX - PATH_ROOM)
        return fg_cannot_write(path, ENAMETOOLONG, FG_BAD_INPUT, error);
    snprintf(file->path, sizeof file->path, "%s", path);
    struct stat existing, link;
    if (stat(path, &existing) != 0)
        return errno == ENOENT && *path ? create(file, error)
                                        : fg_cannot_write(path, errno, FG_BAD_INPUT, error);
    if (!S_ISREG(existing.st_mode))
        return open_device(file, &existing, error);
    bool linked = lstat(path, &link) == 0 && S_ISLNK(link.st_mode);
    if (access(path, W_OK) != 0 || (linked && !realpath(path, file->path)))
        return fg_cannot_write(path, errno, FG_BAD_INPUT, error);
    FG_TRY(create(file, error));
    (void)fchmod(file->descriptor, existing.st_mode & 0777); /* some file systems have no modes */
    return FG_OK;
}

bool fg_path_is_stream(const char *path) {
    struct stat existing;
    return strcmp(path, "-") == 0 || (stat(path, &existing) == 0 && S_ISFIFO(existing.st_mode));
}

fg_status fg_atomic_file_open_stream(const char *path, fg_atomic_file *file, fg_error *error) {
    bool standard = strcmp(path, "-") == 0;
    *file = (fg_atomic_file){.in_place = true, .is_stream = true};
    snprintf(file->path, sizeof file->path, "%s", standard ? "standard output" : path);
    file->descriptor = standard ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_WRONLY | O_CLOEXEC);
    file->open = file->descriptor >= 0;
    return file->open ? FG_OK : fg_cannot_write(file->path, errno, FG_BAD_INPUT, error);
}

/* Whoever started the program may have made its standard output non-blocking. */
static int write_stream(int descriptor, const uint8_t *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(descriptor, data + done, size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno == EAGAIN)
            (void)poll(&(struct pollfd){descriptor, POLLOUT, 0}, 1,
                       -1); /* the next write reports a failure */
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

/* Sends each stretch of WRITEBACK_BYTES to the disk once a write has reached its end, without waiting for
 * it, so that little is left for the flush. Only the flush is relied on, and it reports any failure. */
static void start_writeback(int descriptor, uint64_t offset, size_t size) {
    uint64_t begin = offset - offset % WRITEBACK_BYTES,
             end = offset + size - (offset + size) % WRITEBACK_BYTES;
    if (end > begin)
        (void)sync_file_range(descriptor, (off_t)begin, (off_t)(end - begin), SYNC_FILE_RANGE_WRITE);
}

fg_status fg_atomic_file_write(const fg_atomic_file *file, uint64_t offset, const void *data, size_t size,
                               fg_error *error) {
    int cause = file->is_stream ? write_stream(file->descriptor, data, size)
                                : fg_write_at(file->descriptor, offset, data, size);
    if (!cause && file->flush && !file->defers_flush && !file->in_place)
        start_writeback(file->descriptor, offset, size);
    return cause ? fg_cannot_write(file->path, cause, FG_FAILURE, error) : FG_OK;
}

void fg_atomic_file_reserve(const fg_atomic_file *file, uint64_t size) {
    if (!file->in_place)
        (void)fallocate(file->descriptor, 0, 0, (off_t)size); /* writing reports whatever is wrong */
}

void fg_atomic_file_reserve_ahead(fg_atomic_file *file, uint64_t offset, uint64_t size) {
    if (file->in_place)
        return;
    (void)fallocate(file->descriptor, FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size);
    file->reserved_ahead = offset + size;
}

static bool free_unused_blocks(int descriptor) {
    struct stat file;
    return fstat(descriptor, &file) == 0 && ftruncate(descriptor, file.st_size) == 0;
}

/* A pipe, a device and a file system that cannot flush say EINVAL. */
static int flush_file(int descriptor) {
    return fsync(descriptor) == 0 || errno == EINVAL ? 0 : -1;
}

static fg_status flush_folder_of(const char *path, int (*flush)(int descriptor), fg_error *error) {
    char folder[PATH_MAX];
    fg_path_folder(path, folder);
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0 && errno == EACCES) { /* a folder that may only be written to cannot be opened */
        sync();
        return FG_OK;
    }
    int cause = descriptor >= 0 && flush(descriptor) == 0 ? 0 : errno;
    if (descriptor >= 0)
        close(descriptor);
    return cause ? fg_cannot_write(path, cause, FG_FAILURE, error) : FG_OK;
}

fg_status fg_flush_name(const char *path, fg_error *error) {
    return flush_folder_of(path, flush_file, error);
}

fg_status fg_flush_file_system(const char *path, fg_error *error) {
    return flush_folder_of(path, syncfs, error);
}

int fg_write_and_close(int descriptor, const void *data, size_t size) {
    int cause = fg_write_at(descriptor, 0, data, size);
    return close(descriptor) == 0 || cause ? cause : errno;
}

/* NFS reports a full disk only on close. */
fg_status fg_atomic_file_seal(fg_atomic_file *file, fg_error *error) {
    if (!file->open)
        return FG_OK;
    if (!file->hidden_name && !file->in_place) {
        char self[64], hidden[PATH_MAX];
        snprintf(self, sizeof self, "/proc/self/fd/%d", file->descriptor);
        fg_path_private(file->path, "partial", hidden);
        if (linkat(AT_FDCWD, self, AT_FDCWD, hidden, AT_SYMLINK_FOLLOW) != 0)
            return fg_cannot_write(file->path, errno, FG_FAILURE, error);
        file->hidden_name = true;
    }
    if ((file->reserved_ahead && !free_unused_blocks(file->descriptor)) ||
        (file->flush && flush_file(file->descriptor) != 0))
        return fg_cannot_write(file->path, errno, FG_FAILURE, error);
    file->open = false;
    return close(file->descriptor) == 0 ? FG_OK : fg_cannot_write(file->path, errno, FG_FAILURE, error);
}

fg_status fg_cannot_publish(const char *path, int cause, fg_error *error) {
    if (cause != ENOENT && cause != ESTALE)
        return fg_cannot_write(path, cause, FG_FAILURE, error);
    return FG_FAIL(error, FG_FAILURE,
                   "%s: cannot write: its unfinished data was removed, as by another run on the same output",
                   path);
}

static fg_status publish(fg_atomic_file *file, bool may_be_undone, fg_error *error) {
    char hidden[PATH_MAX];
    if (file->in_place)
        return FG_OK;
    if (may_be_undone) {
        fg_path_private(file->path, "earlier", hidden);
        file->replaces = access(file->path, F_OK) == 0;
        file->backed_up = file->replaces && link(file->path, hidden) == 0;
    }
    fg_path_private(file->path, "partial", hidden);
    if (rename(hidden, file->path) != 0)
        return fg_cannot_publish(file->path, errno, error);
    file->hidden_name = false;
    return FG_OK;
}

static void undo(fg_atomic_file *file) {
    char earlier[PATH_MAX];
    fg_path_private(file->path, "earlier", earlier);
    if (file->backed_up)
        (void)rename(earlier, file->path); /* if even that fails, the hidden name keeps the file */
    else if (!file->replaces && !file->in_place)
        unlink(file->path);
    file->backed_up = false;
}

fg_status fg_atomic_files_commit(fg_atomic_file *const *files, size_t count, fg_error *error) {
    for (size_t i = 0; i < count; i++)
        FG_TRY(fg_atomic_file_seal(files[i], error));
    for (size_t i = 0; i < count; i++) {
        if (publish(files[i], i + 1 < count, error) != FG_OK) {
            while (i > 0)
                undo(files[--i]);
            return FG_FAILURE;
        }
    }
    for (size_t i = 0; i < count; i++)
        if (files[i]->flush && !files[i]->in_place)
            FG_TRY(fg_flush_name(files[i]->path, error));
    return FG_OK;
}

void fg_atomic_file_close(fg_atomic_file *file) {
    if (file->open)
        close(file->descriptor);
    if (file->hidden_name)
        remove_private(file, "partial");
    if (file->backed_up)
        remove_private(file, "earlier");
    file->open = file->hidden_name = file->backed_up = false;
}

fg_status fg_file_write(const char *path, const void *data, size_t size, bool flush, fg_error *error) {
    fg_atomic_file file;
    fg_atomic_file *files[] = {&file};
    FG_TRY(fg_atomic_file_open(path, &file, error));
    file.flush = flush;
    fg_status status = fg_atomic_file_write(&file, 0, data, size, error);
    if (status == FG_OK)
        status = fg_atomic_files_commit(files, 1, error);
    fg_atomic_file_close(&file);
    return status;
}
