#include "output/formats/zip.h"

#include "base/bytes.h"

enum {
    VERSION = 45, /* the first with ZIP64 */
    MADE_ON_UNIX = 3 << 8,
    FIRST_OF_JANUARY_1980 = 0x21,
    REGULAR_FILE = 0100644,
};

/* The fields that a header and an entry share. */
static uint8_t *put_facts(uint8_t *to, fg_zip_member member, size_t extra_bytes) {
    to = fg_put_little(to, VERSION, 2);
    to = fg_put_little(to, 0, 6); /* flags, method, time */
    to = fg_put_little(to, FIRST_OF_JANUARY_1980, 2);
    to = fg_put_little(to, member.data.crc, 4);
    to = fg_put_little(to, UINT64_MAX, 8); /* both sizes are in the extra field */
    to = fg_put_little(to, FG_ZIP_NAME_BYTES, 2);
    return fg_put_little(to, 4 + extra_bytes, 2);
}

static uint8_t *put_name_and_sizes(uint8_t *to, fg_zip_member member, size_t extra_bytes) {
    to = fg_put_bytes(to, member.name, FG_ZIP_NAME_BYTES);
    to = fg_put_little(to, 1, 2); /* the ZIP64 extra field */
    to = fg_put_little(to, extra_bytes, 2);
    to = fg_put_little(to, member.data.bytes, 8);
    return fg_put_little(to, member.data.bytes, 8);
}

void fg_zip_header(fg_zip_member member, uint8_t header[FG_ZIP_HEADER_BYTES]) {
    put_name_and_sizes(put_facts(fg_put_bytes(header, "PK\3\4", 4), member, 16), member, 16);
}

static uint8_t *put_entry(uint8_t *to, fg_zip_member member, uint64_t offset) {
    to = fg_put_bytes(to, "PK\1\2", 4);
    to = fg_put_little(to, MADE_ON_UNIX | VERSION, 2);
    to = put_facts(to, member, 24);
    to = fg_put_little(to, 0, 6); /* comment, disk, internal attributes */
    to = fg_put_little(to, (uint64_t)REGULAR_FILE << 16, 4);
    to = fg_put_little(to, UINT32_MAX, 4); /* the offset is in the extra field */
    return fg_put_little(put_name_and_sizes(to, member, 24), offset, 8);
}

static uint8_t *put_end(uint8_t *to, size_t count, uint64_t offset) {
    uint64_t size = count * FG_ZIP_ENTRY_BYTES;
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
    to = fg_put_little(fg_put_little(to, count, 2), count, 2);
    to = fg_put_little(fg_put_little(to, size, 4), offset < UINT32_MAX ? offset : UINT32_MAX, 4);
    return fg_put_little(to, 0, 2); /* comment */
}

size_t fg_zip_directory(const fg_zip_member *members, size_t count, uint8_t *directory) {
    uint8_t *to = directory;
    uint64_t offset = 0;
    for (size_t i = 0; i < count; i++) {
        to = put_entry(to, members[i], offset);
        offset += FG_ZIP_HEADER_BYTES + members[i].data.bytes;
    }
    return (size_t)(put_end(to, count, offset) - directory);
}
