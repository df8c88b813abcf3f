/* A folder whose files wait in a hidden folder until all of them are whole. It may have subfolders. */
#ifndef FG_OUTPUT_ATOMIC_FOLDER_H
#define FG_OUTPUT_ATOMIC_FOLDER_H

#include "base/atomic_file.h"
#include "output/run_record.h"

/* All zero is closed. */
typedef struct {
    char path[PATH_MAX], hidden[PATH_MAX];
    int descriptor; /* of the hidden folder */
    bool open;
    bool merges; /* the folder was there before */
} fg_atomic_folder;

/* Runs that fill one folder at the same time need different numbers. */
fg_status fg_atomic_folder_open(const char *path, uint64_t run_number, fg_atomic_folder *folder,
                                fg_error *error);

/* `name` may be "SUBFOLDER/FILE". Any threads may call it at once. */
fg_status fg_atomic_folder_write(const fg_atomic_folder *folder, const char *name, const void *data,
                                 size_t size, fg_error *error);

/* Waits until the files written so far are on the disk. Other threads may go on writing. */
fg_status fg_atomic_folder_flush(const fg_atomic_folder *folder, fg_error *error);

/* A new folder appears at once. An existing one gets the files one by one, and keeps its others. `record`,
 * which may be NULL, is added to the folder before any file is. */
fg_status fg_atomic_folder_commit(fg_atomic_folder *folder, const fg_run_record *record, bool flush,
                                  fg_error *error);

/* Throws away what was not committed. */
void fg_atomic_folder_close(fg_atomic_folder *folder);

/* The hidden folder's path without a process's token. It lies inside a folder that exists, which may be a
 * mount point or lie in one that is read-only, and beside a new one. */
void fg_atomic_folder_hidden(const char *path, uint64_t run_number, bool inside, char hidden[PATH_MAX]);

/* Removes a hidden folder with all that it holds, as far as it can. */
void fg_atomic_folder_remove(const char *hidden);

#endif
