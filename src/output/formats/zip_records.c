#include "output/formats/zip_records.h"

#include "base/bytes.h"
#include "shared/portable.h"

#include <stdbool.h>

enum {
    VERSION = 45, /* the first with ZIP64 */
    MADE_ON_UNIX = 3 << 8,
    FIRST_OF_JANUARY_1980 = 0x21,
    REGULAR_FILE = 0100644,
    NAME_IS_UTF8 = 1 << 11,
};

static bool is_ascii(const char *name) {
    while (*name && (uint8_t)*name < 0x80)
        name++;
    return !*name;
}

/* The fields that a header and an entry share. */
static uint8_t *put_common_fields(uint8_t *to, fg_zip_member member, size_t extra_bytes) {
    to = fg_put_little(to, VERSION, 2);
    to = fg_put_little(to, is_ascii(member.name) ? 0 : NAME_IS_UTF8, 6); /* flags, method, time */
    to = fg_put_little(to, FIRST_OF_JANUARY_1980, 2);
    to = fg_put_little(to, member.data.crc, 4);
    to = fg_put_little(to, UINT64_MAX, 8); /* both sizes are in the extra field */
    to = fg_put_little(to, strlen(member.name), 2);
    return fg_put_little(to, 4 + extra_bytes, 2);
}

static uint8_t *put_name_and_sizes(uint8_t *to, fg_zip_member member, size_t extra_bytes) {
    to = fg_put_bytes(to, member.name, strlen(member.name));
    to = fg_put_little(to, 1, 2); /* the ZIP64 extra field */
    to = fg_put_little(to, extra_bytes, 2);
    to = fg_put_little(to, member.data.bytes, 8);
    return fg_put_little(to, member.data.bytes, 8);
}

uint8_t *fg_zip_put_header(uint8_t *to, fg_zip_member member) {
    return put_name_and_sizes(put_common_fields(fg_put_bytes(to, "PK\3\4", 4), member, 16), member, 16);
}

uint8_t *fg_zip_put_entry(uint8_t *to, fg_zip_directory *directory, fg_zip_member member) {
    uint64_t offset = directory->member_bytes;
    directory->member_count++;
    directory->member_bytes += FG_ZIP_HEADER_BYTES + strlen(member.name) + member.data.bytes;
    directory->entry_bytes += FG_ZIP_ENTRY_BYTES + strlen(member.name);
    to = fg_put_bytes(to, "PK\1\2", 4);
    to = fg_put_little(to, MADE_ON_UNIX | VERSION, 2);
    to = put_common_fields(to, member, 24);
    to = fg_put_little(to, 0, 6); /* comment, disk, internal attributes */
    to = fg_put_little(to, (uint64_t)REGULAR_FILE << 16, 4);
    to = fg_put_little(to, UINT32_MAX, 4); /* the offset is in the extra field */
    return fg_put_little(put_name_and_sizes(to, member, 24), offset, 8);
}

uint8_t *fg_zip_put_end(uint8_t *to, const fg_zip_directory *directory) {
    uint64_t count = directory->member_count, size = directory->entry_bytes, offset = directory->member_bytes;
    to = fg_put_bytes(to, "PK\6\6", 4);
    to = fg_put_little(to, 44, 8); /* the rest of this record */
    to = fg_put_little(fg_put_little(to, VERSION, 2), VERSION, 2);
    to = fg_put_little(to, 0, 8); /* disks */
    to = fg_put_little(fg_put_little(to, count, 8), count, 8);
    to = fg_put_little(fg_put_little(to, size, 8), offset, 8);

    to = fg_put_bytes(to, "PK\6\7\0\0\0\0", 8);
    to = fg_put_little(to, offset + size, 8);
    to = fg_put_little(to, 1, 4); /* disks in all */

    to = fg_put_bytes(to, "PK\5\6\0\0\0\0", 8);
    to = fg_put_little(fg_put_little(to, FG_MIN(count, UINT16_MAX), 2), FG_MIN(count, UINT16_MAX), 2);
    to = fg_put_little(fg_put_little(to, FG_MIN(size, UINT32_MAX), 4), FG_MIN(offset, UINT32_MAX), 4);
    return fg_put_little(to, 0, 2); /* comment */
}
