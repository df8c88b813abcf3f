/* The CRC-32 of zlib, ZIP and PNG. Parts can be summed on different threads and joined. */
#ifndef FG_BASE_CRC32_H
#define FG_BASE_CRC32_H

#include <stddef.h>
#include <stdint.h>

/* Continues `crc`, which starts as 0. */
uint32_t fg_crc32(uint32_t crc, const void *data, size_t size);

/* The length and CRC-32 of a run of bytes. All zero is the empty run. */
typedef struct {
    uint64_t bytes;
    uint32_t crc;
} fg_checksum;

static inline fg_checksum fg_checksum_add(fg_checksum sum, const void *data, size_t size) {
    return (fg_checksum){sum.bytes + size, fg_crc32(sum.crc, data, size)};
}

static inline fg_checksum fg_checksum_of(const void *data, size_t size) {
    return fg_checksum_add((fg_checksum){0, 0}, data, size);
}

fg_checksum fg_checksum_join(fg_checksum first, fg_checksum second);

#endif
