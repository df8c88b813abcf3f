/* Preloaded by test_shards.py. Makes every folder behave as on NFS: no unnamed files, no locks on folders.
 * And no file can be given the name in $REFUSED_NAME. */
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc uses reserved names */
int open(const char *path, int flags, ...) {
    if ((flags & O_TMPFILE) == O_TMPFILE) {
        errno = EOPNOTSUPP;
        return -1;
    }
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return openat(AT_FDCWD, path, flags, mode);
}

int fstatfs(int descriptor, struct statfs *system) {
    (void)descriptor;
    *system = (struct statfs){.f_type = NFS_SUPER_MAGIC};
    return 0;
}

int rename(const char *from, const char *to) {
    const char *refused = getenv("REFUSED_NAME");
    if (refused && strcmp(to, refused) == 0) {
        errno = EPERM;
        return -1;
    }
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
