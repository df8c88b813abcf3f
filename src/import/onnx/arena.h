/* Memory that lasts while a file is read, and that refuses to grow past a limit. */
#ifndef FG_IMPORT_ONNX_ARENA_H
#define FG_IMPORT_ONNX_ARENA_H

#include "graph/builder.h"

typedef struct {
    struct fg_arena_block *top;
    size_t bytes, limit_bytes;
} fg_arena;

/* Zeroed. NULL after a failure, which the builder keeps. */
void *fg_arena_allocate(fg_arena *arena, fg_builder *builder, size_t count, size_t size);
void fg_arena_clear(fg_arena *arena);

#endif
