/* A TensorProto's values, which are kept raw, as a list of numbers, or in a file beside the model. */
#ifndef FG_IMPORT_ONNX_STORAGE_H
#define FG_IMPORT_ONNX_STORAGE_H

#include "import/onnx/arena.h"
#include "import/onnx/wire.h"
#include "import/trace/tensor.h"

/* The numbers are ONNX's. */
typedef enum {
    FG_TYPE_FLOAT = 1,
    FG_TYPE_UINT8,
    FG_TYPE_INT8,
    FG_TYPE_UINT16,
    FG_TYPE_INT16,
    FG_TYPE_INT32,
    FG_TYPE_INT64,
    FG_TYPE_BOOL = 9,
    FG_TYPE_FLOAT16,
    FG_TYPE_DOUBLE,
    FG_TYPE_UINT32,
    FG_TYPE_UINT64,
    FG_TYPE_BFLOAT16 = 16,
} fg_type;

/* Refuses a type that is not listed above, by its name. */
fg_numbers fg_type_numbers(fg_tracer *tracer, int64_t type);

/* What reading may spend, in memory and in work, grows with the bytes of the files. */
typedef struct {
    const char *model_path;
    fg_tracer *tracer;
    size_t file_bytes; /* of the model and the files opened so far */
    fg_arena arena;
    struct fg_external_file *files; /* those opened so far */
} fg_storage;

fg_storage fg_storage_open(const char *model_path, size_t model_bytes, fg_tracer *tracer);
void fg_storage_close(fg_storage *storage);

static inline void *fg_storage_allocate(fg_storage *storage, size_t count, size_t size) {
    return fg_arena_allocate(&storage->arena, &storage->tracer->builder, count, size);
}

/* Continues a CRC-32 over the external files, in the order in which they were opened. */
uint32_t fg_storage_crc32(const fg_storage *storage, uint32_t crc);

/* The tensor may point into the message, and lasts until the storage is closed. */
fg_tensor fg_storage_tensor(fg_storage *storage, fg_wire message);

/* A repeated field of `message` as a tensor of one axis. */
fg_tensor fg_storage_numbers(fg_storage *storage, fg_wire message, uint64_t field, fg_type type);

#endif
