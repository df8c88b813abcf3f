/* RFC 1951. The data is walked twice, a word at a time: to count its symbols, then to write their codes. */
#include "codecs/deflate.h"

#include "base/bytes.h"
#include "codecs/bits.h"
#include "shared/deflate.h"

#include <assert.h>

enum {
    SYMBOLS = FG_DEFLATE_SYMBOLS,
    WORD = FG_DEFLATE_WORD_BYTES,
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

static void assign_bits(code *codes, int symbol_count) {
    unsigned uses[FG_DEFLATE_MAX_CODE_BITS + 1] = {0}, next[FG_DEFLATE_MAX_CODE_BITS + 1] = {0};
    for (int symbol = 0; symbol < symbol_count; symbol++)
        uses[codes->lengths[symbol]]++;
    for (int length = 2; length <= FG_DEFLATE_MAX_CODE_BITS; length++)
        next[length] = (next[length - 1] + uses[length - 1]) << 1;
    for (int symbol = 0; symbol < symbol_count; symbol++)
        codes->bits[symbol] = fg_reverse_bits(next[codes->lengths[symbol]]++, codes->lengths[symbol]);
}

static void build_code(const uint32_t *counts, int symbol_count, int max_bits, code *codes) {
    uint16_t sorted[SYMBOLS], parents[2 * SYMBOLS];
    uint32_t weights[2 * SYMBOLS];
    uint8_t depths[2 * SYMBOLS];
    int used = sort_symbols(counts, symbol_count, sorted);
    assert(used >= 2);
    uint32_t min_weight = 1;
    do {
        for (int i = 0; i < used; i++)
            weights[i] = FG_MAX(counts[sorted[i]], min_weight);
        int root = fg_huffman_tree(weights, used, parents);
        depths[root] = 0;
        for (int i = root - 1; i >= 0; i--)
            depths[i] = (uint8_t)(depths[parents[i]] + 1);
        min_weight = fg_huffman_next_min_weight(min_weight, weights[root], max_bits);
    } while (depths[0] > max_bits);
    memset(codes->lengths, 0, sizeof codes->lengths);
    for (int i = 0; i < used; i++)
        codes->lengths[sorted[i]] = depths[i];
    assign_bits(codes, symbol_count);
}

/* The bytes from `at` on, in whole words, that repeat a zero before them. */
static inline unsigned zero_run(const uint8_t *data, size_t at, size_t size) {
    static const uint8_t zeros[WORD];
    unsigned run = 0;
    while (at + run + WORD <= size && run < FG_DEFLATE_MAX_RUN && memcmp(data + at + run, zeros, WORD) == 0)
        run += WORD;
    return run && at > 0 && data[at - 1] == 0 ? run : 0;
}

static void count_symbols(const uint8_t *data, size_t size, uint32_t counts[SYMBOLS]) {
    uint32_t spread[4][256] = {{0}}; /* so that equal neighbours do not wait for one counter */
    size_t at = 0;
    while (at + WORD <= size) {
        unsigned run = zero_run(data, at, size);
        if (run)
            counts[fg_deflate_run_symbol(run)]++;
        else
            for (int i = 0; i < WORD; i++)
                spread[i % 4][data[at + i]]++;
        at += run ? run : WORD;
    }
    for (; at < size; at++)
        counts[data[at]]++;
    for (int byte = 0; byte < 256; byte++)
        counts[byte] += spread[0][byte] + spread[1][byte] + spread[2][byte] + spread[3][byte];
    counts[FG_DEFLATE_END_OF_BLOCK] = 1;
}

static bit_writer put_header(bit_writer writer, const code *codes, bool last) {
    uint32_t counts[FG_DEFLATE_LENGTH_SYMBOLS] = {[1] = FG_DEFLATE_DISTANCES};
    for (int symbol = 0; symbol < SYMBOLS; symbol++)
        counts[codes->lengths[symbol]]++;
    code length_codes;
    build_code(counts, FG_DEFLATE_LENGTH_SYMBOLS, FG_DEFLATE_MAX_LENGTH_CODE_BITS, &length_codes);
    put_bits(&writer, last, 1);
    put_bits(&writer, FG_DEFLATE_BLOCK_START, FG_DEFLATE_BLOCK_START_BITS);
    for (int i = 0; i < FG_DEFLATE_LENGTH_SYMBOLS; i++)
        put_bits(&writer, length_codes.lengths[fg_deflate_length_order(i)], 3);
    for (int symbol = 0; symbol < SYMBOLS + FG_DEFLATE_DISTANCES; symbol++)
        put_symbol(&writer, &length_codes, symbol < SYMBOLS ? codes->lengths[symbol] : 1);
    return writer;
}

static bit_writer put_data(bit_writer writer, const code *codes, const uint8_t *data, size_t size) {
    size_t at = 0;
    while (at + WORD <= size) {
        unsigned run = zero_run(data, at, size);
        if (run) {
            unsigned extra = fg_deflate_run_extra_bits(run);
            put_symbol(&writer, codes, fg_deflate_run_symbol(run));
            put_bits(&writer, (run - 3) & ((1u << extra) - 1), extra + 1);
        } else {
            put_four_literals(&writer, codes, data + at);
            put_four_literals(&writer, codes, data + at + 4);
        }
        at += run ? run : WORD;
    }
    for (; at < size; at++)
        put_symbol(&writer, codes, data[at]);
    put_symbol(&writer, codes, FG_DEFLATE_END_OF_BLOCK);
    return writer;
}

uint8_t *fg_deflate(const uint8_t *data, size_t size, bool last, uint8_t *to) {
    uint32_t counts[SYMBOLS] = {0};
    code codes;
    count_symbols(data, size, counts);
    build_code(counts, SYMBOLS, FG_DEFLATE_MAX_CODE_BITS, &codes);
    bit_writer writer = put_data(put_header((bit_writer){to, 0, 0}, &codes, last), &codes, data, size);
    if (!last)
        put_bits(&writer, 0, 3); /* an empty stored block reaches the end of a byte */
    put_bits(&writer, 0, (8 - writer.waiting_count) % 8);
    return last ? writer.to : fg_put_little(writer.to, 0xffff0000, 4);
}
