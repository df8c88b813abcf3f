/* A file that gets its name only when it is whole.
 *
 * Where the file system allows, it has no name at all while it is written, so even SIGKILL leaves nothing
 * behind. Elsewhere (NFS, Lustre) it has the private name of the role "partial" (base/hidden_names.h). With
 * `flush`, the data is on the disk before the file has its name, and the name before the commit returns. */
#ifndef FG_BASE_ATOMIC_FILE_H
#define FG_BASE_ATOMIC_FILE_H

#include "base/files.h"
#include "base/hidden_names.h"

#include <limits.h>
#include <string.h>

/* All zero is closed. */
typedef struct {
    char path[PATH_MAX]; /* final, with a symbolic link followed */
    int descriptor;
    uint64_t reserved_ahead; /* the end of the blocks that fg_atomic_file_reserve_ahead allocated */
    bool open;
    bool hidden_name;  /* exists under its private name */
    bool in_place;     /* the path is a device, such as /dev/null */
    bool is_stream;    /* a pipe or standard output: it is written in place and in order */
    bool flush;        /* for the caller to set before it writes */
    bool defers_flush; /* for the caller to set: the disk is left idle until the file is sealed */
    bool backed_up;    /* during a commit: the earlier file has a second name */
    bool replaces;     /* during a commit: there was an earlier file */
} fg_atomic_file;

/* FG_BAD_INPUT where the path cannot be written. */
fg_status fg_atomic_file_open(const char *path, fg_atomic_file *file, fg_error *error);

/* Whether the path is a pipe, or "-" for standard output. */
bool fg_path_is_stream(const char *path);

/* Waits until a pipe has a reader. Offsets are then ignored, and nothing written can be taken back. */
fg_status fg_atomic_file_open_stream(const char *path, fg_atomic_file *file, fg_error *error);

fg_status fg_atomic_file_write(const fg_atomic_file *file, uint64_t offset, const void *data, size_t size,
                               fg_error *error);

/* Allocates the disk's blocks for a file of known size, where that is possible: writing is then quicker. */
void fg_atomic_file_reserve(const fg_atomic_file *file, uint64_t size);

/* The same for a file of unknown size, from `offset` on. Sealing frees the blocks that were not written. */
void fg_atomic_file_reserve_ahead(fg_atomic_file *file, uint64_t offset, uint64_t size);

/* Ends the writing, with all that can run out of space. A commit does it where the caller has not. */
fg_status fg_atomic_file_seal(fg_atomic_file *file, fg_error *error);

/* Names all the files, or leaves every earlier file as it was. Close them afterwards either way. */
fg_status fg_atomic_files_commit(fg_atomic_file *const *files, size_t count, fg_error *error);

/* Throws away a file that was not committed. */
void fg_atomic_file_close(fg_atomic_file *file);

/* Waits until the names in the path's folder are on the disk. */
fg_status fg_flush_name(const char *path, fg_error *error);

/* Writes a new file's whole content, and closes it. Returns 0 or an errno. */
int fg_write_and_close(int descriptor, const void *data, size_t size);

/* Open, write, commit and close in one. */
fg_status fg_file_write(const char *path, const void *data, size_t size, bool flush, fg_error *error);

/* Waits until all that was written to the path's file system is on the disk. */
fg_status fg_flush_file_system(const char *path, fg_error *error);

/* The failure of a rename from a private name; `cause` is an errno. */
fg_status fg_cannot_publish(const char *path, int cause, fg_error *error);

/* `cause` is an errno. */
static inline fg_status fg_cannot_write(const char *path, int cause, fg_status status, fg_error *error) {
    return FG_FAIL(error, status, "%s: cannot write: %s", path, strerror(cause));
}

#endif
