// A warp builds the Huffman code that src/codecs/deflate.c builds. Lane l holds symbols l, l + 32, and
// so on. Only the tree itself is made by one lane.
#pragma once

#include "cuda/encode.cuh"
#include "shared/deflate.h"

constexpr int symbols_per_lane = FG_CEIL_DIV(FG_DEFLATE_SYMBOLS, warp_size);
constexpr int padded_symbols = symbols_per_lane * warp_size;

struct HuffmanTree {
    uint32_t weights[2 * padded_symbols];
    uint16_t parents[2 * padded_symbols];

    __device__ int depth(int leaf, int root) const {
        int steps = 0;
        for (; leaf != root; leaf = parents[leaf])
            steps++;
        return steps;
    }
};

// One tree serves every instance of the templates below.
__device__ inline HuffmanTree &shared_tree() {
    __shared__ HuffmanTree tree;
    return tree;
}

// Each symbol's position among those that occur, by count and then by symbol; negative if it does not occur.
// Returns how many occur.
template <int n>
__device__ int rank_symbols(const unsigned (&counts)[n], int (&ranks)[n]) {
    int unused = 0;
    for (int i = 0; i < n; i++)
        unused += __popc(__ballot_sync(whole_warp, counts[i] == 0));
    for (int i = 0; i < n; i++)
        ranks[i] = -unused;
#pragma unroll 1
    for (int lane = 0; lane < warp_size; lane++)
#pragma unroll
        for (int other = 0; other < n; other++) {
            const unsigned count = __shfl_sync(whole_warp, counts[other], lane);
#pragma unroll
            for (int i = 0; i < n; i++)
                ranks[i] +=
                    other < i || (other == i && lane < lane_index()) ? count <= counts[i] : count < counts[i];
        }
    return n * warp_size - unused;
}

template <int n>
__device__ void find_lengths(const unsigned (&counts)[n], int max_bits, unsigned (&lengths)[n]) {
    HuffmanTree &tree = shared_tree();
    int ranks[n];
    const int leaves = rank_symbols(counts, ranks), root = 2 * leaves - 2;
    for (uint32_t min_weight = 1;;) {
        __syncwarp();
        for (int i = 0; i < n; i++)
            if (ranks[i] >= 0)
                tree.weights[ranks[i]] = max(counts[i], min_weight);
        __syncwarp();
        if (lane_index() == 0)
            fg_huffman_tree(tree.weights, leaves, tree.parents);
        __syncwarp();
        if (tree.depth(0, root) <= max_bits)
            break;
        min_weight = fg_huffman_next_min_weight(min_weight, tree.weights[root], max_bits);
    }
#pragma unroll
    for (int i = 0; i < n; i++)
        lengths[i] = ranks[i] < 0 ? 0 : tree.depth(ranks[i], root);
}

// The lanes whose `length` is this lane's `wanted`.
__device__ inline unsigned lanes_with_length(unsigned length, unsigned wanted) {
    static_assert(FG_DEFLATE_MAX_CODE_BITS < 16, "a length has four bits");
    unsigned lanes = wanted < 16 ? whole_warp : 0;
    for (int bit = 0; bit < 4; bit++) {
        const unsigned set = __ballot_sync(whole_warp, length >> bit & 1);
        lanes &= wanted >> bit & 1 ? set : ~set;
    }
    return lanes;
}

// Codes are numbered by length and then by symbol. Lane l keeps the next code of length l, and returns how
// many symbols have that length.
template <int n>
__device__ unsigned build_code(const unsigned (&counts)[n], int max_bits, fg_code (&codes)[n]) {
    unsigned lengths[n];
    find_lengths(counts, max_bits, lengths);
    const int lane = lane_index();
    unsigned uses = 0;
#pragma unroll
    for (int i = 0; i < n; i++)
        uses += __popc(lanes_with_length(lengths[i], lane));
    const unsigned spare_bits = max(max_bits - lane, 0), space = lane > 0 ? uses << spare_bits : 0;
    unsigned next = (warp_inclusive_sum(space) - space) >> spare_bits;
#pragma unroll
    for (int i = 0; i < n; i++) {
        const unsigned length = lengths[i];
        const unsigned first = __shfl_sync(whole_warp, next, length);
        const unsigned number = first + __popc(lanes_with_length(length, length) & lower_lanes());
        codes[i] = fg_code_of(__brev(number) >> 16 >> (16 - length), length);
        next += __popc(lanes_with_length(length, lane));
    }
    return uses;
}
