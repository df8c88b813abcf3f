/* What a draft is to a file, for a folder: its files wait in a hidden folder until all are whole. */
#ifndef FG_OUTPUT_STAGING_H
#define FG_OUTPUT_STAGING_H

#include "base/atomic_file.h"

/* All zero is closed. */
typedef struct {
    char path[PATH_MAX], hidden[PATH_MAX];
    int descriptor; /* of the hidden folder */
    bool open;
} fg_staging;

fg_status fg_staging_open(const char *path, fg_staging *staging, fg_error *error);

/* Any threads may call it at once. */
fg_status fg_staging_write(const fg_staging *staging, const char *name, const void *data, size_t size,
                           fg_error *error);

/* A new folder appears at once. An existing one gets the files one by one, and keeps its others. */
fg_status fg_staging_commit(fg_staging *staging, fg_error *error);

/* Throws away what was not committed. */
void fg_staging_close(fg_staging *staging);

/* Removes what a killed process may have left for this folder. */
void fg_staging_sweep(const char *path);

#endif
