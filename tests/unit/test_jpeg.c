/* The host's JPEG codec: pictures in bands, reading back, and failures that pass through libjpeg. */
#include "check.h"
#include "codecs/codec.h"
#include "codecs/jpeg.h"

#include <string.h>

enum {
    SKIPPED = 77,
    SIDE = 400, /* its file of noise is several times the encoder's buffer */
    QUALITY = 100,
};

static const fg_shape shape = {SIDE, SIDE, 1};
static uint8_t pixels[SIDE * SIDE], decoded[SIDE * SIDE];
static fg_error error;

typedef struct {
    const uint8_t *expected;
    size_t bytes, room;
} comparison;

static fg_status compare(void *context, const uint8_t *data, size_t size, fg_error *failure) {
    comparison *state = context;
    if (state->bytes + size > state->room)
        return FG_FAIL(failure, FG_FAILURE, "no room");
    CHECK(memcmp(data, state->expected + state->bytes, size) == 0, "after byte %zu", state->bytes);
    state->bytes += size;
    return FG_OK;
}

static fg_status write_in_bands(comparison *state) {
    fg_jpeg *jpeg;
    fg_status status = fg_jpeg_open(shape, QUALITY, compare, state, &jpeg, &error);
    for (size_t y = 0; status == FG_OK && y < SIDE; y += 7)
        status = fg_jpeg_add_rows(jpeg, pixels + y * SIDE, FG_MIN(SIDE - y, 7), &error);
    fg_jpeg_close(jpeg);
    return status;
}

int main(void) {
    if (fg_jpeg_check(shape, &error) != FG_OK) {
        puts(error.message);
        return SKIPPED;
    }
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = (uint8_t)random_below(256);
    uint8_t *file = malloc(fg_jpeg_bound(shape));
    size_t bytes;
    CHECK(file, "out of memory");
    CHECK(fg_encode_image((fg_encoding){FG_ENCODING_JPEG, QUALITY}, shape, pixels, file, &bytes, &error) ==
              FG_OK,
          "%s", error.message);

    comparison whole = {file, 0, bytes}, cut = {file, 0, bytes / 2};
    CHECK(write_in_bands(&whole) == FG_OK && whole.bytes == bytes, "%zu of %zu bytes", whole.bytes, bytes);
    CHECK(write_in_bands(&cut) == FG_FAILURE && strcmp(error.message, "no room") == 0, "%s", error.message);

    CHECK(fg_jpeg_decode(file, bytes, shape, decoded, &error) == FG_OK, "%s", error.message);
    for (size_t i = 0; i < sizeof pixels; i++)
        CHECK(abs(decoded[i] - pixels[i]) <= 2, "pixel %zu: %d for %d", i, decoded[i], pixels[i]);
    CHECK(fg_jpeg_decode(file, bytes / 2, shape, decoded, &error) == FG_FAILURE, "half a file was read");
    CHECK(fg_jpeg_decode(file, bytes, (fg_shape){SIDE, 8, 1}, decoded, &error) == FG_FAILURE,
          "another shape was read");
    free(file);
    return 0;
}
