/* RFC 1951. The data is walked twice, a word at a time: to count its symbols, then to write their codes. */
#include "output/codecs/deflate.h"

#include "base/bytes.h"
#include "shared/portable.h"

enum {
    END_OF_BLOCK = 256,
    SYMBOLS = 286,
    LONGEST_CODE = 14, /* four codes and seven waiting bits fit one word */
    LENGTH_SYMBOLS = 19,
    LONGEST_LENGTH_CODE = 7,
    WORD = 8,
    LONGEST_RUN = 256,
};

typedef struct {
    uint8_t lengths[SYMBOLS];
    uint16_t bits[SYMBOLS]; /* in the order of writing */
} code;

typedef struct {
    uint8_t *to;
    uint64_t waiting;
    unsigned waiting_count;
} bit_writer;

static inline void put_bits(bit_writer *writer, uint64_t bits, unsigned count) {
    writer->waiting |= bits << writer->waiting_count;
    writer->waiting_count += count;
    fg_put_little(writer->to, writer->waiting, WORD);
    writer->to += writer->waiting_count / 8;
    writer->waiting >>= writer->waiting_count & 56;
    writer->waiting_count %= 8;
}

static inline void put_symbol(bit_writer *writer, const code *codes, int symbol) {
    put_bits(writer, codes->bits[symbol], codes->lengths[symbol]);
}

static inline void put_four_literals(bit_writer *writer, const code *codes, const uint8_t *data) {
    uint64_t bits = 0;
    unsigned count = 0;
    for (int i = 0; i < 4; i++) {
        bits |= (uint64_t)codes->bits[data[i]] << count;
        count += codes->lengths[data[i]];
    }
    put_bits(writer, bits, count);
}

/* Lists the symbols that occur, rarest first, by a radix sort. Returns their number. */
static int sort_symbols(const uint32_t *counts, int symbol_count, uint16_t *sorted) {
    int used = 0;
    uint32_t any_bits = 0;
    for (int symbol = 0; symbol < symbol_count; symbol++) {
        sorted[used] = (uint16_t)symbol;
        used += counts[symbol] != 0;
        any_bits |= counts[symbol];
    }
    for (int shift = 0; shift < 32 && any_bits >> shift; shift += 6) {
        uint16_t starts[65] = {0}, before[SYMBOLS];
        memcpy(before, sorted, (size_t)used * sizeof *sorted);
        for (int i = 0; i < used; i++)
            starts[(counts[before[i]] >> shift & 63) + 1]++;
        for (int digit = 1; digit < 64; digit++)
            starts[digit] += starts[digit - 1];
        for (int i = 0; i < used; i++)
            sorted[starts[counts[before[i]] >> shift & 63]++] = before[i];
    }
    return used;
}

/* Huffman's tree from two queues: the leaves, rarest first, then the nodes as they are made. */
static void tree_depths(uint64_t *weights, int leaves, uint8_t *depths) {
    uint16_t parents[2 * SYMBOLS];
    int root = 2 * leaves - 2;
    for (int leaf = 0, node = leaves, made = leaves; made <= root; made++) {
        weights[made] = 0;
        for (int child = 0; child < 2; child++) {
            int taken = leaf < leaves && (node == made || weights[leaf] <= weights[node]) ? leaf++ : node++;
            weights[made] += weights[taken];
            parents[taken] = (uint16_t)made;
        }
    }
    depths[root] = 0;
    for (int i = root - 1; i >= 0; i--)
        depths[i] = (uint8_t)(depths[parents[i]] + 1);
}

static uint16_t reversed(unsigned bits, int count) {
    bits = (bits & 0x5555) << 1 | (bits >> 1 & 0x5555);
    bits = (bits & 0x3333) << 2 | (bits >> 2 & 0x3333);
    bits = (bits & 0x0f0f) << 4 | (bits >> 4 & 0x0f0f);
    return (uint16_t)(__builtin_bswap16((uint16_t)bits) >> (16 - count));
}

static void assign_bits(code *codes, int symbol_count) {
    unsigned uses[LONGEST_CODE + 1] = {0}, next[LONGEST_CODE + 1] = {0};
    for (int symbol = 0; symbol < symbol_count; symbol++)
        uses[codes->lengths[symbol]]++;
    for (int length = 2; length <= LONGEST_CODE; length++)
        next[length] = (next[length - 1] + uses[length - 1]) << 1;
    for (int symbol = 0; symbol < symbol_count; symbol++)
        codes->bits[symbol] = reversed(next[codes->lengths[symbol]]++, codes->lengths[symbol]);
}

/* At least two symbols occur. Rare ones are counted as more and more common until the codes are short enough;
 * the first leaf is always among the deepest. */
