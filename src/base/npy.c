#include "base/npy.h"

#include "base/half.h"
#include "shared/portable.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"

enum {
    MAGIC_BYTES = sizeof MAGIC - 1,
    MAX_HEADER_BYTES = 1 << 16,
    BUFFER_BYTES = 1 << 15,
};

void fg_npy_shape_text(fg_npy_shape shape, char text[FG_NPY_SHAPE_TEXT]) {
    size_t length = 0;
    text[length++] = '(';
    for (int axis = 0; axis < shape.rank; axis++)
        length += (size_t)snprintf(text + length, FG_NPY_SHAPE_TEXT - length, "%s%" PRIu64, axis ? ", " : "",
                                   shape.sizes[axis]);
    snprintf(text + length, FG_NPY_SHAPE_TEXT - length, shape.rank == 1 ? ",)" : ")");
}

void fg_npy_write_header(const char *type, fg_npy_shape shape, char header[FG_NPY_HEADER_BYTES]) {
    static const char start[10] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, FG_NPY_HEADER_BYTES - 10, 0};
    char sizes[FG_NPY_SHAPE_TEXT];
    fg_npy_shape_text(shape, sizes);
    memcpy(header, start, sizeof start);
    size_t length = sizeof start;
    length += (size_t)snprintf(header + length, FG_NPY_HEADER_BYTES - length,
                               "{'descr': '%.3s', 'fortran_order': False, 'shape': %.60s, }", type, sizes);
    memset(header + length, ' ', FG_NPY_HEADER_BYTES - length);
    header[FG_NPY_HEADER_BYTES - 1] = '\n';
}

bool fg_npy_recognise(const fg_input *input) {
    char start[MAGIC_BYTES];
    fg_error ignored;
    return fg_input_read(input, 0, start, sizeof start, &ignored) == FG_OK &&
           memcmp(start, MAGIC, sizeof start) == 0;
}

/* The text after `'key':`, or "" if there is none. */
static const char *find_value(const char *header, const char *key) {
    const char *found = strstr(header, key);
    if (!found)
        return "";
    found += strlen(key);
    return found + strspn(found, "'\": \t\n");
}

static bool parse_type(const char *text, fg_npy *array) {
    if (!text[0] || !strchr("<>|=", text[0]) || !text[1] || !strchr("fiub", text[1]) || !text[2] ||
        !strchr(text[1] == 'f' ? "248" : "1248", text[2]) || (text[3] != '\'' && text[3] != '"'))
        return false;
    array->big_endian = text[0] == '>';
    array->kind = text[1];
    array->item_bytes = (size_t)(text[2] - '0');
    return true;
}

static bool parse_shape(const char *text, fg_npy_shape *shape) {
    if (*text++ != '(')
        return false;
    for (text += strspn(text, " "); *text != ')'; text += strspn(text, "L, ")) {
        if (*text < '0' || *text > '9' || shape->rank == FG_NPY_MAX_RANK)
            return false;
        char *end;
        shape->sizes[shape->rank++] = strtoull(text, &end, 10);
        text = end;
    }
    return true;
}

static fg_status parse_header(const char *name, const char *header, fg_npy *array, fg_error *error) {
    const char *type = find_value(header, "descr"), *order = find_value(header, "fortran_order");
    const char *shape = find_value(header, "shape");
    if (!parse_type(type, array))
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: holds npy type '%.*s' (expected float16, float32 or float64)", name,
                       (int)FG_MIN(strcspn(type, "'\""), 16), type);
    array->fortran_order = strncmp(order, "True", 4) == 0;
    if (!array->fortran_order && strncmp(order, "False", 5) != 0)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: the npy header has no fortran_order of True or False", name);
    if (!parse_shape(shape, &array->shape))
        return FG_FAIL(error, FG_BAD_INPUT, "%s: the npy shape starts '%.24s' (expected up to %d sizes)",
                       name, shape, FG_NPY_MAX_RANK);
    return FG_OK;
}

