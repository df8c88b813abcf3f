/* On a local disk the lock is one byte of the output's folder, chosen by the name, so it leaves no file
 * behind. Network file systems share locks only on files: there it is .NAME.facegen-lock, which the next run
 * takes over. A file system that has no locks at all goes unprotected. */
#include "output/lock.h"

#include "base/crc32.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static bool is_local(int folder) {
    struct statfs system;
    if (fstatfs(folder, &system) != 0)
        return false;
    uint32_t type = (uint32_t)system.f_type;
    return type == EXT4_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC || type == TMPFS_MAGIC ||
           type == OVERLAYFS_SUPER_MAGIC || type == 0x58465342 /* XFS */;
}

/* A folder can only be locked for reading, so each run locks first and then looks for another. */
static bool lock_folder(const char *path, fg_lock *lock, bool *in_use) {
    char folder[PATH_MAX];
    fg_path_folder(path, folder);
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    const char *name = fg_path_name(path);
    struct flock mine = {.l_type = F_RDLCK, .l_start = fg_crc32(0, name, strlen(name)), .l_len = 1},
                 other = mine;
    other.l_type = F_WRLCK;
    if (!is_local(descriptor) || fcntl(descriptor, F_OFD_SETLK, &mine) != 0 ||
        fcntl(descriptor, F_OFD_GETLK, &other) != 0) {
        close(descriptor);
        return false;
    }
    lock->descriptor = descriptor;
    lock->held = true;
    *in_use = other.l_type != F_UNLCK;
    return true;
}

static bool still_named(int descriptor, const char *path) {
    struct stat opened, named;
    return fstat(descriptor, &opened) == 0 && stat(path, &named) == 0 && opened.st_ino == named.st_ino;
}

/* An output that cannot even get a lock file is refused later, with the reason. */
static void lock_file(const char *path, fg_lock *lock, bool *in_use) {
    fg_path_hidden(path, "lock", lock->file);
    for (int attempt = 0; attempt < 8 && !lock->held && !*in_use; attempt++) {
        lock->descriptor = open(lock->file, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
        if (lock->descriptor < 0)
            return;
        struct flock whole = {.l_type = F_WRLCK};
        *in_use = fcntl(lock->descriptor, F_OFD_SETLK, &whole) != 0 && (errno == EAGAIN || errno == EACCES);
        lock->held =
            !*in_use && still_named(lock->descriptor, lock->file); /* its last holder may remove it */
        if (!lock->held)
            close(lock->descriptor);
    }
}

fg_status fg_lock_take(const char *path, const char *name, fg_lock *lock, fg_error *error) {
    *lock = (fg_lock){0};
    bool in_use = false;
    if (!lock_folder(path, lock, &in_use))
        lock_file(path, lock, &in_use);
    if (!in_use)
        return FG_OK;
    fg_lock_release(lock);
    return FG_FAIL(error, FG_BAD_INPUT, "%s: is in use by another run (wait for it, or choose another name)",
                   name);
}

void fg_lock_release(fg_lock *lock) {
    if (lock->held && lock->file[0])
        unlink(lock->file);
    if (lock->held)
        close(lock->descriptor);
    lock->held = false;
}
