/* Preloaded by tests. Unless $LOCAL_DISK is set, every folder behaves as on NFS: no unnamed files, no locks
 * on folders, no extended attributes. No file can be given the name in $REFUSED_NAME, and giving one the name
 * in $KILLING_NAME kills the process. With $NO_LOCKS no file can be locked either. Renames and flushes are
 * added to the file $EVENT_LOG and flushes are not done; with $FAILING_FLUSH, that of any file but a manifest
 * fails. */
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

static bool is_network(void) {
    return !getenv("LOCAL_DISK");
}

static bool is_named_in(const char *variable, const char *name) {
    const char *value = getenv(variable);
    return value && strcmp(value, name) == 0;
}

static int fail_with(int cause) {
    errno = cause;
    return -1;
}

static void log_event(const char *kind, const char *subject) {
    const char *path = getenv("EVENT_LOG");
    int descriptor = path ? openat(AT_FDCWD, path, O_WRONLY | O_CREAT | O_APPEND, 0666) : -1;
    if (descriptor < 0)
        return;
    dprintf(descriptor, "%s %s\n", kind, subject);
    close(descriptor);
}

static bool is_manifest_or_its_folder(const char *link) {
    char path[4096] = "";
    struct stat file;
    if (readlink(link, path, sizeof path - 1) < 0 || stat(link, &file) != 0)
        return false;
    return S_ISDIR(file.st_mode) ? !strstr(path, ".facegen-") : strstr(path, "manifest") != NULL;
}

/* The log names a file by its inode. The file is kept open, so that no later one gets that number. */
static int log_flush(int descriptor) {
    struct stat file;
    char inode[32], self[32];
    snprintf(self, sizeof self, "/proc/self/fd/%d", descriptor);
    if (getenv("FAILING_FLUSH") && !is_manifest_or_its_folder(self))
        return fail_with(EIO);
    if (fstat(descriptor, &file) != 0 || (getenv("EVENT_LOG") && openat(AT_FDCWD, self, O_PATH) < 0))
        return -1;
    snprintf(inode, sizeof inode, "%lu", (unsigned long)file.st_ino);
    log_event("flush", inode);
    return 0;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc uses reserved names */
int open(const char *path, int flags, ...) {
    bool unnamed = (flags & O_TMPFILE) == O_TMPFILE;
    if (unnamed && is_network())
        return fail_with(EOPNOTSUPP);
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = unnamed || flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return openat(AT_FDCWD, path, flags, mode);
}

int fcntl(int descriptor, int command, ...) {
    if (getenv("NO_LOCKS") && (command == F_OFD_SETLK || command == F_OFD_GETLK))
        return fail_with(ENOSYS);
    va_list arguments;
    va_start(arguments, command);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    return (int)syscall(SYS_fcntl, descriptor, command, argument);
}

int fstatfs(int descriptor, struct statfs *system) {
    (void)descriptor;
    *system = (struct statfs){.f_type = is_network() ? NFS_SUPER_MAGIC : EXT4_SUPER_MAGIC};
    return 0;
}

int setxattr(const char *path, const char *name, const void *value, size_t size, int flags) {
    return is_network() ? fail_with(EOPNOTSUPP) : (int)syscall(SYS_setxattr, path, name, value, size, flags);
}

int rename(const char *from, const char *to) {
    if (is_named_in("REFUSED_NAME", to))
        return fail_with(EPERM);
    if (is_named_in("KILLING_NAME", to))
        raise(SIGKILL);
    log_event("rename", to);
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int fsync(int descriptor) {
    return log_flush(descriptor);
}

int syncfs(int descriptor) {
    return log_flush(descriptor);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
