/* The course's text: the count, then a line for each image with every value as printf("%.4f ") writes it. */
#include "base/bytes.h"
#include "output/sink.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    MIN_VALUE_BYTES = sizeof "0.0000 " - 1,
    MAX_VALUE_BYTES = sizeof "-340282346638528859811704183484516925440.0000 ",
    GROUP = 256,
};

/* Ten thousand times a float is exact in a double, and adding 2^52 rounds that to the nearest whole number,
 * ties to even, as printf does. Values from 10 up, and NaN, give 100000. */
static inline uint32_t ten_thousandths(float value) {
    float size = fabsf(value) < 10 ? fabsf(value) : 10;
    double rounded = (double)size * 10000 + 0x1p52;
    uint64_t bits;
    memcpy(&bits, &rounded, sizeof bits);
    return (uint32_t)bits;
}

/* "d.dddd " for a number below 100000. Two pairs of digits are divided by ten at once. */
static inline uint64_t format_digits(uint32_t number) {
    uint32_t hundreds = number / 100, whole = hundreds * 5243 >> 19;
    uint32_t pairs = (hundreds - whole * 100) | (number - hundreds * 100) << 16;
    uint32_t tens = (pairs * 103 >> 10) & 0x000f000f;
    uint32_t digits = tens | (pairs - tens * 10) << 8;
    return (uint64_t)digits << 16 | whole | UINT64_C(0x0020303030302e30);
}

static uint8_t *put_values(const float *values, size_t count, uint8_t *to) {
    uint32_t numbers[GROUP];
    uint64_t texts[GROUP];
    for (size_t i = 0; i < count; i++) {
        numbers[i] = ten_thousandths(values[i]);
        texts[i] = format_digits(numbers[i]);
    }
    for (size_t i = 0; i < count; i++) {
        if (numbers[i] >= 100000) {
            to += snprintf((char *)to, MAX_VALUE_BYTES, "%.4f ", (double)values[i]);
            continue;
        }
        *to = '-';
        to += signbit(values[i]) != 0;
        to = fg_put_little(to, texts[i], sizeof texts[i]) - 1;
    }
    return to;
}

static fg_status encode(const fg_sink *sink, const fg_images *images, fg_task_buffers *buffers,
                        fg_error *error) {
    size_t size = fg_shape_size(sink->config->image);
    FG_TRY(fg_buffer_reserve(&buffers->output, images->count * (size * MAX_VALUE_BYTES + 1), error));
    uint8_t *to = buffers->output.data;
    for (size_t image = 0; image < images->count; image++) {
        for (size_t i = 0; i < size; i += GROUP)
            to = put_values((const float *)images->data + image * size + i, FG_MIN(GROUP, size - i), to);
        *to++ = '\n';
    }
    fg_buffer_set_end(&buffers->output, to);
    return FG_OK;
}

static fg_status measure(const fg_output_config *config, uint64_t count, fg_size_estimate *size,
                         fg_error *error) {
    (void)error;
    double values = (double)count * (double)fg_shape_size(config->image);
    *size = (fg_size_estimate){values * MIN_VALUE_BYTES, values * (MIN_VALUE_BYTES + 1)};
    return FG_OK;
}

static fg_status begin(fg_sink *sink, fg_error *error) {
    char line[32];
    int length = snprintf(line, sizeof line, "%" PRIu64 "\n", sink->positions.count);
    return fg_sink_append(sink, line, (size_t)length, error);
}

const fg_format fg_text_format = {.ending = ".txt",
                                  .content = FG_HOLDS_FLOATS,
                                  .traits = FG_FORMAT_STREAMS,
                                  .measure = measure,
                                  .encode = encode,
                                  .begin = begin};
