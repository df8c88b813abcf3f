#include "output/png.h"

#include "base/bytes.h"
#include "base/crc32.h"
#include "output/deflate.h"

#include <zlib.h>

enum {
    FILTER_LEFT = 1,
    FILTER_PAETH = 4,
    CHUNK_START_BYTES = 8,
};

size_t fg_png_work_bytes(fg_shape shape) {
    return fg_shape_size(shape) + (size_t)shape.height;
}

size_t fg_png_bound(fg_shape shape) {
    return fg_deflate_bound(fg_png_work_bytes(shape)) + 2 * (size_t)FG_PNG_FRAME_BYTES;
}

/* Frames the data that already lies between `chunk + CHUNK_START_BYTES` and `end`. */
static uint8_t *close_chunk(uint8_t *chunk, const char *type, uint8_t *end) {
    size_t size = (size_t)(end - chunk) - CHUNK_START_BYTES;
    fg_put_bytes(fg_put_big32(chunk, (uint32_t)size), type, 4);
    return fg_put_big32(end, fg_crc32(0, chunk + 4, size + 4));
}

uint8_t *fg_png_begin(fg_shape shape, uint8_t *to) {
    static const uint8_t colour_types[] = {[1] = 0, [2] = 4, [3] = 2, [4] = 6};
    const uint8_t methods[] = {8, colour_types[shape.channels], 0, 0, 0};
    uint8_t *chunk = fg_put_bytes(to, "\x89PNG\r\n\x1a\n", 8);
    to = fg_put_big32(fg_put_big32(chunk + CHUNK_START_BYTES, (uint32_t)shape.width), (uint32_t)shape.height);
    return close_chunk(chunk, "IHDR", fg_put_bytes(to, methods, sizeof methods));
}

static inline uint8_t distance(uint8_t a, uint8_t b) {
    return (uint8_t)(FG_MAX(a, b) - FG_MIN(a, b));
}

/* The standard's predictor, in bytes so that it vectorises widely. Where `left` and `up` lie on one side of
 * `corner`, it cannot win; elsewhere its distance is the difference of theirs. */
static inline uint8_t paeth(uint8_t left, uint8_t up, uint8_t corner) {
    uint8_t to_left = distance(up, corner), to_up = distance(left, corner);
    uint8_t nearest = FG_MIN(to_left, to_up), nearer = to_left <= to_up ? left : up;
    uint8_t to_corner = (left >= corner) == (up >= corner) ? 255 : distance(to_left, to_up);
    return nearest <= to_corner ? nearer : corner;
}

static void filter_row(const uint8_t *restrict row, bool top, size_t size, size_t step,
                       uint8_t *restrict to) {
    *to++ = top ? FILTER_LEFT : FILTER_PAETH;
    if (top) {
        for (size_t i = 0; i < size; i++)
            to[i] = (uint8_t)(row[i] - (i < step ? 0 : row[i - step]));
        return;
    }
    const uint8_t *above = row - size;
    for (size_t i = 0; i < step; i++)
        to[i] = (uint8_t)(row[i] - above[i]);
    for (size_t i = step; i < size; i++)
        to[i] = (uint8_t)(row[i] - paeth(row[i - step], above[i], above[i - step]));
}

static uint8_t *compress_strip(fg_png_strip strip, fg_png_sum *sum, uint8_t *work, uint8_t *to) {
    size_t channels = (size_t)strip.shape.channels, row_bytes = (size_t)strip.shape.width * channels;
    for (size_t y = 0; y < (size_t)strip.shape.height; y++)
        filter_row(strip.pixels + y * row_bytes, strip.first && y == 0, row_bytes, channels,
                   work + y * (row_bytes + 1));
    size_t size = fg_png_work_bytes(strip.shape);
    *sum = (fg_png_sum){size, (uint32_t)adler32_z(1, work, size)};
    if (strip.first)
        to = fg_put_bytes(to, "\x78\x01", 2); /* zlib's header */
    return fg_deflate(work, size, strip.last, to);
}

uint8_t *fg_png_encode_strip(fg_png_strip strip, fg_png_sum *sum, uint8_t *work, uint8_t *to) {
    return close_chunk(to, "IDAT", compress_strip(strip, sum, work, to + CHUNK_START_BYTES));
}

fg_png_sum fg_png_sum_join(fg_png_sum first, fg_png_sum second) {
    uLong adler = adler32_combine(first.bytes ? first.adler : 1, second.adler, (z_off_t)second.bytes);
    return (fg_png_sum){first.bytes + second.bytes, (uint32_t)adler};
}

/* Ends the open IDAT chunk with the checksum, and then the file. */
static uint8_t *close_file(uint8_t *chunk, fg_png_sum sum, uint8_t *to) {
    to = close_chunk(chunk, "IDAT", fg_put_big32(to, sum.adler));
    return close_chunk(to, "IEND", to + CHUNK_START_BYTES);
}

uint8_t *fg_png_end(fg_png_sum sum, uint8_t *to) {
    return close_file(to, sum, to + CHUNK_START_BYTES);
}

uint8_t *fg_png_encode(const uint8_t *pixels, fg_shape shape, uint8_t *work, uint8_t *to) {
    fg_png_sum sum;
    uint8_t *chunk = fg_png_begin(shape, to);
    to = compress_strip((fg_png_strip){pixels, shape, true, true}, &sum, work, chunk + CHUNK_START_BYTES);
    return close_file(chunk, sum, to);
}
