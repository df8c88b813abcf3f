/* Reading files. A missing file, a folder and a Git LFS pointer are each named as such. */
#ifndef FG_BASE_FILES_H
#define FG_BASE_FILES_H

#include "base/error.h"

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

/* A file that can be read at any offset, by several threads at once. All zero is closed. */
typedef struct {
    const char *name; /* for messages; not owned */
    int descriptor;
    uint64_t size;
    int64_t modified_ns; /* when it was opened; 0 for a scratch file */
} fg_input;

/* "-" is standard input. It and pipes are first copied to a scratch file. */
fg_status fg_input_open(const char *path, uint64_t limit_bytes, fg_input *input, fg_error *error);
fg_status fg_input_read(const fg_input *input, uint64_t offset, void *data, size_t size, fg_error *error);
void fg_input_close(fg_input *input);

/* Fails if the file's size or modification time is no longer what it was when it was opened. */
fg_status fg_input_check_unchanged(const fg_input *input, fg_error *error);

/* An empty file without a name in $TMPDIR, which stands for `name` in messages and ends with the process. */
fg_status fg_scratch_open(const char *name, fg_input *scratch, fg_error *error);
fg_status fg_scratch_append(fg_input *scratch, const void *data, size_t size, fg_error *error);

/* A whole file, read-only and aligned as by malloc. */
typedef struct {
    const uint8_t *data;
    size_t size;
    bool mapped;
} fg_bytes;

fg_status fg_file_read(const char *path, uint64_t limit_bytes, fg_bytes *bytes, fg_error *error);
void fg_bytes_free(fg_bytes *bytes); /* safe on all zero */

/* Writes all of `data`. Returns 0 or an errno. */
int fg_write_at(int descriptor, uint64_t offset, const void *data, size_t size);

/* Whether the path ends so, in any letter case. */
bool fg_path_ends_with(const char *path, const char *ending);

/* The part after the last slash. */
const char *fg_path_name(const char *path);

/* The folder that holds the path: "." for a bare name. */
void fg_path_folder(const char *path, char folder[PATH_MAX]);

/* The path of `name` in the folder that holds `path`. */
void fg_path_beside(const char *path, const char *name, char sibling[PATH_MAX]);

static inline bool fg_is_same_file(const struct stat *one, const struct stat *other) {
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

/* Whether both paths lead to one existing file or folder. */
bool fg_path_is_same(const char *one, const char *other);

bool fg_is_folder(const char *path);

/* Whether the path, which need not exist yet, is the folder or lies within it. */
bool fg_path_lies_within(const char *path, const char *folder);

#endif
