/* Protobuf's wire format, read in place. Nothing here allocates, recurses or reads outside its bytes. */
#ifndef FG_ONNX_WIRE_H
#define FG_ONNX_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A message, or a string. All zero is empty. */
typedef struct {
    const uint8_t *data;
    size_t size;
} fg_wire;

typedef enum {
    FG_WIRE_VARINT = 0,
    FG_WIRE_FIXED64 = 1,
    FG_WIRE_BYTES = 2,
    FG_WIRE_FIXED32 = 5,
} fg_wire_type;

typedef struct {
    uint64_t number;
    fg_wire_type type;
    uint64_t value; /* 0 for FG_WIRE_BYTES */
    fg_wire bytes;  /* empty for the other types */
} fg_field;

/* For "%.*s" in a message. */
#define FG_WIRE_TEXT(wire)                                                                                   \
    (int)((wire).size < 100 ? (wire).size : 100), (wire).size ? (const char *)(wire).data : ""

/* Takes the next field with this number off the message. False at its end, or where it is malformed. */
bool fg_wire_next(fg_wire *message, uint64_t number, fg_field *field);

/* The last field with this number, or all zero. */
fg_field fg_wire_field(fg_wire message, uint64_t number);

size_t fg_wire_count(fg_wire message, uint64_t number);

/* Whether the message is a sequence of whole fields. The messages within it are not looked at. */
bool fg_wire_whole(fg_wire message);

/* Counts a repeated number, packed or not. Unless `values` is NULL, stores the low `width` bytes of each. */
size_t fg_wire_numbers(fg_wire message, uint64_t number, fg_wire_type type, void *values, size_t width);

bool fg_wire_same(fg_wire a, fg_wire b);
bool fg_wire_is(fg_wire wire, const char *text);

#endif
