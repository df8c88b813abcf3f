/* The records of a ZIP archive whose members are not compressed. They are always ZIP64, so that small and
 * large archives are one format, and have a fixed date. Each function returns the end of what it wrote. */
#ifndef FG_OUTPUT_FORMATS_ZIP_RECORDS_H
#define FG_OUTPUT_FORMATS_ZIP_RECORDS_H

#include "base/crc32.h"

/* A header and an entry also hold the member's name. */
enum {
    FG_ZIP_HEADER_BYTES = 50,
    FG_ZIP_ENTRY_BYTES = 74,
    FG_ZIP_END_BYTES = 98,
};

typedef struct {
    const char *name;
    fg_checksum data;
} fg_zip_member;

/* The central directory, which follows the members. Start with all zero. */
typedef struct {
    uint64_t member_count, member_bytes, entry_bytes;
} fg_zip_directory;

/* What stands before a member's data. */
uint8_t *fg_zip_put_header(uint8_t *to, fg_zip_member member);

/* For each member, in the order of the archive. */
uint8_t *fg_zip_put_entry(uint8_t *to, fg_zip_directory *directory, fg_zip_member member);

uint8_t *fg_zip_put_end(uint8_t *to, const fg_zip_directory *directory);

#endif
