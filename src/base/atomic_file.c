#include "base/atomic_file.h"

#include "base/crc32.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LONGEST_PLAIN_NAME = 200, /* leaves room below NAME_MAX for a role */
    PATH_ROOM = 64,           /* what a hidden name may add to a path */
};

void fg_path_hidden(const char *path, const char *role, char hidden[PATH_MAX]) {
    const char *name = fg_path_name(path);
    char hash[16] = "";
    if (strlen(name) > LONGEST_PLAIN_NAME)
        snprintf(hash, sizeof hash, "-%08x", (unsigned)fg_crc32(0, name, strlen(name)));
    snprintf(hidden, PATH_MAX, "%.*s.%.*s%s.facegen-%s", (int)(name - path), path, LONGEST_PLAIN_NAME, name,
             hash, role);
}

void fg_path_folder(const char *path, char folder[PATH_MAX]) {
    int length = (int)(fg_path_name(path) - path);
    snprintf(folder, PATH_MAX, "%.*s", length > 1 ? length - 1 : 1, length ? path : ".");
}

static void remove_hidden(const char *path, const char *role) {
    char hidden[PATH_MAX];
    fg_path_hidden(path, role, hidden);
    unlink(hidden);
}

void fg_atomic_file_sweep(const char *path) {
    remove_hidden(path, "partial");
    remove_hidden(path, "earlier");
}

static fg_status open_device(fg_atomic_file *draft, const struct stat *facts, fg_error *error) {
    if (S_ISCHR(facts->st_mode)) {
        draft->descriptor = open(draft->path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
        draft->open = draft->in_place = draft->descriptor >= 0;
        if (draft->open && lseek(draft->descriptor, 0, SEEK_CUR) >= 0)
            return FG_OK;
        fg_atomic_file_close(draft);
    }
    return FG_FAIL(error, FG_BAD_INPUT, "%s: is a %s (expected a file name)", draft->path,
                   S_ISDIR(facts->st_mode) ? "directory" : "pipe or device");
}

static fg_status create(fg_atomic_file *draft, fg_error *error) {
    char path[PATH_MAX];
    fg_atomic_file_sweep(draft->path);
    fg_path_folder(draft->path, path);
    bool can_name_later = access("/proc/self/fd", X_OK) == 0;
    draft->descriptor = can_name_later ? open(path, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666) : -1;
    if (draft->descriptor < 0) {
        fg_path_hidden(draft->path, "partial", path);
        draft->descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (draft->descriptor < 0)
            return fg_cannot_write(draft->path, errno, errno == ENOSPC ? FG_FAILURE : FG_BAD_INPUT, error);
        draft->hidden_name = true;
    }
    draft->open = true;
    return FG_OK;
}

fg_status fg_atomic_file_open(const char *path, fg_atomic_file *draft, fg_error *error) {
    *draft = (fg_atomic_file){0};
    if (strlen(path) >= PATH_MAX - PATH_ROOM)
        return fg_cannot_write(path, ENAMETOOLONG, FG_BAD_INPUT, error);
    snprintf(draft->path, sizeof draft->path, "%s", path);
    struct stat facts, link;
    if (stat(path, &facts) != 0)
        return errno == ENOENT && *path ? create(draft, error)
                                        : fg_cannot_write(path, errno, FG_BAD_INPUT, error);
    if (!S_ISREG(facts.st_mode))
        return open_device(draft, &facts, error);
    bool linked = lstat(path, &link) == 0 && S_ISLNK(link.st_mode);
    if (access(path, W_OK) != 0 || (linked && !realpath(path, draft->path)))
        return fg_cannot_write(path, errno, FG_BAD_INPUT, error);
    FG_TRY(create(draft, error));
    (void)fchmod(draft->descriptor, facts.st_mode & 0777); /* some file systems have no modes */
    return FG_OK;
}

fg_status fg_atomic_file_write(const fg_atomic_file *draft, uint64_t offset, const void *data, size_t size,
                               fg_error *error) {
    int cause = fg_write_at(draft->descriptor, offset, data, size);
    return cause ? fg_cannot_write(draft->path, cause, FG_FAILURE, error) : FG_OK;
}

void fg_atomic_file_reserve(const fg_atomic_file *draft, uint64_t size) {
    (void)fallocate(draft->descriptor, 0, 0, (off_t)size); /* writing reports whatever is wrong */
}

/* NFS reports a full disk only on close. */
fg_status fg_atomic_file_seal(fg_atomic_file *draft, fg_error *error) {
    if (!draft->open)
        return FG_OK;
    if (!draft->hidden_name && !draft->in_place) {
        char self[64], hidden[PATH_MAX];
        snprintf(self, sizeof self, "/proc/self/fd/%d", draft->descriptor);
        fg_path_hidden(draft->path, "partial", hidden);
        if (linkat(AT_FDCWD, self, AT_FDCWD, hidden, AT_SYMLINK_FOLLOW) != 0)
            return fg_cannot_write(draft->path, errno, FG_FAILURE, error);
        draft->hidden_name = true;
    }
    draft->open = false;
    return close(draft->descriptor) == 0 ? FG_OK : fg_cannot_write(draft->path, errno, FG_FAILURE, error);
}

static fg_status publish(fg_atomic_file *draft, bool may_be_undone, fg_error *error) {
    char hidden[PATH_MAX];
    if (draft->in_place)
        return FG_OK;
    if (may_be_undone) {
        fg_path_hidden(draft->path, "earlier", hidden);
        draft->replaces = access(draft->path, F_OK) == 0;
        draft->backed_up = draft->replaces && link(draft->path, hidden) == 0;
    }
    fg_path_hidden(draft->path, "partial", hidden);
    if (rename(hidden, draft->path) != 0)
        return fg_cannot_write(draft->path, errno, FG_FAILURE, error);
    draft->hidden_name = false;
    return FG_OK;
}

static void undo(fg_atomic_file *draft) {
    char earlier[PATH_MAX];
    fg_path_hidden(draft->path, "earlier", earlier);
    if (draft->backed_up)
        (void)rename(earlier, draft->path); /* if even that fails, the hidden name keeps the file */
    else if (!draft->replaces && !draft->in_place)
        unlink(draft->path);
    draft->backed_up = false;
}

fg_status fg_atomic_files_commit(fg_atomic_file *const *drafts, size_t count, fg_error *error) {
    for (size_t i = 0; i < count; i++)
        FG_TRY(fg_atomic_file_seal(drafts[i], error));
    for (size_t i = 0; i < count; i++) {
        if (publish(drafts[i], i + 1 < count, error) != FG_OK) {
            while (i > 0)
                undo(drafts[--i]);
            return FG_FAILURE;
        }
    }
    return FG_OK;
}

void fg_atomic_file_close(fg_atomic_file *draft) {
    if (draft->open)
        close(draft->descriptor);
    if (draft->hidden_name)
        remove_hidden(draft->path, "partial");
    if (draft->backed_up)
        remove_hidden(draft->path, "earlier");
    draft->open = draft->hidden_name = draft->backed_up = false;
}

fg_status fg_file_write(const char *path, const void *data, size_t size, fg_error *error) {
    fg_atomic_file draft;
    fg_atomic_file *drafts[] = {&draft};
    FG_TRY(fg_atomic_file_open(path, &draft, error));
    fg_status status = fg_atomic_file_write(&draft, 0, data, size, error);
    if (status == FG_OK)
        status = fg_atomic_files_commit(drafts, 1, error);
    fg_atomic_file_close(&draft);
    return status;
}
