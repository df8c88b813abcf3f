/* A folder whose files wait in a hidden folder until all of them are whole. It may have one level of
 * subfolders. */
#ifndef FG_OUTPUT_ATOMIC_FOLDER_H
#define FG_OUTPUT_ATOMIC_FOLDER_H

#include "base/atomic_file.h"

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

/* A new folder appears at once. An existing one gets the files one by one, and keeps its others. */
fg_status fg_atomic_folder_commit(fg_atomic_folder *folder, bool flush, fg_error *error);

/* Throws away what was not committed. */
void fg_atomic_folder_close(fg_atomic_folder *folder);

/* Removes what a killed run of this number may have left. */
void fg_atomic_folder_remove_leftovers(const char *path, uint64_t run_number);

#endif
