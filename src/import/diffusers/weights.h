/* The weights of one network of a diffusers folder: a safetensors file or its shards, mapped into memory. */
#ifndef FG_IMPORT_DIFFUSERS_WEIGHTS_H
#define FG_IMPORT_DIFFUSERS_WEIGHTS_H

#include "base/crc32.h"
#include "import/safetensors.h"

enum {
    FG_MAX_WEIGHT_FILES = 256,
};

typedef struct {
    char name[FG_JSON_KEY_BYTES];
    fg_bytes bytes;
    fg_safetensors header;
    bool *was_read; /* for each tensor */
} fg_weight_file;

/* All zero is closed. */
typedef struct {
    int count;
    fg_weight_file *files;
    size_t bytes; /* of all files */
} fg_weights;

/* Takes the full precision if it is there, and else the fp16 variant. Adds the files to `source`, which may
 * be NULL. Close them also after a failure. */
fg_status fg_weights_open(const char *folder, fg_weights *weights, fg_checksum *source, fg_error *error);
void fg_weights_close(fg_weights *weights);

/* NULL if no file has the name. Otherwise the tensor counts as read, and `data` gets its values. */
const fg_safetensor *fg_weights_take(fg_weights *weights, const char *name, const uint8_t **data);

/* Takes all tensors whose names start so for read. */
void fg_weights_skip(fg_weights *weights, const char *prefix);

/* The name of a tensor that was not read, or NULL. */
const char *fg_weights_unread(const fg_weights *weights);

#endif
