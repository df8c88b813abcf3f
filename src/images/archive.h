/* Reads the members of a zip or a tar, which may be compressed, from the first to the last. */
#ifndef FG_IMAGES_ARCHIVE_H
#define FG_IMAGES_ARCHIVE_H

#include "base/files.h"

/* All zero is closed. */
typedef struct {
    const char *path; /* not owned */
    struct archive *reader;

    /* The member that is being read. */
    int64_t number;   /* from 0, with folders counted */
    const char *name; /* valid until the next member; NULL after the last */
    uint64_t size, unread;
    bool is_folder, is_link;
} fg_archive;

/* Close it afterwards, also on failure. */
fg_status fg_archive_open(const char *path, fg_archive *archive, fg_error *error);

fg_status fg_archive_next(fg_archive *archive, fg_error *error);

/* The member's next bytes. Its checksum is verified with the last of them. */
fg_status fg_archive_read(fg_archive *archive, void *data, size_t size, fg_error *error);

void fg_archive_close(fg_archive *archive);

#endif