static fg_status check_size(const fg_input *input, const fg_npy *array, fg_error *error) {
    char text[FG_NPY_SHAPE_TEXT];
    fg_npy_shape_text(array->shape, text);
    uint64_t held = input->size - array->offset, needed = array->item_bytes;
    bool overflow = false;
    for (int axis = 0; axis < array->shape.rank; axis++)
        overflow |= __builtin_mul_overflow(needed, array->shape.sizes[axis], &needed);
    if (overflow || needed > held)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: is cut short: %" PRIu64 " bytes of data cannot hold shape %s", input->name, held,
                       text);
    if (needed == 0 || array->shape.rank == 0)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: has shape %s (expected at least one row)", input->name,
                       text);
    if (needed < held)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%s: %" PRIu64 " bytes follow the array of shape %s (expected one array)", input->name,
                       held - needed, text);
    return FG_OK;
}

fg_status fg_npy_read_header(const fg_input *input, fg_npy *array, fg_error *error) {
    *array = (fg_npy){0};
    uint8_t start[MAGIC_BYTES + 6];
    FG_TRY(fg_input_read(input, 0, start, sizeof start, error));
    int version = start[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: is npy version %d (expected 1 to 3)", input->name, version);
    uint32_t length = 0;
    size_t length_bytes = version == 1 ? 2 : 4;
    memcpy(&length, start + MAGIC_BYTES + 2, length_bytes);
    if (length >= MAX_HEADER_BYTES)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: has an npy header of %" PRIu32 " bytes (the limit is %d)",
                       input->name, length, MAX_HEADER_BYTES - 1);
    char header[MAX_HEADER_BYTES];
    array->offset = MAGIC_BYTES + 2 + length_bytes + length;
    FG_TRY(fg_input_read(input, array->offset - length, header, length, error));
    header[length] = '\0';
    FG_TRY(parse_header(input->name, header, array, error));
    return check_size(input, array, error);
}

uint64_t fg_npy_width(const fg_npy *array) {
    uint64_t width = 1;
    for (int axis = 1; axis < array->shape.rank; axis++)
        width *= array->shape.sizes[axis];
    return width;
}

static float convert(const fg_npy *array, const uint8_t *item) {
    union {
        uint64_t bits;
        float single;
        double twice;
    } value = {0};
    int unused_bits = 64 - 8 * (int)array->item_bytes;
    memcpy(&value, item, array->item_bytes);
    if (array->big_endian)
        value.bits = __builtin_bswap64(value.bits << unused_bits);
    if (array->kind == 'u' || array->kind == 'b')
        return (float)value.bits;
    if (array->kind == 'i')
        return (float)((int64_t)(value.bits << unused_bits) >> unused_bits);
    if (array->item_bytes == 2)
        return fg_float_from_half((uint16_t)value.bits);
    return array->item_bytes == 4 ? value.single : (float)value.twice;
}

/* Reads consecutive items to every `stride`th value. */
static fg_status read_items(const fg_input *input, const fg_npy *array, uint64_t first, size_t count,
                            float *values, size_t stride, fg_error *error) {
    uint64_t offset = array->offset + first * array->item_bytes;
    if (stride == 1 && array->kind == 'f' && array->item_bytes == sizeof(float) && !array->big_endian)
        return fg_input_read(input, offset, values, count * sizeof(float), error);
    uint8_t buffer[BUFFER_BYTES];
    for (size_t done = 0; done < count;) {
        size_t part = FG_MIN(count - done, sizeof buffer / array->item_bytes);
        FG_TRY(
            fg_input_read(input, offset + done * array->item_bytes, buffer, part * array->item_bytes, error));
        for (size_t i = 0; i < part; i++)
            values[done++ * stride] = convert(array, buffer + i * array->item_bytes);
    }
    return FG_OK;
}

/* Where Fortran order keeps the column that is `column` in C order. */
static uint64_t fortran_column(fg_npy_shape shape, uint64_t column) {
    uint64_t stored = 0;
    for (int axis = shape.rank - 1; axis > 0; axis--) {
        stored = stored * shape.sizes[axis] + column % shape.sizes[axis];
        column /= shape.sizes[axis];
    }
    return stored;
}

fg_status fg_npy_read_rows(const fg_input *input, const fg_npy *array, uint64_t first, size_t count,
                           float *values, fg_error *error) {
    size_t width = (size_t)fg_npy_width(array);
    if (!array->fortran_order)
        return read_items(input, array, first * width, count * width, values, 1, error);
    for (size_t column = 0; column < width; column++) {
        uint64_t top = fortran_column(array->shape, column) * array->shape.sizes[0];
        FG_TRY(read_items(input, array, top + first, count, values + column, width, error));
    }
    return FG_OK;
}
