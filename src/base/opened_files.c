#include "base/opened_files.h"

#include "base/allocate.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

static atomic_bool is_listing;
static fg_opened_file *_Atomic newest;

void fg_opened_files_begin(void) {
    is_listing = true;
}

fg_status fg_opened_files_add(const char *name, const struct stat *file, fg_error *error) {
    if (!is_listing)
        return FG_OK;
    fg_opened_file *added = fg_allocate(1, sizeof *added + strlen(name) + 1, "a file's name", error);
    if (!added)
        return FG_FAILURE;
    added->device = file->st_dev;
    added->inode = file->st_ino;
    memcpy(added->name, name, strlen(name) + 1);
    added->next = atomic_exchange(&newest, added);
    return FG_OK;
}

fg_opened_file *fg_opened_files_take(void) {
    is_listing = false;
    return atomic_exchange(&newest, NULL);
}

void fg_opened_files_free(fg_opened_file *list) {
    for (fg_opened_file *next; list; list = next) {
        next = list->next;
        free(list);
    }
}

const char *fg_opened_files_find(const fg_opened_file *list, const struct stat *file) {
    while (list && (list->device != file->st_dev || list->inode != file->st_ino))
        list = list->next;
    return list ? list->name : NULL;
}
