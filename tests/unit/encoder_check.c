#include "encoder_check.h"

#include "check.h"
#include "codecs/codec.h"

#include <string.h>

enum {
    GUARD_BYTES = 4096,
    GUARD_VALUE = 0xa5,
};

typedef enum {
    NOISE,
    BLACK_AND_WHITE_NOISE, /* has the largest coefficients */
    FLAT,                  /* one run of zeros in each row */
    SPECKS,                /* runs of every length */
    SMOOTH,
    HALVING_COUNTS, /* wants codes that are longer than the limit */
    CHECKERS,       /* has only the last coefficient, after many zeros */
    PATTERN_COUNT,
} pattern;

static const fg_encoder_backend *backend;
static pixel_upload *upload;

static uint8_t make_value(pattern kind, size_t y, size_t x, size_t channel) {
    switch (kind) {
    case NOISE:
        return (uint8_t)random_below(256);
    case BLACK_AND_WHITE_NOISE:
        return random_below(2) ? 255 : 0;
    case FLAT:
        return 255;
    case SPECKS:
        return random_below(600) ? 0 : (uint8_t)random_below(256);
    case SMOOTH:
        return (uint8_t)(x * (channel + 1) + y * y / 16 + random_below(6));
    case HALVING_COUNTS:
        return (uint8_t)__builtin_ctz(random_below(1 << 24) | 1 << 24);
    default:
        return (x + y) % 2 ? 140 : 116;
    }
}

static uint8_t *make_images(fg_shape shape, size_t count, pattern first) {
    uint8_t *pixels = malloc(count * fg_shape_size(shape)), *to = pixels;
    CHECK(pixels, "out of memory");
    for (size_t i = 0; i < count; i++)
        for (size_t y = 0; y < (size_t)shape.height; y++)
            for (size_t x = 0; x < (size_t)shape.width; x++)
                for (size_t channel = 0; channel < (size_t)shape.channels; channel++)
                    *to++ = make_value((first + i) % PATTERN_COUNT, y, x, channel);
    return pixels;
}

static void check_files(const fg_encoder_options *options, const uint8_t *pixels, size_t count,
                        const fg_encoded_batch *batch) {
    fg_shape shape = options->image;
    uint8_t *expected = malloc(fg_encoding_buffer_bytes(options->encoding, shape));
    CHECK(expected, "out of memory");
    for (size_t i = 0; i < count; i++) {
        size_t bytes, same = 0;
        fg_error error;
        CHECK(fg_encode_image(options->encoding, shape, pixels + i * fg_shape_size(shape), expected, &bytes,
                              &error) == FG_OK,
              "%s", error.message);
        fg_file_extent file = batch->files[i];
        CHECK(file.offset + file.bytes <= batch->bytes, "file %zu ends past the batch", i);
        while (same < FG_MIN(bytes, file.bytes) && fg_encoded_batch_file(batch, i)[same] == expected[same])
            same++;
        CHECK(same == bytes && file.bytes == bytes,
              "%d x %d x %d, image %zu%s, quality %d: %zu bytes (expected %zu), of which the first %zu are "
              "right",
              shape.height, shape.width, shape.channels, i, fg_encoding_ending(options->encoding),
              options->encoding.quality, (size_t)file.bytes, bytes, same);
    }
    free(expected);
}

