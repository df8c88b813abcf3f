/* Stores integers in a file's byte order. Each call returns the place after what it stored. */
#ifndef FG_BASE_BYTES_H
#define FG_BASE_BYTES_H

#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are written straight from memory");

static inline uint8_t *fg_put_bytes(uint8_t *to, const void *data, size_t size) {
    memcpy(to, data, size);
    return to + size;
}

static inline uint8_t *fg_put_little(uint8_t *to, uint64_t value, size_t size) {
    return fg_put_bytes(to, &value, size);
}

static inline uint8_t *fg_put_big32(uint8_t *to, uint32_t value) {
    return fg_put_little(to, __builtin_bswap32(value), sizeof value);
}

#endif
