/* A deflate encoder for filtered pixels, where Huffman codes gain nearly all there is to gain. The only
 * repeats it looks for are runs of zeros. Its output depends on no library's version. */
#ifndef FG_CODECS_DEFLATE_H
#define FG_CODECS_DEFLATE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The room that encoding `size` bytes needs. */
static inline size_t fg_deflate_bound(size_t size) {
    return 2 * size + 512;
}

/* Encodes 1 to 2^31 bytes as one block that ends on a byte, so that blocks can be made apart and joined.
 * Returns the end of the output. */
uint8_t *fg_deflate(const uint8_t *data, size_t size, bool last, uint8_t *to);

#endif
