/* Huffman codes are numbered from their highest bit, but our encoders write the lowest bit first. */
#ifndef FG_CODECS_BITS_H
#define FG_CODECS_BITS_H

#include <stdint.h>

/* The lowest `count` bits, at most 16, in reverse order. */
static inline uint16_t fg_reverse_bits(unsigned bits, unsigned count) {
    bits = (bits & 0x5555) << 1 | (bits >> 1 & 0x5555);
    bits = (bits & 0x3333) << 2 | (bits >> 2 & 0x3333);
    bits = (bits & 0x0f0f) << 4 | (bits >> 4 & 0x0f0f);
    return (uint16_t)(__builtin_bswap16((uint16_t)bits) >> (16 - count));
}

#endif
