#include "codecs/jpeg_tables.h"

#include "base/bytes.h"
#include "codecs/bits.h"
#include "codecs/codec.h"

enum {
    MARKER_FRAME = 0xc0,
    MARKER_HUFFMAN_TABLE = 0xc4,
    MARKER_SCAN = 0xda,
    MARKER_QUANTIZER = 0xdb,
    MAX_CODE_BITS = 16,
};

/* The diagonals of a block, alternately upwards and downwards. */
static void make_zigzag(uint8_t *places) {
    for (int diagonal = 0; diagonal < 15; diagonal++)
        for (int i = FG_MAX(0, diagonal - 7); i <= FG_MIN(diagonal, 7); i++)
            *places++ = (uint8_t)(diagonal % 2 ? 8 * i + diagonal - i : 8 * (diagonal - i) + i);
}

/* A table gives the number of codes of each length, and then their symbols. */
static void read_codes(const uint8_t *counts, fg_code *codes) {
    const uint8_t *symbol = counts + MAX_CODE_BITS;
    for (unsigned length = 1, code = 0; length <= MAX_CODE_BITS; length++, code <<= 1)
        for (int i = 0; i < counts[length - 1]; i++)
            codes[*symbol++] = fg_code_of(fg_reverse_bits(code++, length), length);
}

/* libjpeg gives each table a segment of its own. The first byte has the table's kind and number. */
static void read_segment(int marker, uint8_t *data, fg_shape shape, fg_jpeg_tables *tables) {
    fg_jpeg_component *component = &tables->components[data[0] & 1];
    if (marker == MARKER_QUANTIZER)
        memcpy(component->steps, data + 1, sizeof component->steps);
    else if (marker == MARKER_HUFFMAN_TABLE)
        read_codes(data + 1, data[0] >> 4 ? component->ac : component->dc);
    else if (marker == MARKER_FRAME)
        fg_put_big32(data + 1, (uint32_t)shape.height << 16 | (uint32_t)shape.width);
}

/* The header of a single pixel's file differs from the one that is wanted only in the picture's size. */
fg_status fg_jpeg_make_tables(fg_shape shape, int quality, fg_jpeg_tables *tables, fg_error *error) {
    const uint8_t pixel[3] = {0};
    uint8_t file[FG_JPEG_MAX_HEADER_BYTES + FG_JPEG_MAX_BLOCK_BYTES * 2 * 6];
    size_t bytes;
    FG_TRY(fg_encode_image((fg_encoding){FG_ENCODING_JPEG, quality}, (fg_shape){1, 1, shape.channels}, pixel,
                           file, &bytes, error));
    *tables = (fg_jpeg_tables){0};
    make_zigzag(tables->zigzag);
    size_t at = 2;
    for (int marker = 0; marker != MARKER_SCAN;) {
        marker = file[at + 1];
        read_segment(marker, file + at + 4, shape, tables);
        at += 2 + (size_t)(file[at + 2] << 8 | file[at + 3]);
        if (at > FG_MIN(bytes, sizeof tables->header))
            return FG_FAIL(error, FG_FAILURE, "libjpeg wrote a header of more than %zu bytes",
                           sizeof tables->header);
    }
    tables->header_bytes = (uint32_t)at;
    memcpy(tables->header, file, at);
    return FG_OK;
}
