// The CRC-32 of data that many warps write. A CRC is the data, read as a polynomial, times x^32 modulo a
// fixed polynomial. So each part's remainder is multiplied by x to the power of the bits that follow it, and
// the products are added by XOR. As in zlib, a word's highest bit is the coefficient of x^0.
#pragma once

#include "cuda/encode.cuh"

namespace crc32 {

constexpr uint32_t one = 0x80000000, polynomial = 0xedb88320;
constexpr int digit_bits = 5, digits = FG_CEIL_DIV(32, digit_bits);
static_assert(4 << digit_bits == 128,
              "the table for a digit fills one cache line, so a warp reads it at once");

__host__ __device__ constexpr uint32_t multiply(uint32_t a, uint32_t b) {
    uint32_t product = 0;
    for (int i = 0; i < 32; i++) {
        product ^= a & (one >> i) ? b : 0;
        b = (b >> 1) ^ (b & 1 ? polynomial : 0);
    }
    return product;
}

struct alignas(128) Tables {
    uint32_t by_bytes[warp_size] = {};              // x^(8 * 2^i)
    uint32_t by_words[warp_size] = {};              // x^(32 i)
    uint32_t by_warp[digits][1 << digit_bits] = {}; // a digit of a word, times x^(32 * 32)

    constexpr Tables() {
        by_bytes[0] = one >> 8;
        for (int i = 1; i < warp_size; i++)
            by_bytes[i] = multiply(by_bytes[i - 1], by_bytes[i - 1]);
        by_words[0] = one;
        for (int i = 1; i < warp_size; i++)
            by_words[i] = multiply(by_words[i - 1], by_bytes[2]);
        for (int digit = 0; digit < digits; digit++)
            for (uint32_t value = 0; value < 1 << digit_bits; value++)
                by_warp[digit][value] = multiply(value << (digit * digit_bits), by_bytes[7]);
    }
};

static __device__ const Tables tables{};

// `remainder` times x^(8 bytes), on lane 0. Each lane brings the factor for one bit of `bytes`.
__device__ inline uint32_t shift(uint32_t remainder, unsigned bytes) {
    uint32_t factor = bytes >> lane_index() & 1 ? tables.by_bytes[lane_index()] : one;
#pragma unroll 1
    for (int distance = 1; distance < warp_size && bytes >> distance; distance *= 2)
        factor = multiply(factor, __shfl_xor_sync(whole_warp, factor, distance));
    return multiply(remainder, factor);
}

// The remainder of a stream of words, of which lane i takes words i, i + 32, and so on.
class Remainder {
  public:
    __device__ void add(uint32_t word) {
        for (int digit = 0; digit < digits; digit++)
            word ^= tables.by_warp[digit][sum >> (digit * digit_bits) & ((1 << digit_bits) - 1)];
        sum = word;
    }

    __device__ uint32_t of_all_lanes(unsigned last_word) const {
        uint32_t total = multiply(sum, tables.by_words[(last_word - lane_index()) % warp_size]);
        for (int distance = warp_size / 2; distance > 0; distance /= 2)
            total ^= __shfl_xor_sync(whole_warp, total, distance);
        return total;
    }

  private:
    uint32_t sum = 0;
};

} // namespace crc32
