// PNG's filters, for one thread and one word of 8 filtered bytes at a time.
#pragma once

#include "shared/deflate.h"
#include "shared/layer.h"
#include "shared/png.h"

constexpr unsigned word_bytes = FG_DEFLATE_WORD_BYTES;

__device__ inline unsigned paeth(unsigned left, unsigned up, unsigned corner) {
    const unsigned to_left = __usad(up, corner, 0), to_up = __usad(left, corner, 0);
    const unsigned to_corner = __usad(left + up, 2 * corner, 0);
    return min(to_left, to_up) > to_corner ? corner : to_left <= to_up ? left : up;
}

// A bit for each of a word's first `count` bytes.
__device__ inline unsigned first_bytes(int count) {
    return (1 << min(max(count, 0), static_cast<int>(word_bytes))) - 1;
}

// A bit for each byte of a word that is in the image, and for each that is predicted from these neighbours.
struct Neighbours {
    unsigned own, left, up;
};

// Paeth's predictor gives the left neighbour if the upper ones count as zero, so it serves both filters. Away
// from the image's start and end every byte can be loaded without a condition, which takes half the
// instructions.
template <bool loads_all>
__device__ uint64_t subtract_predictions(const uint8_t *at, int step, int row_bytes, Neighbours has) {
    const auto load = [](const uint8_t *from, unsigned mask, int i) {
        const unsigned value = loads_all || mask >> i & 1 ? __ldg(from + i) : 0;
        return mask >> i & 1 ? value : 0;
    };
    uint32_t halves[2] = {};
#pragma unroll
    for (unsigned i = 0; i < word_bytes; i++) {
        const unsigned prediction = paeth(load(at - step, has.left, i), load(at - row_bytes, has.up, i),
                                          load(at - row_bytes - step, has.left & has.up, i));
        halves[i / 4] = __funnelshift_r(halves[i / 4], load(at, has.own, i) - prediction, 8);
    }
    return halves[0] | static_cast<uint64_t>(halves[1]) << 32;
}

// The image's 8 bytes from column `x` of row `y` on, less their predictions; zeros past its end.
__device__ inline uint64_t filter_pixels(fg_shape shape, const uint8_t *image, int y, int x) {
    const int step = shape.channels, row_bytes = shape.width * step, start = y * row_bytes + x;
    const unsigned own = first_bytes(shape.height * row_bytes - start), all = first_bytes(word_bytes);
    const bool uses_up = fg_png_row_filter(false, row_bytes, step) == FG_PNG_FILTER_PAETH;
    unsigned left = own & ~first_bytes(step - x);
#pragma unroll 1
    for (unsigned next_row = row_bytes - x; next_row < word_bytes; next_row += row_bytes)
        left &= ~(first_bytes(step) << next_row);
    if (uses_up && own == all && start >= row_bytes + step)
        return subtract_predictions<true>(image + start, step, row_bytes, {all, left, all});
    return subtract_predictions<false>(image + start, step, row_bytes,
                                       {own, left, uses_up ? own & ~first_bytes(row_bytes - start) : 0});
}

// The filtered data from byte `position` on, in which each row starts with its filter's type.
__device__ inline uint64_t filter_word(fg_shape shape, const uint8_t *image, unsigned position) {
    const unsigned stride = shape.width * shape.channels + 1;
    const int y = position / stride, column = position % stride;
    uint64_t word = filter_pixels(shape, image, y, max(column - 1, 0));
    const unsigned end = min(word_bytes, shape.height * stride - position);
#pragma unroll 1
    for (unsigned at = column == 0 ? 0 : stride - column; at < end; at += stride) {
        const uint64_t filter = fg_png_row_filter(position + at == 0, stride - 1, shape.channels);
        const uint64_t later = word >> 8 * at;
        word ^= (later ^ (later << 8 | filter)) << 8 * at;
    }
    return word;
}
