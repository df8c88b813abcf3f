#include "import/onnx/wire.h"

#include <string.h>

static bool take_bytes(fg_wire *wire, uint64_t size, fg_wire *taken) {
    if (size > wire->size)
        return false;
    *taken = (fg_wire){wire->data, size};
    *wire = (fg_wire){wire->data + size, wire->size - size};
    return true;
}

static bool take_number(fg_wire *wire, fg_wire_type type, uint64_t *value) {
    fg_wire bytes;
    *value = 0;
    if (type == FG_WIRE_FIXED32 || type == FG_WIRE_FIXED64) {
        if (!take_bytes(wire, type == FG_WIRE_FIXED32 ? 4 : 8, &bytes))
            return false;
        memcpy(value, bytes.data, bytes.size);
        return true;
    }
    for (int shift = 0; type == FG_WIRE_VARINT && shift < 64 && take_bytes(wire, 1, &bytes); shift += 7) {
        *value |= (uint64_t)(*bytes.data & 0x7f) << shift;
        if (*bytes.data < 0x80)
            return true;
    }
    return false;
}

/* Leaves the message as it was on failure. */
static bool take_field(fg_wire *message, fg_field *field) {
    fg_wire rest = *message;
    uint64_t tag = 0;
    uint64_t size = 0;
    if (!take_number(&rest, FG_WIRE_VARINT, &tag) || tag < 8)
        return false;
    *field = (fg_field){.number = tag >> 3, .type = (fg_wire_type)(tag & 7)};
    bool whole = field->type == FG_WIRE_BYTES
                     ? take_number(&rest, FG_WIRE_VARINT, &size) && take_bytes(&rest, size, &field->bytes)
                     : take_number(&rest, field->type, &field->value);
    if (whole)
        *message = rest;
    return whole;
}

bool fg_wire_next(fg_wire *message, uint64_t number, fg_field *field) {
    while (take_field(message, field))
        if (field->number == number)
            return true;
    return false;
}

fg_field fg_wire_field(fg_wire message, uint64_t number) {
    fg_field last = {0};
    for (fg_field field; fg_wire_next(&message, number, &field);)
        last = field;
    return last;
}

size_t fg_wire_count(fg_wire message, uint64_t number) {
    size_t count = 0;
    for (fg_field field; fg_wire_next(&message, number, &field);)
        count++;
    return count;
}

bool fg_wire_whole(fg_wire message) {
    fg_field field;
    return !fg_wire_next(&message, 0, &field) && message.size == 0; /* no field has the number 0 */
}

size_t fg_wire_numbers(fg_wire message, uint64_t number, fg_wire_type type, void *values, size_t width) {
    size_t count = 0;
    for (fg_field field; fg_wire_next(&message, number, &field);)
        for (bool single = field.type == type; single || take_number(&field.bytes, type, &field.value);
             single = false, count++)
            if (values)
                memcpy((char *)values + count * width, &field.value, width);
    return count;
}

bool fg_wire_same(fg_wire a, fg_wire b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

bool fg_wire_is(fg_wire wire, const char *text) {
    return fg_wire_same(wire, (fg_wire){(const uint8_t *)text, strlen(text)});
}
