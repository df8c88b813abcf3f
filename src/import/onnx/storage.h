/* A TensorProto's values, kept raw, as a list of numbers, or in a file beside the model. */
#ifndef FG_ONNX_STORAGE_H
#define FG_ONNX_STORAGE_H

#include "import/onnx/tensor.h"
#include "import/onnx/wire.h"

typedef struct {
    const char *model_path;
    size_t file_bytes;              /* of the model and the files opened so far */
    fg_arena arena;                 /* for everything constant; its limit grows with the bytes read */
    struct fg_external_file *files; /* those opened so far */
} fg_storage;

fg_storage fg_storage_open(const char *model_path, size_t model_bytes);
void fg_storage_close(fg_storage *storage);

/* The tensor may point into the message, and lasts until the storage is closed. */
fg_status fg_storage_tensor(fg_storage *storage, fg_wire message, fg_tensor *tensor, fg_error *error);

/* A repeated field of `message` as a tensor of one axis. */
fg_status fg_storage_numbers(fg_storage *storage, fg_wire message, uint64_t field, fg_type type,
                             fg_tensor *tensor, fg_error *error);

#endif
