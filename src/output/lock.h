/* Keeps a second run away from an output. A lock ends with its process, however that ends. */
#ifndef FG_OUTPUT_LOCK_H
#define FG_OUTPUT_LOCK_H

#include "base/atomic_file.h"
#include "base/selection.h"

/* All zero is not held. */
typedef struct {
    int descriptor;
    bool held;
    char file[PATH_MAX]; /* empty where none is needed */
} fg_lock;

/* `path` is the output's real path, and `name` what the user called it. Two locks on a path exclude each
 * other if their `numbers` overlap: those of the images in a folder, or {0, 1} for a file. */
fg_status fg_lock_take(const char *path, const char *name, fg_range numbers, fg_lock *lock, fg_error *error);
void fg_lock_release(fg_lock *lock);

#endif
