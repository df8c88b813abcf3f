/* A draft is a file that gets its name only when it is whole.
 *
 * Where the file system allows, it has no name at all while it is written, so even SIGKILL leaves nothing
 * behind. Elsewhere (NFS, Lustre) it is the hidden file .NAME.facegen-partial, which the next draft of that
 * name replaces. Drafts are not flushed to disk: they guard against failed runs, not against power cuts. */
#ifndef FG_BASE_ATOMIC_FILE_H
#define FG_BASE_ATOMIC_FILE_H

#include "base/files.h"

#include <limits.h>
#include <string.h>

/* All zero is closed. */
typedef struct {
    char path[PATH_MAX]; /* final, with a symbolic link followed */
    int descriptor;
    bool open;
    bool hidden_name; /* exists as .NAME.facegen-partial */
    bool in_place;    /* the path is a device, such as /dev/null */
    bool backed_up;   /* during a commit: the earlier file has a second name */
    bool replaces;    /* during a commit: there was an earlier file */
} fg_atomic_file;

/* FG_BAD_INPUT where the path cannot be written. */
fg_status fg_atomic_file_open(const char *path, fg_atomic_file *draft, fg_error *error);
fg_status fg_atomic_file_write(const fg_atomic_file *draft, uint64_t offset, const void *data, size_t size,
                               fg_error *error);

/* Claims the disk's blocks for a file of known size, where that is possible: writing is then quicker. */
void fg_atomic_file_reserve(const fg_atomic_file *draft, uint64_t size);

/* Ends the writing, with all that can run out of space. A commit does it where the caller has not. */
fg_status fg_atomic_file_seal(fg_atomic_file *draft, fg_error *error);

/* Names all the drafts, or leaves every earlier file as it was. Close them afterwards either way. */
fg_status fg_atomic_files_commit(fg_atomic_file *const *drafts, size_t count, fg_error *error);

/* Throws away a draft that was not committed. */
void fg_atomic_file_close(fg_atomic_file *draft);

/* Open, write, commit and close in one. */
fg_status fg_file_write(const char *path, const void *data, size_t size, fg_error *error);

/* Removes what a killed process may have left of a draft of this path. */
void fg_atomic_file_sweep(const char *path);

/* FOLDER/.NAME.facegen-ROLE for FOLDER/NAME. A long name is cut, and ends in a hash instead. */
void fg_path_hidden(const char *path, const char *role, char hidden[PATH_MAX]);

/* The folder that holds the path: "." for a bare name. */
void fg_path_folder(const char *path, char folder[PATH_MAX]);

/* `cause` is an errno. */
static inline fg_status fg_cannot_write(const char *path, int cause, fg_status status, fg_error *error) {
    return FG_FAIL(error, status, "%s: cannot write: %s", path, strerror(cause));
}

#endif