static void build_code(const uint32_t *counts, int symbol_count, int longest, code *codes) {
    uint16_t sorted[SYMBOLS];
    uint64_t weights[2 * SYMBOLS];
    uint8_t depths[2 * SYMBOLS];
    int used = sort_symbols(counts, symbol_count, sorted);
    uint64_t least = 1;
    do {
        for (int i = 0; i < used; i++)
            weights[i] = FG_MAX(counts[sorted[i]], least);
        tree_depths(weights, used, depths);
        least = FG_MAX(2 * least, weights[2 * used - 2] >> longest);
    } while (depths[0] > longest);
    memset(codes->lengths, 0, sizeof codes->lengths);
    for (int i = 0; i < used; i++)
        codes->lengths[sorted[i]] = depths[i];
    assign_bits(codes, symbol_count);
}

/* The bytes from `at` on, in whole words, that repeat a zero before them. */
static inline size_t zero_run(const uint8_t *data, size_t at, size_t size) {
    static const uint8_t zeros[WORD];
    size_t run = 0;
    while (at + run + WORD <= size && run < LONGEST_RUN && memcmp(data + at + run, zeros, WORD) == 0)
        run += WORD;
    return run && at > 0 && data[at - 1] == 0 ? run : 0;
}

static inline unsigned run_extra_bits(size_t run) {
    return 29 - (unsigned)__builtin_clz((unsigned)run - 3);
}

static inline int run_symbol(size_t run) {
    unsigned extra = run_extra_bits(run);
    return (int)(END_OF_BLOCK + 1 + 4 * extra + (((unsigned)run - 3) >> extra));
}

static void count_symbols(const uint8_t *data, size_t size, uint32_t counts[SYMBOLS]) {
    uint32_t spread[4][256] = {{0}}; /* so that equal neighbours do not wait for one counter */
    size_t at = 0;
    while (at + WORD <= size) {
        size_t run = zero_run(data, at, size);
        if (run)
            counts[run_symbol(run)]++;
        else
            for (int i = 0; i < WORD; i++)
                spread[i % 4][data[at + i]]++;
        at += run ? run : WORD;
    }
    for (; at < size; at++)
        counts[data[at]]++;
    for (int byte = 0; byte < 256; byte++)
        counts[byte] += spread[0][byte] + spread[1][byte] + spread[2][byte] + spread[3][byte];
    counts[END_OF_BLOCK] = 1;
}

/* There are two distance codes of one bit each; only the first, distance 1, is used. */
static bit_writer put_header(bit_writer writer, const code *codes, bool last) {
    static const uint8_t order[LENGTH_SYMBOLS] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                                  11, 4,  12, 3, 13, 2, 14, 1, 15};
    uint32_t counts[LENGTH_SYMBOLS] = {[1] = 2};
    for (int symbol = 0; symbol < SYMBOLS; symbol++)
        counts[codes->lengths[symbol]]++;
    code length_codes;
    build_code(counts, LENGTH_SYMBOLS, LONGEST_LENGTH_CODE, &length_codes);
    put_bits(&writer, last, 1);
    put_bits(&writer, 2, 2); /* dynamic codes */
    put_bits(&writer, SYMBOLS - 257, 5);
    put_bits(&writer, 2 - 1, 5);
    put_bits(&writer, LENGTH_SYMBOLS - 4, 4);
    for (int i = 0; i < LENGTH_SYMBOLS; i++)
        put_bits(&writer, length_codes.lengths[order[i]], 3);
    for (int symbol = 0; symbol < SYMBOLS + 2; symbol++)
        put_symbol(&writer, &length_codes, symbol < SYMBOLS ? codes->lengths[symbol] : 1);
    return writer;
}

static bit_writer put_data(bit_writer writer, const code *codes, const uint8_t *data, size_t size) {
    size_t at = 0;
    while (at + WORD <= size) {
        size_t run = zero_run(data, at, size);
        if (run) {
            unsigned extra = run_extra_bits(run);
            put_symbol(&writer, codes, run_symbol(run));
            put_bits(&writer, (run - 3) & ((1u << extra) - 1),
                     extra + 1); /* the zero above is the distance */
        } else {
            put_four_literals(&writer, codes, data + at);
            put_four_literals(&writer, codes, data + at + 4);
        }
        at += run ? run : WORD;
    }
    for (; at < size; at++)
        put_symbol(&writer, codes, data[at]);
    put_symbol(&writer, codes, END_OF_BLOCK);
    return writer;
}

uint8_t *fg_deflate(const uint8_t *data, size_t size, bool last, uint8_t *to) {
    uint32_t counts[SYMBOLS] = {0};
    code codes;
    count_symbols(data, size, counts);
    build_code(counts, SYMBOLS, LONGEST_CODE, &codes);
    bit_writer writer = put_data(put_header((bit_writer){to, 0, 0}, &codes, last), &codes, data, size);
    if (!last)
        put_bits(&writer, 0, 3); /* an empty stored block reaches the end of a byte */
    put_bits(&writer, 0, (8 - writer.waiting_count) % 8);
    return last ? writer.to : fg_put_little(writer.to, 0xffff0000, 4);
}
