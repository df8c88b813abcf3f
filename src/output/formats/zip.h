/* The records of a ZIP archive of stored members. They are always ZIP64, so that small and large archives
 * are one format, and have a fixed date. */
#ifndef FG_OUTPUT_FORMATS_ZIP_H
#define FG_OUTPUT_FORMATS_ZIP_H

#include "base/crc32.h"

enum {
    FG_ZIP_NAME_BYTES = 9, /* "arr_0.npy" */
    FG_ZIP_HEADER_BYTES = 50 + FG_ZIP_NAME_BYTES,
    FG_ZIP_ENTRY_BYTES = 74 + FG_ZIP_NAME_BYTES,
    FG_ZIP_END_BYTES = 98,
};

typedef struct {
    const char *name;
    fg_checksum data;
} fg_zip_member;

/* What stands before a member's data. */
void fg_zip_header(fg_zip_member member, uint8_t header[FG_ZIP_HEADER_BYTES]);

/* What follows the members: an entry for each, and the end. Returns its size. */
size_t fg_zip_directory(const fg_zip_member *members, size_t count, uint8_t *directory);

#endif
