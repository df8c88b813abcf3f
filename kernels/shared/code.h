/* A Huffman code of up to 16 bits with its length, in one word. The lowest bit is written first. */
#ifndef FG_SHARED_CODE_H
#define FG_SHARED_CODE_H

#include "shared/portable.h"

#include <stdint.h>

typedef uint32_t fg_code;

FG_INLINE fg_code fg_code_of(unsigned bits, unsigned length) {
    return bits << 16 | length;
}

FG_INLINE unsigned fg_code_bits(fg_code code) {
    return code >> 16;
}

FG_INLINE unsigned fg_code_length(fg_code code) {
    return code & 0xffff;
}

#endif
