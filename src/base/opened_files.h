/* Lists the files that fg_input_open opens, whichever reader asks for them, so that no output replaces one.
 */
#ifndef FG_BASE_OPENED_FILES_H
#define FG_BASE_OPENED_FILES_H

#include "base/error.h"

#include <sys/stat.h>

typedef struct fg_opened_file {
    struct fg_opened_file *next;
    dev_t device;
    ino_t inode;
    char name[];
} fg_opened_file;

/* Nothing is listed before this call, or after fg_opened_files_take. */
void fg_opened_files_begin(void);

/* Any thread may call it. */
fg_status fg_opened_files_add(const char *name, const struct stat *file, fg_error *error);

/* Hands over the list, which may be NULL. */
fg_opened_file *fg_opened_files_take(void);
void fg_opened_files_free(fg_opened_file *list);

/* The name under which the file was opened, or NULL. */
const char *fg_opened_files_find(const fg_opened_file *list, const struct stat *file);

#endif
