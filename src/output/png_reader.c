#include "output/png_reader.h"

#include <stdlib.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

enum {
    SIGNATURE_BYTES = 8,
    CHUNK_START_BYTES = 8, /* the length and the type */
    CHUNK_CRC_BYTES = 4,
    FILTER_LEFT = 1,
    FILTER_PAETH = 4,
};

bool fg_png_next_data(const uint8_t *file, size_t file_size, fg_png_chunk *chunk) {
    size_t at = chunk->data ? (size_t)(chunk->data - file) + chunk->size + CHUNK_CRC_BYTES : SIGNATURE_BYTES;
    while (at + CHUNK_START_BYTES <= file_size) {
        uint32_t size;
        memcpy(&size, file + at, sizeof size);
        *chunk = (fg_png_chunk){file + at + CHUNK_START_BYTES, __builtin_bswap32(size)};
        at += CHUNK_START_BYTES + chunk->size + CHUNK_CRC_BYTES;
        if (at <= file_size && memcmp(chunk->data - 4, "IDAT", 4) == 0)
            return true;
    }
    return false;
}

static bool inflate_rows(const uint8_t *file, size_t file_size, uint8_t *rows, size_t size) {
    z_stream stream = {.next_out = rows, .avail_out = (uInt)size};
    int status = inflateInit(&stream);
    for (fg_png_chunk chunk = {0};
         status == Z_OK && stream.avail_out && fg_png_next_data(file, file_size, &chunk);) {
        stream.next_in = chunk.data;
        stream.avail_in = (uInt)chunk.size;
        status = inflate(&stream, Z_NO_FLUSH);
    }
    inflateEnd(&stream);
    return stream.total_out == size;
}

static int paeth(int left, int up, int corner) {
    int to_left = abs(up - corner), to_up = abs(left - corner), to_corner = abs(left + up - 2 * corner);
    if (to_left <= to_up && to_left <= to_corner)
        return left;
    return to_up <= to_corner ? up : corner;
}

static bool unfilter_rows(const uint8_t *rows, fg_shape shape, uint8_t *pixels) {
    size_t step = (size_t)shape.channels, size = (size_t)shape.width * step;
    for (int y = 0; y < shape.height; y++, rows += size + 1, pixels += size) {
        bool uses_row_above = rows[0] == FILTER_PAETH && y > 0;
        if (rows[0] != FILTER_LEFT && rows[0] != FILTER_PAETH)
            return false;
        for (size_t i = 0; i < size; i++) {
            int left = i < step ? 0 : pixels[i - step], up = uses_row_above ? (pixels - size)[i] : 0;
            int corner = uses_row_above && i >= step ? (pixels - size)[i - step] : 0;
            pixels[i] = (uint8_t)(rows[1 + i] + paeth(left, up, corner));
        }
    }
    return true;
}

bool fg_png_decode(const uint8_t *file, size_t file_size, fg_shape shape, uint8_t *pixels) {
    size_t size = fg_shape_size(shape) + (size_t)shape.height;
    uint8_t *rows = calloc(size, 1);
    bool decoded = rows && inflate_rows(file, file_size, rows, size) && unfilter_rows(rows, shape, pixels);
    free(rows);
    return decoded;
}
