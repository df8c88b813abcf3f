/* The header of a safetensors file: eight bytes of length, and then JSON that gives each tensor's type, shape
 * and place. The values are little-endian and in row-major order. */
#ifndef FG_IMPORT_SAFETENSORS_H
#define FG_IMPORT_SAFETENSORS_H

#include "base/files.h"
#include "base/json_reader.h"
#include "base/npy.h"

enum {
    FG_SAFETENSORS_MAX_HEADER_BYTES = 100 * 1000 * 1000, /* the format's own limit */
    FG_SAFETENSORS_MAX_TENSORS = 1 << 16,
};

typedef struct {
    char name[FG_JSON_KEY_BYTES];
    char type[16]; /* the file's word: "F32", "BF16", "I64" */
    char kind;     /* 'f', 'i', 'u' or 'b', as in NumPy; 'B' for bfloat16; 0 for any other type */
    size_t item_bytes;
    fg_npy_shape shape;
    uint64_t offset, bytes; /* within the file, which holds them all */
} fg_safetensor;

/* All zero is empty. */
typedef struct {
    int count, capacity;
    fg_safetensor *tensors; /* sorted by name; from malloc */
} fg_safetensors;

/* Whether the file starts as a safetensors file does. */
bool fg_safetensors_recognize(const fg_input *input);

/* Messages start with the input's name. On failure nothing is left to free. */
fg_status fg_safetensors_read_header(const fg_input *input, fg_safetensors *header, fg_error *error);

/* NULL if there is none of that name. */
const fg_safetensor *fg_safetensors_find(const fg_safetensors *header, const char *name);

void fg_safetensors_free(fg_safetensors *header);

#endif
