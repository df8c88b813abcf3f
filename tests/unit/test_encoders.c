/* Our CRC-32 and deflate against zlib's. */
#include "base/crc32.h"
#include "check.h"
#include "codecs/deflate.h"

#include <string.h>
#include <zlib.h>

enum {
    LARGEST = 200000,
};

static uint8_t data[LARGEST], unpacked[LARGEST];

static void check_crc(size_t size) {
    size_t cut = random_below(size + 1);
    fg_checksum joined = fg_checksum_join(fg_checksum_of(data, cut), fg_checksum_of(data + cut, size - cut));
    uint32_t expected = (uint32_t)crc32_z(0, data, size);
    CHECK(joined.crc == expected && joined.bytes == size, "%zu bytes cut at %zu", size, cut);
    CHECK(fg_crc32(fg_crc32(0, data, cut), data + cut, size - cut) == expected, "%zu bytes cut at %zu", size,
          cut);
}

/* In one block, or in two that were made apart. */
static void check_deflate(size_t size) {
    size_t cut = random_below(2) ? random_below(size) : 0;
    uint8_t *packed = malloc(fg_deflate_bound(size - cut) + (cut ? fg_deflate_bound(cut) : 0));
    CHECK(packed, "out of memory");
    uint8_t *end =
        fg_deflate(data + cut, size - cut, true, cut ? fg_deflate(data, cut, false, packed) : packed);
    z_stream stream = {
        .next_in = packed, .avail_in = (uInt)(end - packed), .next_out = unpacked, .avail_out = LARGEST};
    CHECK(inflateInit2(&stream, -15) == Z_OK, "zlib");
    CHECK(inflate(&stream, Z_FINISH) == Z_STREAM_END, "%zu bytes: %s", size,
          stream.msg ? stream.msg : "short");
    CHECK(stream.avail_in == 0 && stream.total_out == size && memcmp(data, unpacked, size) == 0, "%zu bytes",
          size);
    inflateEnd(&stream);
    free(packed);
}

/* Noise, one value, zeros with specks, and counts that halve, which want codes longer than the limit. */
static uint8_t make_byte(int kind) {
    switch (kind) {
    case 0:
        return (uint8_t)random_below(256);
    case 1:
        return 7;
    case 2:
        return 0;
    case 3:
        return random_below(100) ? 0 : (uint8_t)random_below(256);
    default:
        return (uint8_t)(1 + __builtin_ctz(random_below(1 << 24) | 1 << 24));
    }
}

int main(void) {
    for (size_t trial = 0; trial < 2000; trial++) {
        size_t size = trial < 1500 ? 1 + trial / 5 : 1 + random_below(trial % 4 ? 5000 : LARGEST);
        for (size_t i = 0; i < size; i++)
            data[i] = make_byte((int)(trial % 5));
        check_crc(size);
        check_deflate(size);
    }
    return 0;
}
