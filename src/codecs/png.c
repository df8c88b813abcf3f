#include "codecs/png.h"

#include "base/bytes.h"
#include "base/crc32.h"
#include "codecs/deflate.h"
#include "shared/deflate.h"
#include "shared/png.h"

#include <zlib.h>

size_t fg_png_work_bytes(fg_shape shape) {
    return fg_shape_size(shape) + (size_t)shape.height;
}

size_t fg_png_bound(fg_shape shape) {
    return fg_deflate_bound(fg_png_work_bytes(shape)) + 2 * (size_t)FG_PNG_FRAME_BYTES;
}

uint8_t *fg_png_close_chunk(uint8_t *chunk, const char *type, uint8_t *end) {
    size_t size = (size_t)(end - chunk) - FG_PNG_CHUNK_START_BYTES;
    fg_put_bytes(fg_put_big32(chunk, (uint32_t)size), type, 4);
    return fg_put_big32(end, fg_crc32(0, chunk + 4, size + 4));
}

uint8_t *fg_png_begin(fg_shape shape, uint8_t *to) {
    static const uint8_t colour_types[] = {[1] = 0, [2] = 4, [3] = 2, [4] = 6};
    const uint8_t methods[] = {8, colour_types[shape.channels], 0, 0, 0};
    uint8_t *chunk = fg_put_bytes(to, "\x89PNG\r\n\x1a\n", 8);
    to = fg_put_big32(fg_put_big32(chunk + FG_PNG_CHUNK_START_BYTES, (uint32_t)shape.width),
                      (uint32_t)shape.height);
    return fg_png_close_chunk(chunk, "IHDR", fg_put_bytes(to, methods, sizeof methods));
}

/* Written with vectors because compilers leave the predictor's choices as branches. */
typedef uint8_t lanes __attribute__((vector_size(16)));

static inline lanes choose(lanes mask, lanes yes, lanes no) {
    return (yes & mask) | (no & ~mask);
}

static inline lanes distance(lanes a, lanes b) {
    lanes negative = (lanes)(a <= b);
    return ((a - b) ^ negative) - negative;
}

/* The standard's predictor, in bytes. Where `left` and `up` lie on one side of `corner`, it cannot win;
 * elsewhere its distance is the difference of theirs. */
static inline lanes paeth(lanes left, lanes up, lanes corner) {
    lanes to_left = distance(up, corner), to_up = distance(left, corner);
    lanes to_corner = distance(to_left, to_up) | (lanes)((left <= corner) == (up <= corner));
    lanes left_wins = (lanes)(to_left <= to_up);
    return choose((lanes)(choose(left_wins, to_left, to_up) <= to_corner), choose(left_wins, left, up),
                  corner);
}

static inline lanes load(const uint8_t *from) {
    lanes loaded;
    memcpy(&loaded, from, sizeof loaded);
    return loaded;
}

_Static_assert(sizeof(lanes) <= FG_PNG_MIN_PAETH_BYTES, "a row that is filtered by vectors holds one");

static void filter_row(const uint8_t *row, bool top, size_t size, size_t step, uint8_t *to) {
    if (fg_png_row_filter(top, size, step) == FG_PNG_FILTER_LEFT) {
        *to++ = FG_PNG_FILTER_LEFT;
        for (size_t i = 0; i < size; i++)
            to[i] = (uint8_t)(row[i] - (i < step ? 0 : row[i - step]));
        return;
    }
    *to++ = FG_PNG_FILTER_PAETH;
    const uint8_t *above = row - size;
    for (size_t i = 0; i < step; i++)
        to[i] = (uint8_t)(row[i] - above[i]);
    for (size_t next = step; next < size; next += sizeof(lanes)) {
        size_t i = FG_MIN(next, size - sizeof(lanes));
        lanes filtered = load(row + i) - paeth(load(row + i - step), load(above + i), load(above + i - step));
        memcpy(to + i, &filtered, sizeof filtered);
    }
}

static uint8_t *compress_strip(fg_png_strip strip, fg_png_sum *sum, uint8_t *work, uint8_t *to) {
    size_t channels = (size_t)strip.shape.channels, row_bytes = (size_t)strip.shape.width * channels;
    for (size_t y = 0; y < (size_t)strip.shape.height; y++)
        filter_row(strip.pixels + y * row_bytes, strip.first && y == 0, row_bytes, channels,
                   work + y * (row_bytes + 1));
    size_t size = fg_png_work_bytes(strip.shape);
    *sum = (fg_png_sum){size, (uint32_t)adler32_z(1, work, size)};
    if (strip.first)
        to = fg_put_little(to, FG_ZLIB_HEADER, 2);
    return fg_deflate(work, size, strip.last, to);
}

uint8_t *fg_png_encode_strip(fg_png_strip strip, fg_png_sum *sum, uint8_t *work, uint8_t *to) {
    return fg_png_close_chunk(to, "IDAT", compress_strip(strip, sum, work, to + FG_PNG_CHUNK_START_BYTES));
}

fg_png_sum fg_png_sum_join(fg_png_sum first, fg_png_sum second) {
    uLong adler = adler32_combine(first.bytes ? first.adler : 1, second.adler, (z_off_t)second.bytes);
    return (fg_png_sum){first.bytes + second.bytes, (uint32_t)adler};
}

/* Ends the open IDAT chunk with the checksum, and then the file. */
static uint8_t *close_file(uint8_t *chunk, fg_png_sum sum, uint8_t *to) {
    to = fg_png_close_chunk(chunk, "IDAT", fg_put_big32(to, sum.adler));
    return fg_png_close_chunk(to, "IEND", to + FG_PNG_CHUNK_START_BYTES);
}

uint8_t *fg_png_end(fg_png_sum sum, uint8_t *to) {
    return close_file(to, sum, to + FG_PNG_CHUNK_START_BYTES);
}

uint8_t *fg_png_encode(const uint8_t *pixels, fg_shape shape, uint8_t *work, uint8_t *to) {
    fg_png_sum sum;
    uint8_t *chunk = fg_png_begin(shape, to);
    to = compress_strip((fg_png_strip){pixels, shape, true, true}, &sum, work,
                        chunk + FG_PNG_CHUNK_START_BYTES);
    return close_file(chunk, sum, to);
}