/* Returns whether the batch held files. */
static bool check_batch(fg_batch_encoder *encoder, const fg_encoder_options *options, size_t count,
                        pattern first) {
    size_t pixel_bytes = count * fg_shape_size(options->image);
    size_t capacity = fg_encoded_batch_capacity(options->image, count);
    uint8_t *pixels = make_images(options->image, count, first), *block = malloc(capacity + GUARD_BYTES);
    CHECK(block, "out of memory");
    memset(block, GUARD_VALUE, capacity + GUARD_BYTES);
    fg_encoded_batch *batch = (fg_encoded_batch *)block;
    fg_encoder_times times;
    fg_error error;
    CHECK(backend->encode(encoder, upload(pixels, pixel_bytes), count, batch, &times, &error) == FG_OK, "%s",
          error.message);
    CHECK(batch->bytes <= capacity, "%zu bytes in a block of %zu", (size_t)batch->bytes, capacity);
    for (size_t i = 0; i < GUARD_BYTES; i++)
        CHECK(block[capacity + i] == GUARD_VALUE, "byte %zu after the block was overwritten", i);
    const uint8_t *held = fg_encoded_batch_pixels(batch);
    if (held)
        CHECK(batch->bytes == sizeof *batch + pixel_bytes && memcmp(held, pixels, pixel_bytes) == 0,
              "the batch holds other pixels");
    else
        check_files(options, pixels, count, batch);
    free(pixels);
    free(block);
    return !held;
}

static fg_batch_encoder *open_encoder(const fg_encoder_options *options) {
    fg_batch_encoder *encoder;
    fg_error error;
    CHECK(backend->open(0, options, &encoder, &error) == FG_OK, "%s", error.message);
    return encoder;
}

/* The second batch is smaller, and finds the first one's data in the encoder's memory. */
static void check_shape(fg_encoding encoding, fg_shape shape, size_t count) {
    fg_error error;
    if (fg_encoding_check(encoding, shape, &error) != FG_OK)
        return;
    fg_encoder_options options = {encoding, shape, count, 2};
    fg_batch_encoder *encoder = open_encoder(&options);
    CHECK(check_batch(encoder, &options, count, NOISE) && check_batch(encoder, &options, 2, SPECKS),
          "%d x %d x %d: the files did not fit", shape.height, shape.width, shape.channels);
    backend->close(encoder);
}

/* Grey noise at quality 100 is half as large again as its pixels. */
static void check_files_that_do_not_fit(int side) {
    fg_encoder_options options = {{FG_ENCODING_JPEG, 100}, {side, side, 1}, PATTERN_COUNT, 2};
    fg_batch_encoder *encoder = open_encoder(&options);
    CHECK(!check_batch(encoder, &options, 2, NOISE), "%d x %d: noise fitted", side, side);
    CHECK(check_batch(encoder, &options, PATTERN_COUNT, NOISE), "%d x %d: the files did not fit", side, side);
    backend->close(encoder);
}

void check_batch_encoder(const fg_encoder_backend *tested, pixel_upload *tested_upload) {
    backend = tested;
    upload = tested_upload;
    static const fg_shape shapes[] = {{1, 1, 1},     {1, 1, 3},     {28, 28, 1},    {32, 32, 3},
                                      {64, 64, 3},   {64, 64, 4},   {9, 16, 1},     {9, 17, 1},
                                      {128, 128, 1}, {129, 128, 1}, {2001, 9, 1},   {3, 9001, 3},
                                      {8, 2312, 1},  {250, 250, 2}, {1024, 1024, 3}};
    const fg_encoding png = {FG_ENCODING_PNG, 0}, jpeg = {FG_ENCODING_JPEG, 95};
    for (size_t i = 0; i < FG_LENGTH(shapes); i++) {
        check_shape(png, shapes[i], PATTERN_COUNT);
        check_shape(jpeg, shapes[i], PATTERN_COUNT);
    }
    for (int quality = 1; quality <= 100; quality++) {
        int max_side = quality % 4 ? 50 : 200;
        fg_shape shape = {1 + (int)random_below(max_side), 1 + (int)random_below(max_side),
                          1 + (int)random_below(4)};
        check_shape(png, shape, PATTERN_COUNT);
        shape.channels = shape.channels > 1 ? 3 : 1;
        check_shape((fg_encoding){FG_ENCODING_JPEG, quality}, shape, PATTERN_COUNT);
    }
    check_shape(png, shapes[2], 5000);
    check_shape(jpeg, shapes[2], 5000);
    fg_error error;
    if (fg_encoding_check(jpeg, shapes[0], &error) == FG_OK) {
        check_files_that_do_not_fit(64);
        check_files_that_do_not_fit(300);
    }
}
