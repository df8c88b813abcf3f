/* The rules of our deflate streams (RFC 1951), which the host's encoder and the GPU's both follow.
 *
 * The data is cut into words of 8 bytes. A word of zeros that follows a zero byte belongs to a run, which is
 * written as a copy from distance 1. Every other byte is a literal. */
#ifndef FG_SHARED_DEFLATE_H
#define FG_SHARED_DEFLATE_H

#include "shared/portable.h"

#include <stdint.h>

enum {
    FG_DEFLATE_WORD_BYTES = 8,
    FG_DEFLATE_MAX_RUN = 256,
    FG_DEFLATE_END_OF_BLOCK = 256,
    FG_DEFLATE_SYMBOLS = 286,
    FG_DEFLATE_MAX_CODE_BITS = 14, /* four codes and seven waiting bits fit 64 bits */
    FG_DEFLATE_DISTANCES = 2,      /* each has a code of one bit; only the first, distance 1, is used */

    /* A block's header lists the lengths of those codes, in a Huffman code of its own. */
    FG_DEFLATE_LENGTH_SYMBOLS = 19,
    FG_DEFLATE_MAX_LENGTH_CODE_BITS = 7,

    /* What follows a block's first bit, which marks the last block: its type, and the sizes of its three
     * codes. */
    FG_DEFLATE_BLOCK_START = 2 | (FG_DEFLATE_SYMBOLS - 257) << 2 | (FG_DEFLATE_DISTANCES - 1) << 7 |
                             (FG_DEFLATE_LENGTH_SYMBOLS - 4) << 12,
    FG_DEFLATE_BLOCK_START_BITS = 16,

    FG_ZLIB_HEADER = 0x0178, /* little-endian */
};

/* The order in which a header gives the lengths of its own code, in 3 bits each. */
FG_INLINE int fg_deflate_length_order(int position) {
    static const uint8_t order[FG_DEFLATE_LENGTH_SYMBOLS] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                                             11, 4,  12, 3, 13, 2, 14, 1, 15};
    return order[position];
}

/* A run is its symbol, then the low bits of `run - 3`, then a zero bit for the distance. */
FG_INLINE unsigned fg_deflate_run_extra_bits(unsigned run) {
    return (unsigned)((run > 10) + (run > 18) + (run > 34) + (run > 66) + (run > 130));
}

FG_INLINE int fg_deflate_run_symbol(unsigned run) {
    unsigned extra = fg_deflate_run_extra_bits(run);
    return (int)(FG_DEFLATE_END_OF_BLOCK + 1 + 4 * extra + ((run - 3) >> extra));
}

/* Builds Huffman's tree from two queues: the leaves, rarest first, and after them the nodes as they are made.
 * Returns the root. The first leaf is always among the deepest. */
FG_INLINE int fg_huffman_tree(uint32_t *weights, int leaves, uint16_t *parents) {
    int root = 2 * leaves - 2;
    for (int leaf = 0, node = leaves, made = leaves; made <= root; made++) {
        uint32_t sum = 0;
        weights[made] = UINT32_MAX; /* an empty queue of nodes loses every comparison */
        for (int child = 0; child < 2; child++) {
            uint32_t leaf_weight = weights[leaf], node_weight = weights[node];
            int takes_leaf = (leaf < leaves) & (leaf_weight <= node_weight);
            sum += takes_leaf ? leaf_weight : node_weight;
            parents[takes_leaf ? leaf : node] = (uint16_t)made;
            leaf += takes_leaf;
            node += !takes_leaf;
        }
        weights[made] = sum;
    }
    return root;
}

/* A tree that is too deep is built again, with the weights of rare symbols raised to this. */
FG_INLINE uint32_t fg_huffman_next_min_weight(uint32_t min_weight, uint32_t root_weight, int max_bits) {
    return FG_MAX(2 * min_weight, root_weight >> max_bits);
}

#endif
