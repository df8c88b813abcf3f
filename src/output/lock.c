/* A lock is a range of bytes, one for each of its numbers. On a local disk they are bytes of the folder that
 * holds the output, from a place that its name chooses, so the lock leaves no file behind. Network file
 * systems share locks only on files: there they are bytes of .NAME.facegen-lock, which the last run to hold
 * it removes. A file system that has no locks at all goes unprotected. */
#include "output/lock.h"

#include "base/crc32.h"
#include "shared/portable.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum {
    MAX_ATTEMPTS = 8,
    RETRY_MICROSECONDS = 20000,
};

/* Offsets must stay below 2^63, so very large numbers wrap round. */
static struct flock byte_range(short type, uint64_t start, fg_range numbers) {
    const uint64_t limit = UINT64_C(1) << 61;
    return (struct flock){.l_type = type,
                          .l_start = (off_t)(start + numbers.first % limit),
                          .l_len = (off_t)FG_MIN(numbers.count, limit)};
}

static bool is_local(int folder) {
    struct statfs system;
    if (fstatfs(folder, &system) != 0)
        return false;
    uint32_t type = (uint32_t)system.f_type;
    return type == EXT4_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC || type == TMPFS_MAGIC ||
           type == OVERLAYFS_SUPER_MAGIC || type == 0x58465342 /* XFS */;
}

/* A folder can only be locked for reading, so each run locks first and then looks for another. */
static bool lock_folder(const char *path, fg_range numbers, fg_lock *lock, bool *in_use) {
    char folder[PATH_MAX];
    fg_path_folder(path, folder);
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    const char *name = fg_path_name(path);
    struct flock mine = byte_range(F_RDLCK, (uint64_t)fg_crc32(0, name, strlen(name)) << 30, numbers),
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

/* If no other process holds the range, this one now does. */
static bool is_held_by_another(int descriptor, struct flock range) {
    return fcntl(descriptor, F_OFD_SETLK, &range) != 0 && (errno == EAGAIN || errno == EACCES);
}

static bool still_named(int descriptor, const char *path) {
    struct stat opened, named;
    return fstat(descriptor, &opened) == 0 && stat(path, &named) == 0 && opened.st_ino == named.st_ino;
}

/* An output that cannot even get a lock file is refused later, with the reason. */
static void lock_file(const char *path, fg_range numbers, fg_lock *lock, bool *in_use) {
    fg_path_hidden(path, "lock", lock->file);
    for (int attempt = 0; attempt < MAX_ATTEMPTS && !lock->held; attempt++) {
        if (attempt > 0) /* another run may hold the whole file for a moment, in order to remove it */
            usleep(RETRY_MICROSECONDS);
        lock->descriptor = open(lock->file, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
        if (lock->descriptor < 0)
            return;
        *in_use = is_held_by_another(lock->descriptor, byte_range(F_WRLCK, 0, numbers));
        lock->held = !*in_use && still_named(lock->descriptor, lock->file);
        if (!lock->held)
            close(lock->descriptor);
    }
}

fg_status fg_lock_take(const char *path, const char *name, fg_range numbers, fg_lock *lock, fg_error *error) {
    *lock = (fg_lock){0};
    bool in_use = false;
    if (!lock_folder(path, numbers, lock, &in_use))
        lock_file(path, numbers, lock, &in_use);
    if (!in_use)
        return FG_OK;
    fg_lock_release(lock);
    return FG_FAIL(error, FG_BAD_INPUT, "%s: is in use by another run (wait for it, or choose another name)",
                   name);
}

void fg_lock_release(fg_lock *lock) {
    if (lock->held && lock->file[0] &&
        !is_held_by_another(lock->descriptor, (struct flock){.l_type = F_WRLCK}))
        unlink(lock->file);
    if (lock->held)
        close(lock->descriptor);
    lock->held = false;
}
